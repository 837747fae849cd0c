"""The warnings about every live description, and one skill's draft."""

from django.http import HttpResponse

from dashboards.common.pages import Visit, page
from skillops.quality.descriptions import checks, evidence, explanations, proposals
from skillops.quality.evals import routers


@page("review")
def listing(visit: Visit) -> HttpResponse:
    taken = evidence.misroute_counts(visit.project)
    rows = [(one, taken[one.skill]) for one in checks.check_all(checks.live_descriptions(visit.project))]
    return visit.render("descriptions/list.html", rows=sorted(rows, key=lambda row: -row[1]))


@page("review")
def draft(visit: Visit, name: str) -> HttpResponse:
    found = proposals.advise(visit.project, name)
    return visit.render(
        "descriptions/draft.html",
        help=found,
        advice=explanations.describe_warnings(found.warnings),
        basis=explanations.describe_draft(found.draft),
        longest=proposals.MAX_CHARACTERS,
        # Asking a team's model costs money, so that waits for a click.
        at_once=visit.may["edit"] and routers.current(visit.project).is_approximation,
    )
