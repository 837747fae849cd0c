"""What the guard does about a version that is worse."""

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
WARNED = GuardAudit.SKILL_FOUND_WORSE


def roll_back_or_warn(watch: Watch, judgement: Analysis) -> None:
    cornered = bool(watch.rollout.full_at) and not watch.stable
    if cornered and _warnings(watch).exists():
        return
    # Read before the lock is taken, so that nobody's change waits for ClickHouse.
    evidence = figures.build(watch, judgement)
    with transaction.atomic():
        projects.lock(watch.skill.project)
        skill = Skill.objects.get(pk=watch.skill.pk)
        if not any(_is_same_watch(watch, one) for one in watches.watched(skill, clock.now())):
            return
        if cornered:
            _warn(watch, judgement, evidence)
        else:
            _roll_back(skill, watch, judgement, evidence)


def _is_same_watch(one: Watch, other: Watch) -> bool:
    return (one.rollout.first_event, one.stable) == (other.rollout.first_event, other.stable) and (
        bool(one.stable) or one.rollout.full_at == other.rollout.full_at
    )


def _warnings(watch: Watch) -> QuerySet[AuditEntry]:
    return watch.skill.project.audit_entries.filter(
        action=WARNED, subject=watch.skill.subject, details__rollout=watch.rollout.first_event
    )


def _roll_back(skill: Skill, watch: Watch, judgement: Analysis, evidence: dict[str, Any]) -> None:
    def write(reason: str, details: dict[str, Any]) -> None:
        after = transitions.roll_back(skill.release, skills.declared_risks(skill))
        store.write_release(skill, after, action=Action.ROLL_BACK, by=ACTOR, reason=reason, details=details)

    version = watch.rollout.version
    # A newer candidate was approved, and is judged, against the version that is about to go.
    newer = skill.release.candidate if skill.release.candidate != version else ""
    if newer:
        write(_dropped(newer, version), {})
    write(
        reasons.reason(watch, judgement),
        {"guard": evidence | {"said": reasons.placeholders(watch, judgement)}},
    )

    def title() -> str:
        return _("Rolled back automatically: %(skill)s %(version)s") % {"skill": skill, "version": version}

    def sequel() -> str:
        return _dropped(newer, version) if newer else ""

    _announce(watch, judgement, evidence, lazy(title, str)(), lazy(sequel, str)())


def _dropped(newer: str, version: str) -> str:
    return _("The candidate %(newer)s was dropped along with %(version)s, the version that it follows.") % {
        "newer": newer,
        "version": version,
    }


def _warn(watch: Watch, judgement: Analysis, evidence: dict[str, Any]) -> None:
    skill = watch.skill
    if _warnings(watch).exists():
        return
    audit.record(
        project=skill.project,
        by=ACTOR,
        action=WARNED,
        subject=skill.subject,
        reason=f"{reasons.reason(watch, judgement)} {_cornered()}",
        details={"rollout": watch.rollout.first_event, "guard": evidence},
    )

    def title() -> str:
        return _("Failing, with nothing to roll back to: %(skill)s %(version)s") % {
            "skill": skill,
            "version": watch.rollout.version,
        }

    _announce(watch, judgement, evidence, lazy(title, str)(), lazy(_cornered, str)())


def _cornered() -> str:
    return _("There is no earlier version to return to. Use the off switch to take the skill offline.")


def _announce(watch: Watch, judgement: Analysis, evidence: dict[str, Any], title: str, sequel: str) -> None:
    project = watch.skill.project

    def body() -> str:
        traces = [addresses.page_url(project, "trace", one) for one in evidence["example_traces"][:3]]
        return "\n".join(filter(None, [reasons.reason(watch, judgement), str(sequel), *traces]))

    outbox.notify(
        project,
        title,
        lazy(body, str)(),
        addresses.page_url(project, "rollout", watch.skill.name),
        topic=Topic.ROLLOUTS,
        tone="failure",
        thread=f"skill {watch.skill.pk}",
    )
