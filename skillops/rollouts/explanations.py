"""Explains in words which version an end user gets, and why."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

from skillops.registry import assignment
from skillops.registry.assignment import Assignment, Members
from skillops.registry.models import Skill
from skillops.registry.release import Release, Stage
from skillops.rollouts import lookups


@dataclass(frozen=True, kw_only=True)
class Explanation(Assignment):
    user_id: str
    bucket: int | None  # the user's hash, from `assignment.bucket`; None without a user id
    threshold: int  # buckets below this get the candidate
    sentence: str


def explain(skill: Skill, user_id: str) -> Explanation:
    release = skill.release
    members = lookups.group_members(skill.project, release.named_groups)
    assigned = assignment.assign(skill.name, release, members, user_id)
    bucket = assignment.bucket(skill.name, user_id) if user_id else None
    values = {
        "skill": skill.name,
        "user": user_id,
        "version": assigned.version,
        "group": assigned.group or release.internal_group,
        "bucket": f"{100 * (bucket or 0) / assignment.BUCKETS:.2f}",  # shown on the percentage's scale
        "percent": f"{release.percent:g}%",
    }
    sentences = [_version_sentence(release, assigned), *_reasons(release, members, assigned, user_id)]
    text, threshold = " ".join(line % values for line in sentences), assignment.threshold(release.percent)
    return Explanation(**vars(assigned), user_id=user_id, bucket=bucket, threshold=threshold, sentence=text)


def _version_sentence(release: Release, assigned: Assignment) -> str:
    if assigned.uses_default:
        return _("This user keeps the version of %(skill)s that the agent runs by default.")
    if not assigned.version:
        return _("This user may run no version of %(skill)s.")
    if assigned.version == release.candidate:
        return _("This user gets the candidate, %(version)s.")
    return _("This user gets the stable version, %(version)s.")


def _reasons(release: Release, members: Members, assigned: Assignment, user_id: str) -> list[str]:
    simple_reasons = {
        "switched_off": _("The skill is switched off."),
        "unreleased": _("No version has been rolled out yet."),
        "stable": _("No rollout is in progress."),
        "paused": _("The rollout is paused."),
        "anonymous": _("A call without a user id never gets the candidate."),
        "internal": _("They are in the internal group, %(group)s."),
        "whitelist": _("They are on the whitelist."),
        "group": _("They are in the group %(group)s, which is on the whitelist."),
        "percent": _("Their bucket, %(bucket)s, is below %(percent)s."),
    }
    if assigned.why in simple_reasons:
        return [simple_reasons[assigned.why]]
    user_lists = [release.whitelist, *(members.get(group, ()) for group in release.groups)]
    is_whitelisted = any(user_id in users for users in user_lists)
    if not release.reaches(Stage.WHITELIST):
        if is_whitelisted:
            return [_("They are on the whitelist, but the rollout has only reached internal users.")]
        return [_("The rollout has only reached internal users, and they are not in the group %(group)s.")]
    if is_whitelisted:
        reasons = [_("They are on the whitelist, but it is switched off.")]
    else:
        reasons = [_("They are neither an internal user nor on the whitelist.")]
    if release.stage == Stage.PERCENT:
        reasons.append(_("Their bucket, %(bucket)s, is not below %(percent)s."))
    return reasons
