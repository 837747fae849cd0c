"""The warnings about every live description, and one skill's draft."""

from django.http import HttpResponse

from dashboards.common.pages import Visit, page
from skillops.descriptions import checking, evidence, proposing, wording
from skillops.evals import routers


@page("review")
def listing(visit: Visit) -> HttpResponse:
    taken = evidence.wrongly_taken(visit.project)
    rows = [(one, taken[one.skill]) for one in checking.every(checking.live(visit.project))]
    return visit.render("descriptions/list.html", rows=sorted(rows, key=lambda row: -row[1]))


@page("review")
def draft(visit: Visit, name: str) -> HttpResponse:
    found = proposing.advise(visit.project, name)
    return visit.render(
        "descriptions/draft.html",
        help=found,
        advice=wording.warnings(found.warnings),
        basis=wording.basis(found.draft),
        longest=proposing.MAX_CHARACTERS,
        # Asking a team's model costs money, so that waits for a click.
        at_once=visit.may["edit"] and routers.current(visit.project).is_approximation,
    )
