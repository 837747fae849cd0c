"""Rolls back a version that the guard finds worse, or warns if there is no version to return to."""

from typing import Any, Literal

from django.db import transaction
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts import addresses, audit, projects
from skillops.alerts import outbox
from skillops.alerts.models import Topic
from skillops.guard import figures, reasons, watches
from skillops.guard.analysis import Analysis
from skillops.guard.models import GuardAudit
from skillops.guard.watches import Watch
from skillops.registry import skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action
from skillops.rollouts import lookups, store, summaries

ACTOR = "(guard)"  # the guard's name in the audit log


def roll_back_or_warn(watch: Watch, analysis: Analysis) -> None:
    is_first_version = bool(watch.rollout.full_at) and not watch.stable  # everyone has it; none came before
    if is_first_version and _has_warned(watch):
        return
    # Read ClickHouse before taking the lock, so that nobody's change waits for it.
    evidence = figures.build(watch, analysis)
    with transaction.atomic():
        projects.lock(watch.skill.project)
        skill = Skill.objects.get(pk=watch.skill.pk).in_environment(watch.skill.environment)
        if not any(_is_same_watch(watch, fresh) for fresh in watches.watched(skill, clock.now())):
            return
        if not is_first_version:
            _roll_back(skill, watch, analysis, evidence)
        elif not _has_warned(watch):  # checked again, now under the lock
            _warn(watch, analysis, evidence)


def _is_same_watch(before: Watch, after: Watch) -> bool:
    """Whether both watch one rollout (`first_event` is its id), with one version to return to."""
    is_same = (before.rollout.first_event, before.stable) == (after.rollout.first_event, after.stable)
    return is_same and (bool(before.stable) or before.rollout.full_at == after.rollout.full_at)


def _has_warned(watch: Watch) -> bool:
    warnings = watch.skill.project.audit_entries.filter(action=GuardAudit.SKILL_FOUND_WORSE)
    return warnings.filter(subject=watch.skill.subject, details__rollout=watch.rollout.first_event).exists()


def _roll_back(skill: Skill, watch: Watch, analysis: Analysis, evidence: dict[str, Any]) -> None:
    def write(reason: str, details: dict[str, Any]) -> None:
        after = transitions.roll_back(skill.release, skills.declared_risks(skill))
        store.write_release(skill, after, Action.ROLL_BACK, ACTOR, reason, details=details)

    version, candidate, postscript = watch.rollout.version, skill.release.candidate, ""
    # Drop a newer candidate too: it was approved and is assessed against the version being rolled back.
    if candidate not in ("", version):
        postscript = lazy(summaries.also_dropped, str)(candidate, version)
        write(str(postscript), {})
    details = {"guard": evidence | {"said": reasons.placeholders(watch, analysis)}}  # to translate the reason
    write(reasons.reason(watch, analysis), details)
    elsewhere = lazy(summaries.still_live, str)(version, lookups.left_behind(skill, version))
    title = _("Rolled back automatically: %(skill)s %(version)s")
    announce(watch, analysis, evidence, title, postscript, elsewhere)


def _warn(watch: Watch, analysis: Analysis, evidence: dict[str, Any]) -> None:
    advice = _("There is no earlier version to return to. Use the off switch to take the skill offline.")
    skill, reason = watch.skill, f"{reasons.reason(watch, analysis)} {advice}"
    details = {
        "rollout": watch.rollout.first_event,
        "guard": evidence,
        **store.environment_details(skill.environment),
    }
    audit.record(skill.project, ACTOR, GuardAudit.SKILL_FOUND_WORSE, skill.subject, details, reason)
    title = _("Failing, with nothing to roll back to: %(skill)s %(version)s")
    announce(watch, analysis, evidence, title, advice)


def announce(watch: Watch, analysis: Analysis, evidence: dict, title: Any, *postscripts: Any) -> None:
    """Notify the project's destinations. The texts are lazy, so that each gets them in its own language."""
    project = watch.skill.project

    def body() -> str:
        links = [addresses.page_url(project, "trace", trace) for trace in evidence["example_traces"][:3]]
        return "\n".join(filter(None, [reasons.reason(watch, analysis), *map(str, postscripts), *links]))

    words = {"skill": watch.skill.title, "version": watch.rollout.version}
    notify(watch.skill, lazy(lambda: title % words, str)(), lazy(body, str)(), tone="failure")


def notify(skill: Skill, title: Any, body: Any, *, tone: Literal["success", "failure"]) -> None:
    """Send a message about a skill's rollout, in one thread for each environment."""
    outbox.notify(
        skill.project,
        title,
        body,
        addresses.page_url(skill.project, "rollout", skill.name, environment=skill.other_environment),
        topic=Topic.ROLLOUTS,
        tone=tone,
        thread=f"skill {skill.pk} {skill.other_environment}".strip(),
    )
