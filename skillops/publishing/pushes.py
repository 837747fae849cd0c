"""Registers the definitions in a set of files, all of them or none, and describes the result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from email.utils import parseaddr
from typing import Literal

from django.db import transaction
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from msgspec.structs import replace

from skillops.accounts import addresses, projects, users
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import InvalidRequest
from skillops.definitions import formats, risk, source_files, tool_lists
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import Problem, ProblemLog
from skillops.definitions.risk import Risk
from skillops.definitions.source_files import SourceFile
from skillops.publishing import baseline, registration
from skillops.quality.evals import runs
from skillops.registry import drift, exposure, server_lists, skills
from skillops.registry.models import Version
from skillops.registry.release import Release
from skillops.registry.skills import match_live_version
from skillops.rollouts import lookups
from skillops.rollouts.approvals.change_requests import is_named

BaselineOutcome = Literal["recorded", "unchanged"]
PushOutcomes = list[tuple[Manifest, registration.Outcome]]


@dataclass(frozen=True)
class PushedVersion:
    name: str
    version: str
    file: str
    outcome: registration.Outcome  # `new_details` means that only a detail such as the owner changed
    release: Release  # after the push
    suggested_risk: str | None  # while the skill is unrated
    suggestion: str | None  # the reason for `suggested_risk`

    @property
    def is_stable(self) -> bool:
        return self.version == self.release.stable


@dataclass(frozen=True)
class PushResult:
    results: list[PushedVersion]
    warnings: list[Problem]
    dry_run: bool
    baseline: BaselineOutcome | None  # None unless the push was sent as the baseline
    has_second_approver: bool  # someone other than the pusher can approve


def push(
    *,
    actor: Actor,
    files: Sequence[SourceFile],
    dry_run: bool = False,
    author: str = "",
    reason: str = "",
    as_baseline: bool = False,
    rate: Sequence[str] = (),  # risk ratings for a baseline, such as `refund_*=high`
    server: str = "",  # the MCP server that the tool lists are from
) -> PushResult:
    """Register the files' definitions, or raise `InvalidDefinitions`. A dry run rolls its work back."""
    actor.require(Right.ADMINISTER if as_baseline else Right.EDIT)
    if rate and not as_baseline:
        message = _("Only a baseline rates in bulk. Otherwise, give `risk` in each definition.")
        raise InvalidRequest(message, field="rate")
    problems = ProblemLog()
    manifests = source_files.read(files, problems)
    if server:
        manifests = [replace(m, server=server) if formats.is_tool_list(m.source) else m for m in manifests]
    if author and not _member_named(actor.project, author):
        message = _("No member has the name or e-mail address %s, so this keeps nobody from approving.")
        problems.warn("", "author", message % author)
    author = author_to_record(actor.project, author)
    names = {manifest.name for manifest in server_lists.name_tools(actor.project, manifests, ProblemLog())}
    running_skills = drift.already_running(actor.project, names)  # too slow to ask under the lock
    with transaction.atomic():
        projects.lock(actor.project)
        manifests = server_lists.name_tools(actor.project, manifests, problems, save=True)
        versions_by_name = source_files.versions_by_name(manifests, problems)
        patterns = [] if problems.errors else baseline.parse_ratings(rate, versions_by_name, problems)
        existing = {skill.name: skill for skill in actor.project.skills.all()}
        pushed: PushOutcomes = []
        new_versions = []
        for name, versions in versions_by_name.items():
            for manifest in versions:
                with problems.at(manifest.source):
                    manifest = match_live_version(existing[name], manifest) if name in existing else manifest
                    registered = registration.register(
                        actor=actor,
                        manifest=manifest,
                        author=author,
                        reason=reason,
                        evaluate=False,
                        already_running=name in running_skills,
                    )
                    if registered.version.label != manifest.version:  # an adopted version kept its label
                        manifest = replace(manifest, declared_version=registered.version.label)
                    pushed.append((manifest, registered.outcome))
                    if registered.outcome in ("new_skill", "new_version"):
                        new_versions.append(registered.version)
                        _warn_if_hints_suggest_higher_risk(registered.version, problems)
        problems.refuse_if_any()
        baseline_state = _record_baseline(actor, pushed, patterns, reason, problems) if as_baseline else None
        runs.after_registering(actor.project, new_versions, by=actor.user)  # queues their evals
        releases = {skill.name: skill.release for skill in actor.project.skills.all()}
        transaction.set_rollback(dry_run)
    results = [_pushed_version(manifest, result, releases[manifest.name]) for manifest, result in pushed]
    has_second_approver = lookups.has_second_approver(actor.project, actor.user)
    return PushResult(results, problems.warnings, dry_run, baseline_state, has_second_approver)


def _pushed_version(manifest: Manifest, outcome: registration.Outcome, release: Release) -> PushedVersion:
    suggestion = tool_lists.suggested_risk(manifest.behaviour) if release.risk == "unrated" else None
    level, reason = suggestion or (None, None)
    return PushedVersion(manifest.name, manifest.version, manifest.source, outcome, release, level, reason)


