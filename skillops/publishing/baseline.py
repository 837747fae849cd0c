"""Records the baseline: the versions that were live before SkillOps. It happens once, with no approval."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops import clock
from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import Conflict, InvalidRequest
from skillops.definitions import field_values, risk, tool_lists
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog
from skillops.definitions.risk import Risk
from skillops.publishing import adoption
from skillops.registry import skills, transitions
from skillops.registry.models import Catalogue, RegistryAudit, Skill
from skillops.registry.release import Action
from skillops.rollouts import store
from skillops.rollouts.lookups import has_second_approver
from skillops.rollouts.models import Event

SUGGESTED = "suggested"  # in place of a level: use the risk that the skill's MCP hints suggest
RatingPatterns = list[tuple[str, str]]  # (pattern, level), to rate many skills at once: `refund_*=high`


@dataclass(frozen=True)
class LiveVersion:
    name: str
    version: str = ""  # empty means the latest
    risk: str = ""  # empty keeps the skill's current risk


def eligible_skills(project: Project) -> QuerySet[Skill]:
    """The skills that a baseline may cover: never rolled out or switched off, and no request rejected."""
    actions = [Action.ROLL_OUT, Action.SWITCH_OFF]
    acted_on = Event.objects.filter(skill__project=project, action__in=actions)  # in production
    refused = project.changes.filter(state="rejected", environment=PRODUCTION).exclude(skill=None)
    return project.skills.exclude(pk__in=acted_on.values("skill")).exclude(pk__in=refused.values("skill"))


def refuse_if_recorded(project: Project) -> None:
    if recorded_at := skills.catalogue(project).baseline_at:  # `Catalogue` is the project's registry state
        text = _("This project's baseline was recorded on %s. Since then, versions go live through rollouts.")
        raise Conflict(text % recorded_at.astimezone(project.zone).date())


@transaction.atomic
def record(
    *, actor: Actor, live: Sequence[LiveVersion], reason: str = "", adopted: Sequence[Manifest] = ()
) -> None:
    """Make the `live` versions stable. `adopted` has the manifests of the versions not registered yet."""
    actor.require(Right.ADMINISTER)
    project = projects.lock(actor.project)
    refuse_if_recorded(project)
    if not live:
        raise InvalidRequest(_("Choose at least one skill for the baseline."))
    adoption.register_all(actor, adopted)
    eligible_names = set(eligible_skills(project).values_list("name", flat=True))
    others_can_approve = has_second_approver(project, actor.user)
    for live_version in live:
        skill = skills.named(project, live_version.name)
        if live_version.name not in eligible_names:
            raise Conflict(_("%s is listed twice, or is governed by rollouts already.") % skill)
        eligible_names.remove(live_version.name)
        label, before = live_version.version, skill.release
        version = skills.version(skill, label) if label else skills.current_version(skill)
        is_rated = live_version.risk not in ("", Risk.UNRATED)
        after = transitions.rate(before, live_version.risk, [version.label]) if is_rated else before
        # A low rating in the baseline still needs confirming, or one admin could end approvals for a skill.
        is_new_claim = before.risk_unconfirmed or risk.rank(after.risk) < risk.rank(before.risk)
        needs_confirming = is_new_claim and others_can_approve and not risk.needs_approval(after.risk)
        after = replace(after, stable=version.label, risk_unconfirmed=needs_confirming)
        store.write_release(skill, after, Action.BASELINE, actor.user, reason)
    Catalogue.objects.filter(project=project).update(baseline_at=clock.now())
    details = {"skills": len(live)}
    audit.record(project, actor.user, RegistryAudit.REGISTRY_BASELINE, project.subject, details, reason)


def parse_ratings(texts: Iterable[str], names: Collection[str], problems: ProblemLog) -> RatingPatterns:
    """Parse `PATTERN=LEVEL` texts. A baseline is recorded once, so a pattern with no match is an error."""
    patterns = []
    for text in texts:
        pattern, _sign, level = (part.strip() for part in text.rpartition("="))
        with problems.at(field=text):
            if not (pattern and level):
                raise InvalidRequest(_("Write a rating as PATTERN=LEVEL, such as refund_*=high."))
            level = SUGGESTED if level.lower() == SUGGESTED else field_values.risk(level)
            if not any(_matches(name, pattern) for name in names):
                raise InvalidRequest(_("This pattern matches no skill in the push."))
            patterns.append((pattern, level))
    return patterns


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def level_for(manifest: Manifest, patterns: RatingPatterns) -> str:
    """The risk to give a skill, or "" for no change. The most specific pattern wins, then higher risk."""
    suggestion = tool_lists.suggested_risk(manifest.behaviour) or ("", "")
    matches = [
        (pattern == manifest.name, len(pattern.replace("*", "").replace("?", "")), risk.rank(level), level)
        for pattern, rating in patterns
        if _matches(manifest.name, pattern) and (level := suggestion[0] if rating == SUGGESTED else rating)
    ]
    if not matches:
        return ""
    is_exact, _length, rank, level = max(matches)
    declared_risk = manifest.behaviour.risk
    # `*=low` is meant for unrated skills, and must not lower a skill whose definition says high.
    lowers_risk = not is_exact and declared_risk in risk.RATINGS and rank < risk.rank(declared_risk)
    return "" if lowers_risk or level not in risk.RATINGS else level
