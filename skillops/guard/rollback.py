"""Rolls back a version that the guard finds worse, or warns if there is no version to return to."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils.functional import lazy
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import addresses, audit, projects
from skillops.accounts.models import AuditEntry
from skillops.alerts import outbox
from skillops.alerts.models import Topic
from skillops.guard import figures, reasons, watches
from skillops.guard.analysis import Analysis
from skillops.guard.models import GuardAudit
from skillops.guard.watches import Watch
from skillops.registry import skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action
from skillops.rollouts import store

ACTOR = "(guard)"
WARNING_ACTION = GuardAudit.SKILL_FOUND_WORSE


def roll_back_or_warn(watch: Watch, analysis: Analysis) -> None:
    is_first_version = bool(watch.rollout.full_at) and not watch.stable
    if is_first_version and _warnings(watch).exists():
        return
    # Read ClickHouse before taking the lock, so that nobody's change waits for it.
    evidence = figures.build(watch, analysis)
    with transaction.atomic():
        projects.lock(watch.skill.project)
        skill = Skill.objects.get(pk=watch.skill.pk)
        if not any(_is_same_watch(watch, current) for current in watches.watched(skill, clock.now())):
            return
        if is_first_version:
            _warn(watch, analysis, evidence)
        else:
            _roll_back(skill, watch, analysis, evidence)


def _is_same_watch(before: Watch, after: Watch) -> bool:
    """Whether it is still the same rollout, with the same version to return to."""
    return (before.rollout.first_event, before.stable) == (after.rollout.first_event, after.stable) and (
        bool(before.stable) or before.rollout.full_at == after.rollout.full_at
    )


def _warnings(watch: Watch) -> QuerySet[AuditEntry]:
    return watch.skill.project.audit_entries.filter(
        action=WARNING_ACTION, subject=watch.skill.subject, details__rollout=watch.rollout.first_event
    )


def _roll_back(skill: Skill, watch: Watch, analysis: Analysis, evidence: dict[str, Any]) -> None:
    def write(reason: str, details: dict[str, Any]) -> None:
        after = transitions.roll_back(skill.release, skills.declared_risks(skill))
        store.write_release(skill, after, action=Action.ROLL_BACK, by=ACTOR, reason=reason, details=details)

    version = watch.rollout.version
    # A newer candidate was approved and is assessed against the version that is about to go, so it goes too.
    newer = skill.release.candidate if skill.release.candidate != version else ""
    if newer:
        write(_also_dropped(newer, version), {})
    write(
        reasons.reason(watch, analysis),
        {"guard": evidence | {"said": reasons.placeholders(watch, analysis)}},
    )

    def title() -> str:
        return _("Rolled back automatically: %(skill)s %(version)s") % {"skill": skill, "version": version}

    def postscript() -> str:
        return _also_dropped(newer, version) if newer else ""

    _announce(watch, analysis, evidence, lazy(title, str)(), lazy(postscript, str)())


def _also_dropped(newer: str, version: str) -> str:
    return _("The candidate %(newer)s was dropped along with %(version)s, the version that it follows.") % {
        "newer": newer,
        "version": version,
    }


def _warn(watch: Watch, analysis: Analysis, evidence: dict[str, Any]) -> None:
    skill = watch.skill
    if _warnings(watch).exists():
        return
    audit.record(
        project=skill.project,
        by=ACTOR,
        action=WARNING_ACTION,
        subject=skill.subject,
        reason=f"{reasons.reason(watch, analysis)} {_no_earlier_version()}",
        details={"rollout": watch.rollout.first_event, "guard": evidence},
    )

    def title() -> str:
        return _("Failing, with nothing to roll back to: %(skill)s %(version)s") % {
            "skill": skill,
            "version": watch.rollout.version,
        }

    _announce(watch, analysis, evidence, lazy(title, str)(), lazy(_no_earlier_version, str)())


def _no_earlier_version() -> str:
    return _("There is no earlier version to return to. Use the off switch to take the skill offline.")


def _announce(
    watch: Watch, analysis: Analysis, evidence: dict[str, Any], title: str, postscript: str
) -> None:
    project = watch.skill.project

    def body() -> str:
        traces = [
            addresses.page_url(project, "trace", trace_id) for trace_id in evidence["example_traces"][:3]
        ]
        return "\n".join(filter(None, [reasons.reason(watch, analysis), str(postscript), *traces]))

    outbox.notify(
        project,
        title,
        lazy(body, str)(),
        addresses.page_url(project, "rollout", watch.skill.name),
        topic=Topic.ROLLOUTS,
        tone="failure",
        thread=f"skill {watch.skill.pk}",
    )