def _warn_if_hints_suggest_higher_risk(version: Version, problems: ProblemLog) -> None:
    """Warn, because a version that declares no risk keeps the skill's rating even if it now writes data."""
    release, hint = version.skill.release, tool_lists.suggested_risk(version.behaviour)  # (level, reason)
    if not hint or version.risk != Risk.UNRATED or risk.needs_approval(release.risk):
        return
    previous = version.skill.versions.filter(id__lt=version.pk).last()
    old_hint = tool_lists.suggested_risk(previous.behaviour) if previous else None
    if risk.rank(hint[0]) > risk.rank(risk.highest([release.risk, (old_hint or (Risk.LOW,))[0]])):
        message = _("%(skill)s keeps its rating, but check that it still holds. %(why)s")
        problems.warn(version.source, "annotations", message % {"skill": version.skill, "why": hint[1]})


def _record_baseline(
    actor: Actor, pushed: PushOutcomes, patterns: baseline.RatingPatterns, reason: str, problems: ProblemLog
) -> BaselineOutcome:
    """Record the pushed versions as the baseline. Repeating the same push changes nothing."""
    project = actor.project
    newest_by_name = {manifest.name: manifest for manifest, _outcome in pushed}
    live_versions = [
        baseline.LiveVersion(name, entry.version, baseline.level_for(entry, patterns))
        for name, entry in newest_by_name.items()
    ]
    if skills.catalogue(project).baseline_at:
        releases = {skill.name: skill.release for skill in project.skills.all()}
        already_stable = (
            releases[entry.name].stable == entry.version and entry.risk in ("", releases[entry.name].risk)
            for entry in live_versions
        )
        if all(already_stable) and all(outcome == "unchanged" for _manifest, outcome in pushed):
            return "unchanged"
        baseline.refuse_if_recorded(project)
    eligible_names = set(baseline.eligible_skills(project).values_list("name", flat=True))
    version_counts = Counter(manifest.name for manifest, _outcome in pushed)
    for name, manifest in newest_by_name.items():
        if name not in eligible_names:
            message = _("Rollouts govern %s already, so the baseline leaves it out.")
            problems.warn(manifest.source, "", message % name)
        elif version_counts[name] > 1:
            message = _("Of the versions of %s, the baseline takes the one in this file.")
            problems.warn(manifest.source, "", message % name)
    if not (live_versions := [entry for entry in live_versions if entry.name in eligible_names]):
        message = _("Rollouts govern all these skills already, so there is no baseline to record.")
        raise InvalidRequest(message)
    baseline.record(actor=actor, live=live_versions, reason=reason)
    return "recorded"


def _member_named(project: Project, author: str) -> str:
    """The username or address of the member that `author` names, or empty. Git's `Name <address>` works."""
    members = [user for user, _role in users.members(project)]
    spellings = (author.strip(), *reversed(parseaddr(author)))
    return next((name for name in spellings if any(is_named(user, name) for user in members)), "")


def author_to_record(project: Project, author: str) -> str:
    """The matching member's name. For a non-member, keep the address, which matches if they join later."""
    address = parseaddr(author)[1] if "<" in author else ""
    return author and (_member_named(project, author) or address or author)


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


def next_steps(push: PushResult, project: Project, site_url: str) -> list[str]:
    steps, releases = [], {version.name: version.release for version in push.results}.values()
    changed_versions = [entry for entry in push.results if entry.outcome != "unchanged"]
    if unreleased_count := sum(entry.version not in entry.release.live for entry in changed_versions):
        text = ngettext(
            "Registering exposes nothing: %(n)d version reaches nobody until it is rolled out.",
            "Registering exposes nothing: %(n)d versions reach nobody until they are rolled out.",
            unreleased_count,
        )
        steps.append(text % {"n": unreleased_count})
        if not push.baseline and not skills.catalogue(project).baseline_at:
            steps.append(
                _("If these skills are in production already, an admin can push them once as the baseline.")
            )
    if unrated_count := sum(release.risk == "unrated" for release in releases):
        text = ngettext(
            "%(n)d skill is unrated, and is treated as high risk until someone rates it.",
            "%(n)d skills are unrated, and are treated as high risk until someone rates them.",
            unrated_count,
        )
        steps.append(text % {"n": unrated_count})
    if running_count := sum(release.uses_default for release in releases):
        text = ngettext(
            "%(n)d skill was running already. Agents keep their own default until a version is stable.",
            "%(n)d skills were running already. Agents keep their own default until a version is stable.",
            running_count,
        )
        steps.append(text % {"n": running_count})
    waiting_count = sum(map(exposure.awaits_confirmation, releases))
    if waiting_count and push.has_second_approver:
        text = ngettext(
            "%(n)d first rating needs another approver, who can confirm it here: %(url)s",
            "%(n)d first ratings need another approver, who can confirm them together here: %(url)s",
            waiting_count,
        )
        steps.append(text % {"n": waiting_count, "url": site_url + addresses.page_path(project, "approvals")})
    if push.baseline and len(lookups.approvers(project)) < 2:
        text = _(
            "Changes to high-risk skills need a second person, and only one can approve so far. "
            "Invite an approver by link in Settings → Members: %s"
        )
        steps.append(text % (site_url + addresses.page_path(project, "members")))
    return steps
