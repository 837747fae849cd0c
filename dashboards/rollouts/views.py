"""Every rollout of a project, from a fixed number of queries. Verdicts are fetched row by row."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from dashboards.rollouts import controls, stages
from skillops import clock
from skillops.guard import rollback, watches
from skillops.registry import skills
from skillops.registry.models import Version
from skillops.registry.release import Action, Stage, Step
from skillops.rollouts import enforcement
from skillops.rollouts.approvals import change_requests
from skillops.rollouts.models import Change, Event

ROLLBACKS = 10


@page("rollouts")
def rollouts(ctx: PageContext) -> HttpResponse:
    project = ctx.project
    every = {skill: skill.release for skill in project.skills.all()}
    versions: dict[int, list[Version]] = defaultdict(list)
    for version in Version.objects.filter(skill__project=project).defer("definition"):
        versions[version.skill_id].append(version)
    events = Event.objects.filter(skill__project=project)
    moved = _last_moves(list(events.filter(action=Action.ROLL_OUT)))
    restored = {
        (event.skill_id, event.release.stable): event.at
        for event in events.filter(action=Action.ROLL_BACK)
        if not event.releases[0].candidate
    }
    enforced = enforcement.for_skills(project, every)
    waiting = list(change_requests.in_project(project).filter(state=Change.State.PENDING))
    asked = {change.skill_id: change for change in waiting if change.action == Action.ROLL_OUT}
    running, off, ready = [], [], []
    for skill, release in every.items():
        own = versions[skill.pk]
        risks = {version.label: version.risk for version in own}
        pending = [change for change in waiting if change.skill_id == skill.pk]
        row: dict[str, Any] = {
            "skill": skill,
            "release": release,
            "enforcement": enforced[skill.name],
            "switches": controls.switches(ctx.actor, skill, release, risks, pending),
        }
        label = release.candidate or release.stable
        step, since = moved.get((skill.pk, label), (None, None))
        # A version that a rollback restored is not watched a second time.
        is_new = since and since >= restored.get((skill.pk, label), since)
        if since and (release.candidate or (is_new and clock.now() - since < watches.WATCH_AFTER_FULL)):
            running.append(row | {"version": label, "step": step, "ms": stages.elapsed_ms(since)})
        if release.switched_off:
            off.append(row)
        if (
            own
            and (skill.pk, own[-1].label) not in moved
            and own[-1].label not in {release.stable, *release.earlier}
        ):
            ready.append(row | {"version": own[-1], "change": asked.get(skill.pk)})
    rolled_back = events.filter(action=Action.ROLL_BACK).select_related("skill", "entry").order_by("-id")
    return ctx.render(
        "rollouts/list.html",
        registered=bool(every),
        running=sorted(running, key=lambda row: not row["release"].candidate),
        off=off,
        ready=ready,
        waiting=waiting,
        rollbacks=rolled_back[:ROLLBACKS],
        guard=rollback.ACTOR,
        before_baseline=not skills.catalogue(project).baseline_at,
    )


def _last_moves(events: list[Event]) -> dict[tuple[int, str], tuple[Step, datetime]]:
    """For each skill and version that was ever rolled out: its last step, and when it took it."""
    found = {}
    for event in events:
        before, after = event.releases
        if (before.candidate, before.step, before.stable) != (after.candidate, after.step, after.stable):
            found[event.skill_id, after.candidate or after.stable] = (
                after.step or Step(Stage.FULL),
                event.at,
            )
    return found
