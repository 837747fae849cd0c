"""Asking for evals, and finding them again. `running` does them."""

from collections.abc import Mapping, Sequence

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import projects
from skillops.accounts.models import Project, User
from skillops.core.errors import NotFound
from skillops.definitions.manifest import Behaviour
from skillops.evals import catalogues, quotes
from skillops.evals.catalogues import Present, Tools
from skillops.evals.models import Answer, Case, Router, Run
from skillops.registry.models import ADOPTED, Version

Result = Run.Result
# A push that changes more skills than this is evaluated as a whole.
MOST_APART = 3
# A run of these is worth repeating as it is.
UNSETTLED = (Result.INCOMPLETE, Result.NOT_EVALUATED)


def of(project: Project) -> QuerySet[Run]:
    related = project.eval_runs.select_related("old", "new", "router", "old_router", "requested_by")
    return related.defer("old__content", "new__content", "failures")


def find(project: Project, run_id: int) -> Run:
    if run := of(project).filter(pk=run_id).first():
        return run
    raise NotFound(_("This project has no such eval."))


def for_version(version: Version) -> Run | None:
    return of(version.skill.project).filter(versions=version).first()


@transaction.atomic
def request(*, project: Project, changed: Mapping[str, Behaviour], by: User | None, cause: str) -> Run:
    """The live catalogue against the same with these skills. An equal run that still holds is reused."""
    projects.lock(project)
    now = Present(project)
    return _queue(now, now.tools, now.with_changes(changed), by, cause)


@transaction.atomic
def request_version(version: Version, *, by: User | None) -> Run:
    changed = {version.skill.name: version.behaviour}
    run = request(project=version.skill.project, changed=changed, by=by, cause="version")
    run.versions.add(version)
    return run


@transaction.atomic
def request_live(project: Project, *, by: User | None) -> Run:
    """The live catalogue, against what was live at the last such check."""
    projects.lock(project)
    now, checks = Present(project), of(project).filter(cause="live")
    if (latest := checks.first()) and latest.result not in UNSETTLED and not staleness(latest, now):
        return latest
    last = checks.exclude(result__in=(*UNSETTLED, Result.RUNNING)).first()
    return _create(now, last.new.tools if last else now.tools, now.tools, by, "live", looks_back=True)


@transaction.atomic
def repeat(run: Run, *, by: User | None, fresh: bool = False) -> Run:
    """The same change, on today's catalogue, cases and router. `fresh` forgets what routers have said."""
    project = run.project
    projects.lock(project)
    if fresh:
        Answer.objects.filter(project=project).delete()
    now, tools = Present(project), run.new.tools
    if run.looks_back:
        return _create(now, run.old.tools, now.tools, by, run.cause, looks_back=True)
    new = now.tools | {name: tools[name] for name in run.changed}
    again = (_create if fresh else _queue)(now, now.tools, new, by, run.cause)
    again.versions.add(*run.versions.all())
    return again


def after_registering(project: Project, versions: Sequence[Version], *, by: User) -> None:
    """The caller holds the project's lock."""
    now = Present(project)
    if not now.has_cases:
        return
    due = [one for one in versions if one.source != ADOPTED and now.alters(one.skill.name, one.behaviour)]
    latest = list({one.skill_id: one for one in due}.values())
    for together in [[one] for one in due] if len(due) <= MOST_APART else [latest]:
        new = now.with_changes({one.skill.name: one.behaviour for one in together})
        _queue(now, now.tools, new, by, "version").versions.add(*together)


def after_router_change(old: Router, *, by: User) -> Run | None:
    now = Present(old.project)
    if not now.has_cases:
        return None
    return _create(now, now.tools, now.tools, by, "router", old_router=old, looks_back=True)


def holding(now: Present, new: Tools) -> Run | None:
    """The latest run of exactly this change that nothing has made stale."""
    same = of(now.project).filter(
        old__digest=now.digest, new__digest=catalogues.digest(new), looks_back=False
    )
    same = same.filter(Q(result=Result.RUNNING) | Q(cases_digest=now.cases_digest))
    return next((run for run in same if run.router.identity == now.router.identity), None)


def staleness(run: Run, now: Present) -> list[str]:
    """Which of `cases`, `router` and `catalogue` have changed since. Releasing its own change is none."""
    differs = {
        "cases": run.is_finished and run.cases_digest != now.cases_digest,
        "router": run.router.identity != now.router.identity,
        "catalogue": now.digest != run.new.digest and (run.looks_back or now.digest != run.old.digest),
    }
    return [part for part, changed in differs.items() if changed]


def failing_cases(project: Project) -> list[tuple[Case, str]]:
    """Each with the skill that was chosen, by the latest run of the live catalogue or else of an earlier."""
    now = Present(project)
    done = of(project).exclude(after=None)
    run = done.filter(Q(old__digest=now.digest) | Q(new__digest=now.digest)).first() or done.first()
    if run is None:
        return []
    side = "after" if run.looks_back or run.new.digest == now.digest else "before"
    return [
        (one.case, mark["skill"])
        for one in run.outcomes.select_related("case").order_by("case_id")
        if (mark := getattr(one, side))["grade"] in ("wrong_skill", "wrong_params")
        and (one.expected_skill, one.expected_params) == (one.case.expected_skill, one.case.expected_params)
        and (mark["grade"] == "wrong_skill" or one.expected_params)  # an erasure may have removed them
    ]


def _queue(now: Present, old: Tools, new: Tools, by: User | None, cause: str) -> Run:
    known = holding(now, new)
    return known if known and known.result not in UNSETTLED else _create(now, old, new, by, cause)


def _create(now: Present, old: Tools, new: Tools, by: User | None, cause: str, **fields: object) -> Run:
    if now.router.pk is None:
        now.router.save()
    if not (now.has_cases and (old or new)):
        fields |= {
            "result": Result.NOT_EVALUATED,
            "finished_at": clock.now(),
            "cases_digest": now.cases_digest,
        }
    changed = catalogues.differences(old, new)
    return Run.objects.create(
        project=now.project,
        cause=cause[:200],
        requested_by=by,
        changed=changed,
        quotes=quotes.find(now.project, new, changed) if cause in quotes.UNREGISTERED else [],
        old=catalogues.snapshot(now.project, old),
        new=catalogues.snapshot(now.project, new),
        router=now.router,
        **{"old_router": now.router, **fields},
    )
