"""Registering the definitions in some files: all of them, or none."""

from collections.abc import Sequence
from dataclasses import dataclass
from email.utils import parseaddr
from typing import Literal

from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts import projects, users
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import InvalidRequest
from skillops.definitions import risk, source_files, tool_lists
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import Problem, ProblemLog
from skillops.definitions.risk import Risk
from skillops.definitions.source_files import SourceFile
from skillops.publishing import baseline, rating_patterns, registration
from skillops.quality.evals import runs
from skillops.registry import drift, skills
from skillops.registry.live_catalogue import match_live_version
from skillops.registry.models import Version
from skillops.registry.release import Release
from skillops.rollouts import approvers


def _member_named(project: Project, author: str) -> str:
    """The name or address by which approval will know them, also from git's `Name <address>`; else empty."""
    known = {one.casefold() for user, _role in users.members(project) for one in (user.username, user.email)}
    spellings = (author.strip(), *reversed(parseaddr(author)))
    return next((one for one in spellings if one and one.casefold() in known), "")


def _author_to_record(project: Project, author: str) -> str:
    """An address alone still matches a person who joins later."""
    address = parseaddr(author)[1] if "<" in author else ""
    return author and (_member_named(project, author) or address or author)


BaselineOutcome = Literal["recorded", "unchanged"]


@dataclass(frozen=True)
class PushedVersion:
    name: str
    version: str
    file: str
    outcome: registration.Outcome
    release: Release  # after the push
    suggested_risk: str | None  # while the skill is unrated
    suggestion: str | None  # why

    @property
    def is_stable(self) -> bool:
        return self.version == self.release.stable

    @property
    def is_live(self) -> bool:
        return self.version in (self.release.stable, self.release.candidate)


@dataclass(frozen=True)
class PushResult:
    results: list[PushedVersion]
    warnings: list[Problem]
    dry_run: bool
    baseline: BaselineOutcome | None
    has_second_approver: bool


def push(
    *,
    actor: Actor,
    files: Sequence[SourceFile],
    dry_run: bool = False,
    author: str = "",
    reason: str = "",
    as_baseline: bool = False,
    rate: Sequence[str] = (),
) -> PushResult:
    """Raises `Invalid` with every error. A dry run does the same work, and then undoes it."""
    actor.require(Right.ADMINISTER if as_baseline else Right.EDIT)
    if rate and not as_baseline:
        raise InvalidRequest(
            _("Only a baseline rates in bulk. Otherwise, give `risk` in each definition."), field="rate"
        )
    notes = ProblemLog()
    found = source_files.parse(files, notes)
    rules = [] if notes.errors else rating_patterns.parse(rate, found, notes)
    if author and not _member_named(actor.project, author):
        message = _("No member has the name or e-mail address %s, so this keeps nobody from approving.")
        notes.warn("", "author", message % author)
    author = _author_to_record(actor.project, author)
    running = drift.already_running(actor.project, found)
    with transaction.atomic():
        projects.lock(actor.project)
        known = {skill.name: skill for skill in actor.project.skills.all()}
        done: list[tuple[Manifest, registration.Outcome]] = []
        added = []
        for name, versions in found.items():
            for manifest in versions:
                with notes.at(manifest.source):
                    manifest = match_live_version(known[name], manifest) if name in known else manifest
                    registered = registration.register(
                        actor=actor,
                        manifest=manifest,
                        author=author,
                        reason=reason,
                        evaluate=False,
                        already_running=name in running,
                    )
                    if registered.version.label != manifest.version:  # it completed an adopted version
                        manifest = replace(manifest, declared_version=registered.version.label)
                    done.append((manifest, registered.outcome))
                    if registered.outcome in ("new_skill", "new_version"):
                        added.append(registered.version)
                        _warn_if_hints_suggest_higher_risk(registered.version, notes)
        notes.refuse_if_any()
        outcome = _record_baseline(actor, done, rules, reason, notes) if as_baseline else None
        runs.after_registering(actor.project, added, by=actor.user)
        releases = {skill.name: skill.release for skill in actor.project.skills.all()}
        transaction.set_rollback(dry_run)
    results = [_pushed_version(manifest, how, releases[manifest.name]) for manifest, how in done]
    return PushResult(
        results, notes.warnings, dry_run, outcome, approvers.has_second_approver(actor.project, actor.user)
    )


def _pushed_version(manifest: Manifest, outcome: registration.Outcome, release: Release) -> PushedVersion:
    suggestion = tool_lists.suggested_risk(manifest.behaviour) if release.risk == "unrated" else None
    level, why = suggestion or (None, None)
    return PushedVersion(manifest.name, manifest.version, manifest.source, outcome, release, level, why)


def _warn_if_hints_suggest_higher_risk(version: Version, notes: ProblemLog) -> None:
    """A version that states no risk keeps the skill's rating, even if the tool has begun to write."""
    release, suggested = version.skill.release, tool_lists.suggested_risk(version.behaviour)
    if not suggested or version.risk != Risk.UNRATED or risk.needs_approval(release.risk):
        return
    previous = version.skill.versions.filter(id__lt=version.pk).last()
    earlier = tool_lists.suggested_risk(previous.behaviour) if previous else None
    if risk.rank(suggested[0]) > risk.rank(risk.highest([release.risk, (earlier or (Risk.LOW,))[0]])):
        message = _("%(skill)s keeps its rating, but check that it still holds. %(why)s")
        notes.warn(version.source, "annotations", message % {"skill": version.skill, "why": suggested[1]})


def _record_baseline(
    actor: Actor,
    done: list[tuple[Manifest, registration.Outcome]],
    rules: rating_patterns.Patterns,
    reason: str,
    notes: ProblemLog,
) -> BaselineOutcome:
    project = actor.project
    latest = {manifest.name: manifest for manifest, _outcome in done}
    live = [
        baseline.LiveVersion(name, one.version, rating_patterns.level_for(one, rules))
        for name, one in latest.items()
    ]
    if skills.catalogue(project).baseline_at:
        releases = {skill.name: skill.release for skill in project.skills.all()}
        stands = (
            releases[one.name].stable == one.version and one.risk in ("", releases[one.name].risk)
            for one in live
        )
        if all(stands) and all(outcome == "unchanged" for _manifest, outcome in done):
            return "unchanged"
        baseline.refuse_if_recorded(project)
    eligible = set(baseline.eligible_skills(project).values_list("name", flat=True))
    several = {manifest.name for manifest, _outcome in done if manifest is not latest[manifest.name]}
    for name, manifest in latest.items():
        if name not in eligible:
            notes.warn(
                manifest.source, "", _("Rollouts govern %s already, so the baseline leaves it out.") % name
            )
        elif name in several:
            message = _("Of the versions of %s, the baseline takes the one in this file.")
            notes.warn(manifest.source, "", message % name)
    if not (live := [one for one in live if one.name in eligible]):
        raise InvalidRequest(
            _("Rollouts govern all these skills already, so there is no baseline to record.")
        )
    baseline.record(actor=actor, live=live, reason=reason)
    return "recorded"
