"""The project's evals with its router, and one eval."""

from django.db.models import Count
from django.http import HttpResponse

from dashboards.common.pages import Visit, page
from skillops.quality.evals import release_checks, routers, runs
from skillops.quality.evals.models import Outcome, Router
from skillops.registry import skills

RUNS = 25
OUTCOMES = 50


@page("review")
def evals(visit: Visit) -> HttpResponse:
    shown, following = visit.paged(runs.for_project(visit.project), RUNS)
    return visit.render(
        "evals/list.html",
        page=shown,
        following=following,
        running=any(not run.is_finished for run in shown),
        cases=visit.project.cases.count(),
        router=routers.current(visit.project),
        kinds=Router.Kind.choices,
        blockings=Router.Blocking.choices,
    )


@page("review")
def run(visit: Visit, run_id: int) -> HttpResponse:
    found, query = runs.get(visit.project, run_id), visit.request.GET
    if query.get("part") == "summary":
        return visit.render("evals/summary.html", run=found)
    counts = dict(found.outcomes.values_list("kind").annotate(Count("id")).order_by())
    outcomes, kind = found.outcomes.select_related("case"), query.get("kind")
    shown, following = visit.paged(outcomes.filter(kind=kind) if kind in counts else outcomes, OUTCOMES)
    return visit.render(
        "evals/run.html",
        run=found,
        page=shown,
        following=following,
        kinds=[(value, label, counts[value]) for value, label in Outcome.Kind.choices if value in counts],
        kind=kind if kind in counts else "",
        overrides=found.overrides.select_related("by"),
        overridable=routers.current(visit.project).blocks and release_checks.may_be_overridden(found),
    )


@page("review")
def evidence(visit: Visit) -> HttpResponse:
    """The card on the rollout and approval pages."""
    query = visit.request.GET
    version = skills.version(skills.named(visit.project, query.get("skill", "")), query.get("version", ""))
    return visit.render("evals/evidence.html", evidence=release_checks.status(version))
