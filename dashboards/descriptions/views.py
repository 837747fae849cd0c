"""The description pages: the warnings about every live description, and one skill's draft."""

from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.quality.descriptions import checks, evidence, explanations, proposals
from skillops.quality.evals import routers


@page("review")
def description_list(ctx: PageContext) -> HttpResponse:
    misroute_counts = evidence.misroute_counts(ctx.project)
    all_warnings = checks.check_all(checks.live_descriptions(ctx.project))
    rows = [(warnings, misroute_counts[warnings.skill]) for warnings in all_warnings]
    return ctx.render("descriptions/list.html", rows=sorted(rows, key=lambda row: -row[1]))


@page("review")
def draft(ctx: PageContext, name: str) -> HttpResponse:
    advice = proposals.advise(ctx.project, name)
    return ctx.render(
        "descriptions/draft.html",
        advice=advice,
        description_warnings=explanations.describe_warnings(advice.warnings),
        draft_explanation=explanations.describe_draft(advice.draft),
        max_length=proposals.MAX_CHARACTERS,
        # A remote router costs money, so only the offline router runs without a click.
        evaluate_on_load=ctx.may["edit"] and routers.current(ctx.project).is_approximation,
    )
