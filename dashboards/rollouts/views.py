"""The rollout pages: all of a project's rollouts, and one skill's rollout with its controls.

Neither page reads ClickHouse, so that a rollback works while it is down. The guard's assessments are
fragments that the browser fetches afterwards.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.assignment.api import AssignmentQuery
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import EnvironmentOption, Text
from dashboards.rollouts.api import RolloutSerializer, roll_out_arguments
from skillops import clock
from skillops.core import environment_names
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import InvalidRequest, NotFound
from skillops.core.ids import trimmed
from skillops.guard import advancing, promotion, reports, rollback, watches
from skillops.quality.evals import release_checks
from skillops.registry import environments, history, skills
from skillops.registry.models import Skill, Version
from skillops.registry.release import INTERNAL_GROUP, Action, Release, Stage, Step
from skillops.rollouts import approval_gate, enforcement, explanations, forecasts, holds, lookups
from skillops.rollouts.approvals import change_requests
from skillops.rollouts.models import Event
from skillops.telemetry.scope import is_production

MAX_RECENT_ROLLBACKS = 10
HISTORY_PAGE_SIZE = 15
DEFAULT_PERCENT = 10


class RolloutPageQuery(EnvironmentOption):
    part = Text("A key of `FRAGMENTS`, to get that fragment instead of the whole page.")
    version = Text("The version to select in the form.")
    promote = Text("The environment that the form promotes that version from.")
    revision = Text("The skill's revision when the page was drawn.")
    user_id = Text("The end user whose version to look up.")


@page("rollouts")
def rollouts(ctx: PageContext) -> HttpResponse:
    """The list of rollouts. It makes the same number of queries however many skills there are."""
    project, environment = ctx.project, _environment(ctx)
    bound_skills = environments.bind(project.skills.all(), environment)
    releases = {skill: skill.release for skill in bound_skills}
    is_protected = environments.needs_approval(project.pk, environment)
    versions_by_skill: dict[int, list[Version]] = defaultdict(list)
    for version in Version.objects.filter(skill__project=project).defer("definition"):
        versions_by_skill[version.skill_id].append(version)
    events = Event.everywhere.filter(skill__project=project, environment=environment)  # changes to releases
    rollbacks = events.filter(action=Action.ROLL_BACK)
    last_steps = _last_steps(events.filter(action__in=[Action.ROLL_OUT, Action.SEPARATE]))
    restored_at = {  # when a rollback made an earlier version stable again
        (event.skill_id, event.release.stable): event.at
        for event in rollbacks
        if not event.releases[0].candidate  # `releases` is (before, after)
    }
    enforcements = enforcement.for_skills(project, releases)
    pending = list(change_requests.pending(project).filter(environment=environment))
    rollout_requests = {change.skill_id: change for change in pending if change.action == Action.ROLL_OUT}
    in_progress_rows, offline_rows, ready_rows = [], [], []
    for skill, release in releases.items():
        versions = versions_by_skill[skill.pk]
        risks = {version.label: version.risk for version in versions}
        skill_requests = [change for change in pending if change.skill_id == skill.pk]
        row: dict[str, Any] = {
            "skill": skill,
            "release": release,
            "enforcement": enforcements[skill.name],
            "switches": forecasts.switches(ctx.actor, skill, release, risks, skill_requests, is_protected),
        }
        label = release.candidate or release.stable
        if (skill.pk, label) in last_steps and not skill.follows_production:
            step, since = last_steps[skill.pk, label]
            # The guard does not watch a version again when a rollback restores it.
            was_restored = since < restored_at.get((skill.pk, label), since)
            if release.candidate or (_is_still_watched(since) and not was_restored):
                ms_in_stage = _elapsed_ms(since)
                in_progress_rows.append(row | {"version": label, "step": step, "ms_in_stage": ms_in_stage})
        if release.switched_off:
            offline_rows.append(row)
        if versions:
            newest_label = versions[-1].label
            if (skill.pk, newest_label) not in last_steps and newest_label not in {
                release.stable,
                *release.earlier,  # the former stable versions
            }:
                pending_request = rollout_requests.get(skill.pk)
                ready_rows.append(row | {"version": versions[-1], "pending_request": pending_request})
    return ctx.render(
        "rollouts/list.html",
        **_environment_context(ctx, environment),
        own_releases=[skill for skill in bound_skills if skill.governed_by != PRODUCTION],
        has_skills=bool(releases),
        in_progress_rows=sorted(in_progress_rows, key=lambda row: not row["release"].candidate),
        offline_rows=offline_rows,
        ready_rows=ready_rows,
        pending_requests=pending,
        rollbacks=rollbacks.select_related("skill", "entry").order_by("-id")[:MAX_RECENT_ROLLBACKS],
        guard_actor=rollback.ACTOR,
        has_baseline=bool(skills.catalogue(project).baseline_at),  # from the registry's project-wide row
    )


def _environment(ctx: PageContext) -> str:
    return environment_names.validate(ctx.query(EnvironmentOption)["environment"])


def _environment_context(ctx: PageContext, environment: str) -> dict[str, Any]:
    """For the switch between environments. Links leave production out, so `other_environment` is then ""."""
    names = dict.fromkeys([*environments.known(ctx.project), environment])
    return {
        "environment_links": [(name, "" if name == PRODUCTION else name) for name in names],
        "other_environment": "" if environment == PRODUCTION else environment,
        "counts_as_production": is_production(environment),
        "is_protected": environments.needs_approval(ctx.project.pk, environment),
    }


def _last_steps(events: Iterable[Event]) -> dict[tuple[int, str], tuple[Step, datetime]]:
    """For each skill id and version that was ever rolled out, the last step and its time."""
    steps = {}
    for event in events:
        before, after = event.releases
        is_inherited = event.action == Action.SEPARATE and after.candidate
        if is_inherited or (before.candidate, before.step, before.stable) != (
            after.candidate,
            after.step,
            after.stable,
        ):
            version = after.candidate or after.stable
            steps[event.skill_id, version] = after.step or Step(Stage.FULL), event.at
    return steps


def _is_still_watched(full_at: datetime | None) -> bool:
    """Whether the guard still watches a version that reached everyone at this time."""
    return full_at is not None and clock.now() < full_at + watches.WATCH_AFTER_FULL


def _elapsed_ms(start: datetime, end: datetime | None = None) -> float:
    return max(0, ((end or clock.now()) - start).total_seconds() * 1000)


@page("rollouts")
def rollout(ctx: PageContext, name: str) -> HttpResponse:
    skill = skills.named(ctx.project, name, _environment(ctx))
    if part := ctx.query(RolloutPageQuery)["part"]:
        if part not in FRAGMENTS:
            raise NotFound(_("There is no page at this address."))
        template, get_context = FRAGMENTS[part]
        return ctx.render(template, skill=skill, **get_context(ctx, skill))
    release, risks = skill.release, skills.declared_risks(skill)  # each version's risk, oldest first
    latest_rollout = next(reversed(history.rollouts(skill)), None)
    open_rollout = latest_rollout if latest_rollout and not latest_rollout.ended_at else None
    versions = [label for label in reversed(risks) if label != release.stable]
    requested_version = ctx.query(RolloutPageQuery)["version"]
    form_defaults = _form_defaults(release, versions, requested_version) if versions else None
    group_sizes = {group.name: len(group.members) for group in ctx.project.user_groups.all()}
    events, next_cursor = ctx.paged(lookups.history(skill), HISTORY_PAGE_SIZE)
    pending = [
        change
        for change in change_requests.pending(ctx.project)
        if (change.skill_id, change.environment) == (skill.pk, skill.environment)
        or (release.candidate and change.group in release.named_groups)
    ]
    skill_requests = [change for change in pending if change.skill_id == skill.pk]
    return ctx.render(
        "rollouts/skill.html",
        **_environment_context(ctx, skill.environment),
        **_other_releases_context(skill),
        skill=skill,
        release=release,
        latest_rollout=latest_rollout,
        stage_progress=latest_rollout and _stage_progress(latest_rollout, release),
        switches=forecasts.switches(
            ctx.actor, skill, release, risks, skill_requests, lookups.is_protected(skill)
        ),
        rollback_forecast=forecasts.rollback(release, risks, skill_requests),
        advance_forecast=forecasts.advance(skill, risks, skill_requests),
        is_held=holds.is_held(skill),
        has_guard=bool(latest_rollout or watches.watched(skill, clock.now())),
        is_plan_expired=approval_gate.has_expired(release),
        awaited=release.step and release.advances_by_itself and advancing.awaited(release.step),
        limits_by_version={version: release.limits_of(version) for version in versions},
        is_watched=bool(release.candidate or (open_rollout and _is_still_watched(open_rollout.full_at))),
        form_defaults=form_defaults,
        eval_status=form_defaults and release_checks.status(skills.version(skill, form_defaults["version"])),
        promoted_from=requested_version in versions and ctx.query(RolloutPageQuery)["promote"],
        is_version_preselected=requested_version in versions and requested_version != release.candidate,
        rolled_back_version=latest_rollout.version if latest_rollout and not open_rollout else "",
        unknown_version=requested_version if requested_version not in risks else "",
        stage_index=forecasts.stage_index(release),
        stages=Stage.choices,
        group_sizes={INTERNAL_GROUP: 0} | group_sizes,
        internal_group_size=group_sizes.get(release.internal_group, 0),
        enforcement=enforcement.for_skill(skill),
        pending_requests=pending,
        events=events,
        next_cursor=next_cursor,
    )


def _other_releases_context(skill: Skill) -> dict[str, Any]:
    """In production, the environments that have left it. Elsewhere, what there is to promote."""
    if not skill.other_environment:
        names = environments.with_own_release(skill=skill)
        return {
            "separate_production": [name for name in names if is_production(name)],
            "separate_others": [name for name in names if not is_production(name)],
        }
    production, promotable = skill.in_environment(PRODUCTION), promotion.promotable(skill)
    is_new = promotable and promotable.version != production.release.stable
    return {"production": production, "promotable": promotable if is_new else None}


def _form_defaults(release: Release, versions: list[str], requested_version: str) -> dict[str, Any]:
    """The rollout form's initial values, which propose the next step. `versions` is newest first."""
    version = requested_version if requested_version in versions else release.candidate or versions[0]
    plan: tuple[Step, ...] = ()
    if version != release.candidate:
        step = Step(Stage.INTERNAL, DEFAULT_PERCENT)
    elif release.step and release.advances_by_itself:
        step, plan = release.step, release.plan
    elif release.plan:
        step, plan = release.plan[0], release.plan[1:]
    elif release.stage == Stage.PERCENT:
        step = Step(release.stage, release.percent or DEFAULT_PERCENT)
    else:
        step = Step(Stage.values[forecasts.stage_index(release) + 1], DEFAULT_PERCENT)
    return {"version": version, "step": step, "plan": plan, "limits": release.limits_of(version)}


