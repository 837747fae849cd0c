"""Registering the definitions in some files: all of them, or none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts import projects
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import InvalidRequest
from skillops.evals import runs
from skillops.registry import (
    authors,
    baseline,
    drift,
    exporting,
    formats,
    gathering,
    ratings,
    registering,
    risk,
    skills,
)
from skillops.registry.formats import mcp
from skillops.registry.gathering import File
from skillops.registry.manifest import Manifest
from skillops.registry.models import Skill, Version
from skillops.registry.problems import Notes, Problem
from skillops.registry.risk import Risk
from skillops.rollouts.release import Release

BaselineOutcome = Literal["recorded", "unchanged"]


@dataclass(frozen=True)
class Pushed:
    name: str
    version: str
    file: str
    outcome: registering.Outcome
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
class Push:
    results: list[Pushed]
    warnings: list[Problem]
    dry_run: bool
    baseline: BaselineOutcome | None
    has_second_approver: bool


def push(
    *,
    actor: Actor,
    files: Sequence[File],
    dry_run: bool = False,
    author: str = "",
    reason: str = "",
    as_baseline: bool = False,
    rate: Sequence[str] = (),
) -> Push:
    """Raises `Invalid` with every error. A dry run does the same work, and then undoes it."""
    actor.require(Right.ADMINISTER if as_baseline else Right.EDIT)
    if rate and not as_baseline:
        raise InvalidRequest(
            _("Only a baseline rates in bulk. Otherwise, give `risk` in each definition."), field="rate"
        )
    notes = Notes()
    found = gathering.gather(files, notes)
    rules = [] if notes.errors else ratings.read(rate, found, notes)
    if author and not authors.member_named(actor.project, author):
        message = _("No member has the name or e-mail address %s, so this keeps nobody from approving.")
        notes.warn("", "author", message % author)
    author = authors.recorded(actor.project, author)
    running = drift.already_running(actor.project, found)
    with transaction.atomic():
        projects.lock(actor.project)
        known = {skill.name: skill for skill in actor.project.skills.all()}
        done: list[tuple[Manifest, registering.Outcome]] = []
        added = []
        for name, versions in found.items():
            for manifest in versions:
                with notes.at(manifest.source):
                    manifest = recognised(known[name], manifest) if name in known else manifest
                    registered = registering.register(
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
                        _warn_if_hints_outgrow_rating(registered.version, notes)
        notes.refuse_if_any()
        outcome = _baseline(actor, done, rules, reason, notes) if as_baseline else None
        runs.after_registering(actor.project, added, by=actor.user)
        releases = {skill.name: skill.release for skill in actor.project.skills.all()}
        transaction.set_rollback(dry_run)
    results = [_result(manifest, how, releases[manifest.name]) for manifest, how in done]
    return Push(
        results, notes.warnings, dry_run, outcome, baseline.has_second_approver(actor.project, actor.user)
    )


def _result(manifest: Manifest, outcome: registering.Outcome, release: Release) -> Pushed:
    suggestion = mcp.suggested_risk(manifest.behaviour) if release.risk == "unrated" else None
    level, why = suggestion or (None, None)
    return Pushed(manifest.name, manifest.version, manifest.source, outcome, release, level, why)


def _warn_if_hints_outgrow_rating(version: Version, notes: Notes) -> None:
    """A version that states no risk keeps the skill's rating, even if the tool has begun to write."""
    release, suggested = version.skill.release, mcp.suggested_risk(version.behaviour)
    if not suggested or version.risk != Risk.UNRATED or risk.needs_approval(release.risk):
        return
    previous = version.skill.versions.filter(id__lt=version.pk).last()
    earlier = mcp.suggested_risk(previous.behaviour) if previous else None
    if risk.rank(suggested[0]) > risk.rank(risk.highest([release.risk, (earlier or (Risk.LOW,))[0]])):
        message = _("%(skill)s keeps its rating, but check that it still holds. %(why)s")
        notes.warn(version.source, "annotations", message % {"skill": version.skill, "why": suggested[1]})


def recognised(skill: Skill, manifest: Manifest) -> Manifest:
    """A tool list that says the same as a live version, as far as a tool list can, is that version."""
    if manifest.declared_version or not formats.is_list(manifest.source):
        return manifest
    release, digest = skill.release, manifest.behaviour.digest
    labels = [label for label in (release.stable, release.candidate) if label]
    for label in [] if manifest.version in labels else labels:
        live = exporting.manifest_of(skill, skills.version(skill, label))
        if any(one.behaviour.digest == digest for one in formats.as_listed(live)):
            return replace(manifest, behaviour=live.behaviour, declared_version=label)
    return manifest


def _baseline(
    actor: Actor,
    done: list[tuple[Manifest, registering.Outcome]],
    rules: ratings.Rules,
    reason: str,
    notes: Notes,
) -> BaselineOutcome:
    project = actor.project
    latest = {manifest.name: manifest for manifest, _outcome in done}
    live = [baseline.Live(name, one.version, ratings.level(one, rules)) for name, one in latest.items()]
    if skills.catalogue(project).baseline_at:
        releases = {skill.name: skill.release for skill in project.skills.all()}
        stands = (
            releases[one.name].stable == one.version and one.risk in ("", releases[one.name].risk)
            for one in live
        )
        if all(stands) and all(outcome == "unchanged" for _manifest, outcome in done):
            return "unchanged"
        baseline.refuse_second(project)
    eligible = set(baseline.eligible(project).values_list("name", flat=True))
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
