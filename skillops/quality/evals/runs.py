"""Requesting evals, and finding and describing their runs. The `worker` module carries them out."""

from collections.abc import Mapping, Sequence

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from skillops import clock
from skillops.accounts import projects
from skillops.accounts.models import Project, User
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import NotFound
from skillops.definitions import source_files
from skillops.definitions.manifest import Behaviour
from skillops.definitions.problems import ProblemLog
from skillops.definitions.source_files import SourceFile
from skillops.quality.evals import catalogues, quotes
from skillops.quality.evals.catalogues import CurrentEvalInputs, Tools
from skillops.quality.evals.models import Answer, Case, Router, Run
from skillops.registry import skills
from skillops.registry.models import ADOPTED, Version

Result = Run.Result
# A push that changes more skills than this is evaluated as a whole.
MAX_SEPARATE_RUNS = 3
# A run with one of these results is not reused.
INCONCLUSIVE = (Result.INCOMPLETE, Result.NOT_EVALUATED)
STALE_MESSAGES = {
    "cases": gettext_lazy("The cases have changed since."),
    "router": gettext_lazy("The router has changed since."),
    "catalogue": gettext_lazy("The live catalogue has changed since."),
}


def for_project(project: Project) -> QuerySet[Run]:
    related = project.eval_runs.select_related("old", "new", "router", "old_router", "requested_by")
    return related.defer("old__content", "new__content", "failures")


def get(project: Project, run_id: int) -> Run:
    if run := for_project(project).filter(pk=run_id).first():
        return run
    raise NotFound(_("This project has no such eval."))


def for_version(version: Version) -> Run | None:
    return for_project(version.skill.project).filter(versions=version).first()


@transaction.atomic
def request(*, project: Project, changed: Mapping[str, Behaviour], by: User | None, cause: str) -> Run:
    """Evaluate these changes to the live catalogue. A run of the same change is reused unless it is stale."""
    projects.lock(project)
    live = CurrentEvalInputs(project)
    return _reuse_or_create(live, live.with_changes(changed), by, cause)


@transaction.atomic
def request_version(version: Version, *, by: User | None) -> Run:
    changed = {version.skill.name: version.behaviour}
    run = request(project=version.skill.project, changed=changed, by=by, cause="version")
    run.versions.add(version)
    return run


@transaction.atomic
def request_live(project: Project, *, by: User | None) -> Run:
    """Evaluate the live catalogue against what was live at the last such check."""
    projects.lock(project)
    live, checks = CurrentEvalInputs(project), for_project(project).filter(cause="live")
    if (latest := checks.first()) and latest.result not in INCONCLUSIVE and not stale_inputs(latest, live):
        return latest
    last = checks.exclude(result__in=(*INCONCLUSIVE, Result.RUNNING)).first()
    return _create(live, last.new.tools if last else live.tools, live.tools, by, "live", looks_back=True)


@transaction.atomic
def repeat(run: Run, *, by: User | None, fresh: bool = False) -> Run:
    """Run the same change with today's catalogue, cases and router. `fresh` clears the cached answers."""
    project = run.project
    projects.lock(project)
    if fresh:
        Answer.objects.filter(project=project).delete()
    live, tools = CurrentEvalInputs(project), run.new.tools
    if run.looks_back:
        return _create(live, run.old.tools, live.tools, by, run.cause, looks_back=True)
    new = live.tools | {name: tools[name] for name in run.changed}
    again = _reuse_or_create(live, new, by, run.cause, fresh=fresh)
    again.versions.add(*run.versions.all())
    return again


def after_registering(project: Project, versions: Sequence[Version], *, by: User) -> None:
    """Queue evals of newly registered versions. The caller holds the project's lock."""
    live = CurrentEvalInputs(project)
    if not live.has_cases:
        return
    authored = [version for version in versions if version.source != ADOPTED]
    altered = [version for version in authored if live.alters(version.skill.name, version.behaviour)]
    latest = list({version.skill_id: version for version in altered}.values())
    for group in [[version] for version in altered] if len(altered) <= MAX_SEPARATE_RUNS else [latest]:
        new = live.with_changes({version.skill.name: version.behaviour for version in group})
        _reuse_or_create(live, new, by, "version").versions.add(*group)


