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
from skillops.registry import server_lists, skills
from skillops.registry.models import ADOPTED, Version

Result = Run.Result
# A push that changes more skills than this gets one run for all of them.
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
    inputs = CurrentEvalInputs(project)
    return _reuse_or_create(inputs, inputs.with_changes(changed), by, cause)


@transaction.atomic
def request_version(version: Version, *, by: User | None) -> Run:
    changed = {version.skill.name: version.behaviour}
    run = request(project=version.skill.project, changed=changed, by=by, cause="version")
    run.versions.add(version)
    return run


@transaction.atomic
def request_live(project: Project, *, by: User | None) -> Run:
    """Evaluate the live catalogue against the catalogue as it was at the previous such run."""
    projects.lock(project)
    inputs, history = CurrentEvalInputs(project), for_project(project).filter(cause="live")
    if (latest := history.first()) and latest.result not in INCONCLUSIVE and not stale_inputs(latest, inputs):
        return latest
    last = history.exclude(result__in=(*INCONCLUSIVE, Result.RUNNING)).first()
    old_tools = last.new.tools if last else inputs.tools
    return _create(inputs, old_tools, inputs.tools, by, "live", looks_back=True)


@transaction.atomic
def repeat(run: Run, *, by: User | None, fresh: bool = False) -> Run:
    """Run the same change with today's catalogue, cases and router. `fresh` clears the cached answers."""
    project = run.project
    projects.lock(project)
    if fresh:
        Answer.objects.filter(project=project).delete()
    inputs, tools = CurrentEvalInputs(project), run.new.tools
    if run.looks_back:  # it checked a change that had already gone live
        return _create(inputs, run.old.tools, inputs.tools, by, run.cause, looks_back=True)
    new = inputs.tools | {name: tools[name] for name in run.changed}
    new_run = _reuse_or_create(inputs, new, by, run.cause, fresh=fresh)
    new_run.versions.add(*run.versions.all())
    return new_run


def after_registering(project: Project, versions: Sequence[Version], *, by: User) -> None:
    """Queue evals of newly registered versions. The caller holds the project's lock."""
    inputs = CurrentEvalInputs(project)
    if not inputs.has_cases:
        return
    authored = [version for version in versions if version.source != ADOPTED]  # not inferred from traffic
    altered = [version for version in authored if inputs.alters(version.skill.name, version.behaviour)]
    latest = list({version.skill_id: version for version in altered}.values())
    for group in [[version] for version in altered] if len(altered) <= MAX_SEPARATE_RUNS else [latest]:
        new = inputs.with_changes({version.skill.name: version.behaviour for version in group})
        _reuse_or_create(inputs, new, by, "version").versions.add(*group)


def after_router_change(old: Router, *, by: User) -> Run | None:
    inputs = CurrentEvalInputs(old.project)
    if not inputs.has_cases:
        return None
    return _create(inputs, inputs.tools, inputs.tools, by, "router", old_router=old, looks_back=True)


def current_run(inputs: CurrentEvalInputs, new: Tools) -> Run | None:
    """The latest run from the live catalogue to `new` that is not stale."""
    matches = for_project(inputs.project).filter(
        old__digest=inputs.digest, new__digest=catalogues.digest(new), looks_back=False
    )
    matches = matches.filter(Q(result=Result.RUNNING) | Q(cases_digest=inputs.cases_digest))
    return next((run for run in matches if run.router.identity == inputs.router.identity), None)


def stale_inputs(run: Run, inputs: CurrentEvalInputs) -> list[str]:
    """Which of `cases`, `router` and `catalogue` have changed since, not counting the run's change."""
    differs = {
        "cases": run.is_finished and run.cases_digest != inputs.cases_digest,
        "router": run.router.identity != inputs.router.identity,
        "catalogue": inputs.digest != run.new.digest and (run.looks_back or inputs.digest != run.old.digest),
    }
    return [part for part, changed in differs.items() if changed]


def failing_cases(project: Project) -> list[tuple[Case, str]]:
    """The cases that fail now, each with the skill that the router chose.

    They come from the latest run of the live catalogue, or else from the latest run of any catalogue.
    """
    inputs = CurrentEvalInputs(project)
    scored = for_project(project).exclude(after=None)
    run = scored.filter(Q(old__digest=inputs.digest) | Q(new__digest=inputs.digest)).first() or scored.first()
    if run is None:
        return []
    side = "after" if run.looks_back or run.new.digest == inputs.digest else "before"
    return [
        (row.case, reply["skill"])
        for row in run.outcomes.select_related("case").order_by("case_id")
        if (reply := getattr(row, side))["grade"] in ("wrong_skill", "wrong_params")
        and (row.expected_skill, row.expected_params) == (row.case.expected_skill, row.case.expected_params)
        and (reply["grade"] == "wrong_skill" or row.expected_params)  # an erasure may have removed the params
    ]


def _reuse_or_create(
    inputs: CurrentEvalInputs, new: Tools, by: User | None, cause: str, fresh: bool = False
) -> Run:
    run = None if fresh else current_run(inputs, new)
    return run if run and run.result not in INCONCLUSIVE else _create(inputs, inputs.tools, new, by, cause)


def _create(
    inputs: CurrentEvalInputs, old: Tools, new: Tools, by: User | None, cause: str, **fields: object
) -> Run:
    if inputs.router.pk is None:
        inputs.router.save()
    if not (inputs.has_cases and (old or new)):
        fields.update(result=Result.NOT_EVALUATED, finished_at=clock.now(), cases_digest=inputs.cases_digest)
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return Run.objects.create(
        project=inputs.project,
        cause=cause[:200],  # what is evaluated: version, draft, files, live or router
        requested_by=by,
        changed=changed,
        quotes=quotes.find(inputs.project, new, changed) if cause in quotes.UNREGISTERED_CAUSES else [],
        old=catalogues.snapshot(inputs.project, old),
        new=catalogues.snapshot(inputs.project, new),
        router=inputs.router,
        **{"old_router": inputs.router, **fields},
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

    If the files hold several versions of a skill, the newest is evaluated.
    """
    actor.require(Right.EDIT)
    problems = ProblemLog()
    manifests = server_lists.name_tools(actor.project, source_files.read(files, problems), problems)
    by_name = source_files.versions_by_name(manifests, problems)
    problems.refuse_if_any()
    registry = {skill.name: skill for skill in actor.project.skills.all()}
    changed = {}
    for name, (*_older, newest) in by_name.items():
        manifest = skills.match_live_version(registry[name], newest) if name in registry else newest
        changed[name] = manifest.behaviour
    return request(project=actor.project, changed=changed, by=actor.user, cause="files")
