"""One skill's rollout and its controls. Whatever needs ClickHouse is a part that is fetched afterwards."""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.assignment.api import DecisionQuery
from dashboards.common.pages import PageContext, page
from dashboards.groups import views
from dashboards.rollouts import controls, stages
from dashboards.rollouts.api import RolloutSerializer
from skillops import clock
from skillops.core.errors import InvalidRequest, NotFound
from skillops.core.ids import trimmed
from skillops.guard import reports, watches
from skillops.quality.evals import release_checks
from skillops.registry import history, skills
from skillops.registry.models import Skill
from skillops.registry.release import INTERNAL_GROUP, Stage
from skillops.rollouts import enforcement, explanations
from skillops.rollouts.approvals import change_requests
from skillops.rollouts.models import Change

EVENTS = 15


@page("rollouts")
def rollout(ctx: PageContext, name: str) -> HttpResponse:
    skill, query = skills.named(ctx.project, name), ctx.request.GET
    if part := query.get("part"):
        if part not in PARTS:
            raise NotFound(_("There is no page at this address."))
        return ctx.render(
            {
                "guard": "guard/report.html",
                "verdict": "guard/assessment.html",
                "outlook": "guard/outlook.html",
                "decision": "rollouts/assignment.html",
            }.get(part, f"rollouts/{part}.html"),
            skill=skill,
            **PARTS[part](ctx, skill),
        )
    release, risks = skill.release, skills.declared_risks(skill)
    latest = next(reversed(history.rollouts(skill)), None)
    versions = [label for label in reversed(risks) if label != release.stable]
    wanted = query.get("version", "")
    sizes = {INTERNAL_GROUP: 0} | {one.name: len(one.members) for one in ctx.project.user_groups.all()}
    events, next_cursor = ctx.paged(skill.events.select_related("entry").order_by("-id"), EVENTS)
    draft = controls.draft(release, versions, wanted) if versions else None
    waiting = list(change_requests.in_project(ctx.project).filter(state=Change.State.PENDING))
    own = [change for change in waiting if change.skill_id == skill.pk]
    return ctx.render(
        "rollouts/skill.html",
        skill=skill,
        release=release,
        rollout=latest,
        legs=latest and stages.legs(latest, release),
        switches=controls.switches(ctx.actor, skill, release, risks, own),
        rollback=controls.rollback(release, risks, own),
        advance=controls.advance(release, risks, own),
        versions=controls.limits_by_version(release, versions),
        draft_limits=draft and release.limits_of(draft["version"]),
        watched=bool(release.candidate) or _in_day_of_watch(latest),
        draft=draft,
        evidence=draft and release_checks.status(skills.version(skill, draft["version"])),
        preselected=wanted in versions and wanted != release.candidate,
        withdrawn=latest.version if latest and latest.ended_at else "",
        unknown_version=wanted if wanted not in risks else "",
        reached=controls.reached(release),
        stages=Stage.choices,
        ids=views.excerpt(release.whitelist),
        groups=sizes,
        internal_size=sizes.get(release.internal_group, 0),
        enforcement=enforcement.for_skill(skill),
        waiting=[
            change
            for change in waiting
            if change.skill_id == skill.pk or (release.candidate and change.group in release.named_groups)
        ],
        events=events,
        next_cursor=next_cursor,
    )


def _in_day_of_watch(latest: history.Rollout | None) -> bool:
    full_at = latest.full_at if latest and not latest.ended_at else None
    return full_at is not None and clock.now() < full_at + watches.WATCH_AFTER_FULL


def _status(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    stale = ctx.request.GET.get("revision") != str(skill.revision)
    return {"enforcement": enforcement.for_skill(skill), "stale": stale}


def _report(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    report = reports.report(skill)
    both = [one for one in (report, report.previous) if one]
    return {"watched": next((one for one in both if one.watching), None), "reports": both}


def _outlook(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    return {"outlook": reports.outlook(skill)}


def _decision(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    asked = DecisionQuery(data={"user_id": trimmed(ctx.request.GET.get("user_id", ""))})
    if not asked.is_valid():
        return {"problem": asked.errors["user_id"][0]}
    return {"decision": explanations.explain(skill, **asked.validated_data)}


def _forecast(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    body = RolloutSerializer(data=ctx.request.GET)
    try:
        if not body.is_valid():
            if "limits" in body.errors:
                return {"problem": _("Give each limit as 1.1 to 1000, or leave it empty for no limit.")}
            return {"problem": _("Give each percentage as 0 to 100, with at most two decimals.")}
        return controls.forecast(ctx.actor, skill, body.validated_data)
    except InvalidRequest as error:
        return {"problem": str(error)}


PARTS: dict[str, Callable[[PageContext, Skill], dict[str, Any]]] = {
    "status": _status,
    "guard": _report,
    "verdict": _report,
    "outlook": _outlook,
    "decision": _decision,
    "forecast": _forecast,
}
