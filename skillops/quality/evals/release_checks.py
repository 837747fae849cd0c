"""Whether a version's eval blocks its release, and overriding an eval that does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import User
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict, Forbidden, InvalidRequest
from skillops.quality.evals import runs
from skillops.quality.evals.catalogues import CurrentEvalInputs
from skillops.quality.evals.models import EvalAudit, Outcome, Override, Run
from skillops.registry import exposure, skills
from skillops.registry.models import Skill, Version
from skillops.registry.release import Release

Result = Run.Result
BLOCKING_RESULTS = (Result.RUNNING, Result.REGRESSED, Result.INCOMPLETE)


@dataclass(frozen=True)
class EvalStatus:
    """What evals say about releasing one version."""

    version: Version
    run: Run | None = None  # the eval; if `due`, an outdated eval or None
    alters: bool = True  # whether a router would see any difference from the live version
    due: bool = False  # whether the version has no run with the current cases, router and catalogue
    enforced: bool = False  # whether the project lets evals block releases
    override: Override | None = None

    @property
    def blocks(self) -> bool:
        would_block = self.due or (self.run is not None and self.run.result in BLOCKING_RESULTS)
        return self.enforced and would_block and self.override is None


class _EvalNeeded(Conflict):
    def __init__(self, version: Version) -> None:
        super().__init__(_("This version has not been evaluated as things are now."))
        self.version = version


def status(version: Version, inputs: CurrentEvalInputs | None = None) -> EvalStatus:
    inputs, name = inputs or CurrentEvalInputs(version.skill.project), version.skill.name
    if not inputs.has_cases:
        return EvalStatus(version)
    if not inputs.alters(name, version.behaviour):
        return EvalStatus(version, alters=False)
    run = runs.current_run(inputs, inputs.with_changes({name: version.behaviour}))
    if run is None:
        return EvalStatus(version, runs.for_version(version), due=True, enforced=inputs.router.blocks)
    override = _applicable_override(run, version)
    return EvalStatus(version, run, enforced=inputs.router.blocks, override=override)


def check(skill: Skill, before: Release, after: Release, by: User) -> dict[str, object]:
    """Refuse a release that its eval blocks. Returns audit details of the override used, if any.

    Call this inside `queue_missing_eval`.
    """
    if not (label := exposure.released_version(before, after)):
        return {}
    eval_status = status(skills.version(skill, label))
    if eval_status.due and eval_status.enforced:
        raise _EvalNeeded(eval_status.version)
    if eval_status.due:
        runs.request_version(eval_status.version, by=by)
    elif eval_status.run and eval_status.blocks:
        raise _refusal(eval_status.run, eval_status.version)
    elif eval_status.enforced and (used := eval_status.override):
        return {"eval_overridden": used.run_id, "eval_overridden_by": str(used.by)}
    return {}


@contextmanager
def queue_missing_eval(by: User) -> Iterator[None]:
    """Queue the eval that a `check` inside found missing, and refuse the release.

    Enter this outside the transaction, which the refusal rolls back along with any run queued in it.
    """
    try:
        yield
    except _EvalNeeded as needed:
        raise _refusal(runs.request_version(needed.version, by=by), needed.version) from None


@transaction.atomic
def override(*, actor: Actor, run_id: int, reason: str) -> Run:
    actor.require(Right.APPROVE)
    if actor.user.is_machine:
        raise Forbidden(_("Only an approver or an admin may override an eval."))
    if not reason.strip():
        raise InvalidRequest(_("Give a reason for the override."), field="reason")
    projects.lock(actor.project)
    run = runs.get(actor.project, run_id)
    if not may_be_overridden(run):
        raise Conflict(_("Eval %d blocks no release, so there is nothing to override.") % run.pk)
    run.overrides.create(result=run.result, by=actor.user, reason=reason)
    [changed_skill] = run.changed
    subject, details = f"skill:{changed_skill}", {"eval": run.pk, "result": run.result, "broken": run.broken}
    audit.record(actor.project, actor.user, EvalAudit.EVAL_OVERRIDDEN, subject, details, reason)
    return run


def may_be_overridden(run: Run) -> bool:
    """Only a blocking eval of one changed skill can be. A run that `looks_back` checked a live change."""
    return run.result in BLOCKING_RESULTS and len(run.changed) == 1 and not run.looks_back


def _applicable_override(run: Run, version: Version) -> Override | None:
    """The override that lets this run's version through, if any.

    An override covers only what its approver saw, so it counts only if its run had every case now broken.
    """
    if run.result not in BLOCKING_RESULTS:
        return None
    overrides = Override.objects.select_related("by").order_by("-id")
    if run.result != Result.REGRESSED:
        return overrides.filter(run=run).first()
    overrides, broken = overrides.filter(result=Result.REGRESSED), _broken_case_ids(run.pk)
    rows = (*overrides.filter(run=run), *overrides.filter(run__versions=version))
    return next((row for row in rows if broken <= _broken_case_ids(row.run_id)), None)


def _broken_case_ids(run_id: int) -> set[int]:
    outcomes = Outcome.objects.filter(run_id=run_id, kind__in=(Outcome.Kind.BROKEN, Outcome.Kind.STOLEN))
    return set(outcomes.values_list("case_id", flat=True))


def _refusal(run: Run, version: Version) -> Conflict:
    if run.result == Result.REGRESSED:
        text = _(
            "Eval %(run)d found that %(skill)s %(version)s breaks cases that pass today (%(broken)d). "
            "Fix it, or have an approver override the eval."
        )
    elif run.result == Result.INCOMPLETE:
        text = _(
            "Eval %(run)d of %(skill)s %(version)s could not finish, because the router failed. "
            "Run it again, or have an approver override it."
        )
    else:
        text = _(
            "Eval %(run)d of %(skill)s %(version)s has not finished. "
            "Try again when it has, or have an approver override it."
        )
    return Conflict(text % {"run": run.pk, "skill": version.skill, "version": version, "broken": run.broken})
