"""Says what a push did, and what to do next."""

from collections import Counter

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from skillops.accounts import addresses
from skillops.accounts.models import Project
from skillops.publishing.pushes import PushResult
from skillops.registry import exposure, skills
from skillops.rollouts import approvers


def summary(push: PushResult) -> str:
    counts = Counter(version.outcome for version in push.results)
    sentences = [_("This was a dry run, so nothing was saved.")] if push.dry_run else []
    if push.baseline == "recorded" and not push.dry_run:
        sentences.append(_("The baseline is recorded."))
    if counts["unchanged"] == len(push.results):
        if push.baseline != "recorded":
            sentences.append(_("Nothing changed: every definition is registered already."))
    else:
        text = _(
            "New skills: %(new_skill)d. New versions of known skills: %(new_version)d. "
            "Changed details: %(new_details)d. Unchanged: %(unchanged)d."
        )
        sentences.append(text % counts)
    if push.baseline == "unchanged":
        sentences.append(_("The baseline was recorded earlier, and these versions are stable."))
    elif push.baseline:
        risks = {version.name: version.release.risk for version in push.results if version.is_stable}
        text = _(
            "Stable after the baseline: %(high)d high, %(medium)d medium, %(low)d low, %(unrated)d unrated."
        )
        sentences.append(text % Counter(risks.values()))
    return " ".join(sentences)


def next_steps(push: PushResult, project: Project, site: str) -> list[str]:
    steps, releases = [], {version.name: version.release for version in push.results}.values()
    changed = [one for one in push.results if one.outcome != "unchanged"]
    if unreleased := sum(one.version not in one.release.live for one in changed):
        text = ngettext(
            "Registering exposes nothing: %(n)d version reaches nobody until it is rolled out.",
            "Registering exposes nothing: %(n)d versions reach nobody until they are rolled out.",
            unreleased,
        )
        steps.append(text % {"n": unreleased})
        if not push.baseline and not skills.catalogue(project).baseline_at:
            steps.append(
                _("If these skills are in production already, an admin can push them once as the baseline.")
            )
    if unrated := sum(release.risk == "unrated" for release in releases):
        text = ngettext(
            "%(n)d skill is unrated, and is treated as high risk until someone rates it.",
            "%(n)d skills are unrated, and are treated as high risk until someone rates them.",
            unrated,
        )
        steps.append(text % {"n": unrated})
    if running := sum(release.uses_default for release in releases):
        text = ngettext(
            "%(n)d skill was running already. Agents keep their own default until a version is stable.",
            "%(n)d skills were running already. Agents keep their own default until a version is stable.",
            running,
        )
        steps.append(text % {"n": running})
    unconfirmed = sum(map(exposure.awaits_confirmation, releases))
    if unconfirmed and push.has_second_approver:
        text = ngettext(
            "%(n)d first rating needs another approver, who can confirm it here: %(url)s",
            "%(n)d first ratings need another approver, who can confirm them together here: %(url)s",
            unconfirmed,
        )
        steps.append(text % {"n": unconfirmed, "url": site + addresses.page_path(project, "approvals")})
    if push.baseline and len(approvers.in_project(project)) < 2:
        text = _(
            "Changes to high-risk skills need a second person, and only one can approve so far. "
            "Invite an approver by link in Settings → Members: %s"
        )
        steps.append(text % (site + addresses.page_path(project, "members")))
    return steps
