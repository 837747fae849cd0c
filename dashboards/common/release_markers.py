"""Markers on time charts that show when a skill's release changed. An `Event` here is one such change."""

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

MAX_TOOLTIP_LINES = 6


@dataclass(frozen=True)
class Marker:
    x: str  # the start of its bucket, in the project's time zone
    lines: list[str]  # the lines of its tooltip
    path: str  # the page that it links to
    rolled_back: bool


def for_timeline(project: Project, timeline: Timeline) -> list[Marker]:
    """One marker for each of the timeline's buckets in which a release changed."""
    scope = timeline.scope
    events = Event.objects.filter(
        skill__project=project,
        at__gte=times.to_datetime(scope.start_us),
        at__lt=times.to_datetime(scope.end_us),
    )
    if scope.skill:
        events = events.filter(skill__name=scope.skill)
    events_by_bucket = defaultdict(list)
    # `only` avoids loading each skill's release, which may hold a long whitelist.
    for event in events.select_related("skill").only("at", "action", "before", "after", "skill__name"):
        bucket_start = timeline.starts[bisect_right(timeline.starts, times.to_us(event.at)) - 1]
        events_by_bucket[bucket_start].append(event)
    return [
        _marker(project, start, bucket_events, show_skill=not scope.skill)
        for start, bucket_events in sorted(events_by_bucket.items())
    ]


def _marker(project: Project, start_us: int, events: list[Event], *, show_skill: bool) -> Marker:
    def local_time(event: Event) -> str:
        return event.at.astimezone(project.zone).strftime("%m-%d %H:%M")

    lines, listed_events = [], events
    if len(baseline_events := [event for event in events if event.action == Action.BASELINE]) > 1:
        listed_events = [event for event in events if event.action != Action.BASELINE]
        lines.append(
            f"{local_time(baseline_events[0])} " + _("Skills recorded as live: %d") % len(baseline_events)
        )
    for event in listed_events[-MAX_TOOLTIP_LINES:]:
        subject = f"{event.skill.name}: " if show_skill else ""
        lines.append(f"{local_time(event)} {subject}{summaries.event(event)}")
    if (omitted_count := len(listed_events) - MAX_TOOLTIP_LINES) > 0:
        lines.insert(-MAX_TOOLTIP_LINES, _("Earlier changes: %d") % omitted_count)
    skill_names = {event.skill.name for event in events}
    route = ("rollout", *skill_names) if len(skill_names) == 1 else ("rollouts",)
    path = addresses.page_path(project, *route)
    rolled_back = any(event.action == Action.ROLL_BACK for event in events)
    return Marker(charts.wall_time(start_us, project.zone), lines, path, rolled_back)


def add_to_figure(figure: Figure, markers: Sequence[Marker]) -> Figure:
    """Draw each marker as a dotted line with a handle on top. A click on a handle opens its `name`."""
    lines, handles = [], []
    for marker in markers:
        colour = charts.BAD if marker.rolled_back else "#5b6474"
        vertical = {"type": "line", "x0": marker.x, "x1": marker.x, "yref": "paper", "y0": 0, "y1": 1}
        lines.append(vertical | {"opacity": 0.45, "line": {"color": colour, "width": 1, "dash": "dot"}})
        handles.append(
            {
                **{"x": marker.x, "yref": "paper", "y": 1, "showarrow": False, "borderpad": 4},
                "text": "▼",
                "font": {"size": 10, "color": colour},
                "hovertext": "<br>".join(map(charts.escape_label, marker.lines)),
                "hoverlabel": figure["layout"]["hoverlabel"],
                "name": marker.path,
            }
        )
    return figure | {"layout": figure["layout"] | {"shapes": lines, "annotations": handles}}
