"""Changes to releases, marked on charts over time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.translation import gettext as _

from dashboards.common import charts
from dashboards.common.charts import Figure
from skillops.accounts import addresses
from skillops.accounts.models import Project
from skillops.core import times
from skillops.registry.release import Action
from skillops.rollouts import summaries
from skillops.rollouts.models import Event
from skillops.telemetry.queries.timeline import Timeline

LINES = 6


@dataclass(frozen=True)
class Marker:
    x: str
    lines: list[str]
    path: str
    rolled_back: bool


def for_timeline(project: Project, timeline: Timeline) -> list[Marker]:
    """One for each bucket with a change, in one query."""
    scope = timeline.scope
    events = Event.objects.filter(
        skill__project=project,
        at__gte=times.to_datetime(scope.start_us),
        at__lt=times.to_datetime(scope.end_us),
    )
    if scope.skill:
        events = events.filter(skill__name=scope.skill)
    buckets = defaultdict(list)
    # A skill's own release may hold a long whitelist.
    for event in events.select_related("skill").only("at", "action", "before", "after", "skill__name"):
        buckets[timeline.starts[bisect_right(timeline.starts, times.to_us(event.at)) - 1]].append(event)
    return [_mark(project, start, found, named=not scope.skill) for start, found in sorted(buckets.items())]


def _mark(project: Project, start_us: int, events: list[Event], *, named: bool) -> Marker:
    def at(event: Event) -> str:
        return event.at.astimezone(project.zone).strftime("%m-%d %H:%M")

    lines, single = [], events
    if len(baseline := [one for one in events if one.action == Action.BASELINE]) > 1:
        single = [one for one in events if one.action != Action.BASELINE]
        lines.append(f"{at(baseline[0])} " + _("Skills recorded as live: %d") % len(baseline))
    for one in single[-LINES:]:
        subject = f"{one.skill.name}: " if named else ""
        lines.append(f"{at(one)} {subject}{summaries.event(one)}")
    if len(single) > LINES:
        lines.insert(-LINES, _("Earlier changes: %d") % (len(single) - LINES))
    names = {one.skill.name for one in events}
    route = ("rollout", *names) if len(names) == 1 else ("rollouts",)
    path = addresses.page_path(project, *route)
    rolled_back = any(one.action == Action.ROLL_BACK for one in events)
    return Marker(charts.wall_time(start_us, project.zone), lines, path, rolled_back)


def add_to_figure(figure: Figure, marks: Sequence[Marker]) -> Figure:
    """A faint line with a handle on top, whose `name` charts.js follows."""
    lines, handles = [], []
    for mark in marks:
        colour = charts.BAD if mark.rolled_back else "#5b6474"
        upright = {"type": "line", "x0": mark.x, "x1": mark.x, "yref": "paper", "y0": 0, "y1": 1}
        lines.append(upright | {"opacity": 0.45, "line": {"color": colour, "width": 1, "dash": "dot"}})
        handles.append(
            {
                **{"x": mark.x, "yref": "paper", "y": 1, "showarrow": False, "borderpad": 4},
                "text": "▼",
                "font": {"size": 10, "color": colour},
                "hovertext": "<br>".join(map(charts.escape_label, mark.lines)),
                "hoverlabel": figure["layout"]["hoverlabel"],
                "name": mark.path,
            }
        )
    return figure | {"layout": figure["layout"] | {"shapes": lines, "annotations": handles}}