def _stage_progress(rollout: history.Rollout, release: Release) -> Iterator[dict[str, Any]]:
    """For each stage: its state, the time spent at each percentage, and the percentages still planned."""
    last_step = rollout.periods[-1].step
    for index, stage in enumerate(Stage):
        periods = [period for period in rollout.periods if period.step.stage == stage]
        planned_percents = [step.percent for step in release.plan if step.stage == stage]
        if stage == last_step.stage and not rollout.ended_at:
            state = "current"
        elif periods:
            state = "done"
        elif index < Stage.values.index(last_step.stage):
            state = "skipped"
        else:
            state = "planned" if planned_percents else "ahead"
        durations = [(period.step.percent, _elapsed_ms(period.start, period.end)) for period in periods]
        yield {"stage": stage, "state": state, "durations": durations, "planned_percents": planned_percents}


def _status_context(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    is_page_stale = ctx.query(RolloutPageQuery)["revision"] != str(skill.revision)
    return {"enforcement": enforcement.for_skill(skill), "is_page_stale": is_page_stale}


def _guard_context(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    latest_report = reports.report(skill)
    all_reports = [report for report in (latest_report, latest_report.previous) if report]
    return {"reports": all_reports, "watched_reports": [report for report in all_reports if report.watching]}


def _assignment_context(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    query = AssignmentQuery(data={"user_id": trimmed(ctx.query(RolloutPageQuery)["user_id"])})
    if not query.is_valid():
        return {"problem": query.errors["user_id"][0]}
    return {"assignment": explanations.explain(skill, query.validated_data["user_id"])}


def _forecast_context(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    form = RolloutSerializer(data=ctx.request.GET)
    try:
        if form.is_valid():
            return forecasts.roll_out(ctx.actor, skill, **roll_out_arguments(form.validated_data))
    except InvalidRequest as error:
        return {"problem": str(error)}
    if "limits" in form.errors:
        return {"problem": _("Give each limit as 1.1 to 1000, or leave it empty for no limit.")}
    if "min_minutes" in str(form.errors) or "min_users" in str(form.errors):
        return {"problem": _("Give each minimum as a whole number, and a time of up to 90 days.")}
    return {"problem": _("Give each percentage as 0 to 100, with at most two decimals.")}


# The fragments that htmx fetches as `?part=NAME`: each one's template, and the function for its context.
FRAGMENTS: dict[str, tuple[str, Callable[[PageContext, Skill], dict[str, Any]]]] = {
    "status": ("rollouts/status.html", _status_context),
    "guard": ("guard/report.html", _guard_context),
    "verdict": ("guard/assessment.html", _guard_context),  # the guard's assessment, as a badge
    "outlook": ("guard/outlook.html", lambda ctx, skill: {"outlook": reports.outlook(skill)}),
    "decision": ("rollouts/assignment.html", _assignment_context),  # one end user's assignment
    "forecast": ("rollouts/forecast.html", _forecast_context),
}
