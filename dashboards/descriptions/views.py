"""The warnings about every live description, and one skill's draft."""

from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.quality.descriptions import checks, evidence, explanations, proposals
from skillops.quality.evals import routers


@page("review")
def listing(ctx: PageContext) -> HttpResponse:
    taken = evidence.misroute_counts(ctx.project)
    rows = [(one, taken[one.skill]) for one in checks.check_all(checks.live_descriptions(ctx.project))]
    return ctx.render("descriptions/list.html", rows=sorted(rows, key=lambda row: -row[1]))


@page("review")
def draft(ctx: PageContext, name: str) -> HttpResponse:
    found = proposals.advise(ctx.project, name)
    return ctx.render(
        "descriptions/draft.html",
        help=found,
        advice=explanations.describe_warnings(found.warnings),
        basis=explanations.describe_draft(found.draft),
        longest=proposals.MAX_CHARACTERS,
        # Asking a team's model costs money, so that waits for a click.
        at_once=ctx.may["edit"] and routers.current(ctx.project).is_approximation,
    )