def after_router_change(old: Router, *, by: User) -> Run | None:
    live = CurrentEvalInputs(old.project)
    if not live.has_cases:
        return None
    return _create(live, live.tools, live.tools, by, "router", old_router=old, looks_back=True)


def current_run(live: CurrentEvalInputs, new: Tools) -> Run | None:
    """The latest run from the live catalogue to `new` that is not stale."""
    same = for_project(live.project).filter(
        old__digest=live.digest, new__digest=catalogues.digest(new), looks_back=False
    )
    same = same.filter(Q(result=Result.RUNNING) | Q(cases_digest=live.cases_digest))
    return next((run for run in same if run.router.identity == live.router.identity), None)


def stale_inputs(run: Run, live: CurrentEvalInputs) -> list[str]:
    """Which of `cases`, `router` and `catalogue` have changed since the run, apart from its own change."""
    differs = {
        "cases": run.is_finished and run.cases_digest != live.cases_digest,
        "router": run.router.identity != live.router.identity,
        "catalogue": live.digest != run.new.digest and (run.looks_back or live.digest != run.old.digest),
    }
    return [part for part, changed in differs.items() if changed]


def failing_cases(project: Project) -> list[tuple[Case, str]]:
    """The cases that fail now, each with the skill that was chosen.

    They come from the latest run of the live catalogue, or else from the latest run of any.
    """
    live = CurrentEvalInputs(project)
    done = for_project(project).exclude(after=None)
    run = done.filter(Q(old__digest=live.digest) | Q(new__digest=live.digest)).first() or done.first()
    if run is None:
        return []
    side = "after" if run.looks_back or run.new.digest == live.digest else "before"
    return [
        (row.case, mark["skill"])
        for row in run.outcomes.select_related("case").order_by("case_id")
        if (mark := getattr(row, side))["grade"] in ("wrong_skill", "wrong_params")
        and (row.expected_skill, row.expected_params) == (row.case.expected_skill, row.case.expected_params)
        and (mark["grade"] == "wrong_skill" or row.expected_params)  # an erasure may have removed them
    ]


def _reuse_or_create(
    live: CurrentEvalInputs, new: Tools, by: User | None, cause: str, fresh: bool = False
) -> Run:
    known = None if fresh else current_run(live, new)
    return known if known and known.result not in INCONCLUSIVE else _create(live, live.tools, new, by, cause)


def _create(
    live: CurrentEvalInputs, old: Tools, new: Tools, by: User | None, cause: str, **fields: object
) -> Run:
    if live.router.pk is None:
        live.router.save()
    if not (live.has_cases and (old or new)):
        fields.update(result=Result.NOT_EVALUATED, finished_at=clock.now(), cases_digest=live.cases_digest)
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return Run.objects.create(
        project=live.project,
        cause=cause[:200],
        requested_by=by,
        changed=changed,
        quotes=quotes.find(live.project, new, changed) if cause in quotes.UNREGISTERED_CAUSES else [],
        old=catalogues.snapshot(live.project, old),
        new=catalogues.snapshot(live.project, new),
        router=live.router,
        **{"old_router": live.router, **fields},
    )


def describe(run: Run) -> str:
    """What the run evaluated, in the reader's language."""
    if run.cause == "router":
        return _("A change of router")
    if run.cause == "live":
        return _("The live catalogue")
    if len(run.changed) > 1:
        return _("%d skills together") % len(run.changed)
    if not run.changed:
        return _("Definitions that change nothing")
    if version := run.versions.last():
        return f"{run.changed[0]} {version}"
    return _("A draft of %s") % run.changed[0]


def request_files(*, actor: Actor, files: Sequence[SourceFile]) -> Run:
    """Evaluate unregistered definitions, as CI sends them. Invalid files are refused as in a push.

    Of several versions of a skill, it takes the newest.
    """
    actor.require(Right.EDIT)
    problems = ProblemLog()
    found = source_files.parse(files, problems)
    problems.refuse_if_any()
    known = {skill.name: skill for skill in actor.project.skills.all()}
    changed = {}
    for name, (*_older, newest) in found.items():
        manifest = skills.match_live_version(known[name], newest) if name in known else newest
        changed[name] = manifest.behaviour
    return request(project=actor.project, changed=changed, by=actor.user, cause="files")
