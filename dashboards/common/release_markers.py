"""Markers on time charts that show when a skill's release, or the definition that models see, changed.

An `Event` here is one change of a release.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter

from django.utils.translation import gettext as _

from dashboards.common import charts
from dashboards.common.charts import Figure
from skillops.accounts import addresses
from skillops.accounts.models import Project
from skillops.core import times
from skillops.registry import observed
from skillops.registry.observed import ObservedDefinition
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
    is_release: bool = True  # False if only an observed definition changed


def for_timeline(project: Project, timeline: Timeline) -> list[Marker]:
    """One marker for each of the timeline's buckets in which a release or an observed definition changed."""
    scope = timeline.scope
    events = Event.objects.filter(
        skill__project=project,
        at__gte=times.to_datetime(scope.start_us),
        at__lt=times.to_datetime(scope.end_us),
    )
    if scope.skill:
        events = events.filter(skill__name=scope.skill)

    def bucket_of(moment: datetime) -> int:
        return timeline.starts[bisect_right(timeline.starts, times.to_us(moment)) - 1]

    by_bucket: dict[int, tuple[list[Event], list[ObservedDefinition]]] = defaultdict(lambda: ([], []))
    # `only` avoids loading each skill's release, which may hold a long whitelist.
    for event in events.select_related("skill").only("at", "action", "before", "after", "skill__name"):
        by_bucket[bucket_of(event.at)][0].append(event)
    for definition in observed.changes(scope):
        by_bucket[bucket_of(definition.first_seen)][1].append(definition)
    return [
        _marker(project, start, *by_bucket[start], show_skill=not scope.skill) for start in sorted(by_bucket)
    ]


def _marker(
    project: Project, start_us: int, events: list[Event], shown: list[ObservedDefinition], *, show_skill: bool
) -> Marker:
    def local_time(moment: datetime) -> str:
        return moment.astimezone(project.zone).strftime("%m-%d %H:%M")

    lines, listed_events = [], events
    if len(baseline_events := [event for event in events if event.action == Action.BASELINE]) > 1:
        listed_events = [event for event in events if event.action != Action.BASELINE]
        lines.append(
            f"{local_time(baseline_events[0].at)} " + _("Skills recorded as live: %d") % len(baseline_events)
        )
    changes = [
        (event.at, event.skill.name, summaries.event(event)) for event in listed_events[-MAX_TOOLTIP_LINES:]
    ]
    changes += [(each.first_seen, each.skill, _describe(each)) for each in shown]
    for at, name, text in sorted(changes, key=itemgetter(0))[-MAX_TOOLTIP_LINES:]:
        lines.append(f"{local_time(at)} {name}: {text}" if show_skill else f"{local_time(at)} {text}")
    if (omitted_count := len(listed_events) + len(shown) - MAX_TOOLTIP_LINES) > 0:
        lines.insert(-MAX_TOOLTIP_LINES, _("Earlier changes: %d") % omitted_count)
    if events:
        skill_names = {event.skill.name for event in events}
        route = ("rollout", *skill_names) if len(skill_names) == 1 else ("rollouts",)
        path = addresses.page_path(project, *route)
    else:
        path = addresses.page_path(project, "definition", max(changes)[1]) + "#observed"
    rolled_back = any(event.action == Action.ROLL_BACK for event in events)
    return Marker(charts.wall_time(start_us, project.zone), lines, path, rolled_back, is_release=bool(events))


def _describe(definition: ObservedDefinition) -> str:
    if definition.is_return:
        return _("Models were shown an earlier definition again")
    if definition.changes_description:
        return _("Models were shown a new description")
    return _("Models were shown new parameters")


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
                "text": "▼" if marker.is_release else "◆",
                "font": {"size": 10, "color": colour},
                "hovertext": "<br>".join(map(charts.escape_label, marker.lines)),
                "hoverlabel": figure["layout"]["hoverlabel"],
                "name": marker.path,
            }
        )
    return figure | {"layout": figure["layout"] | {"shapes": lines, "annotations": handles}}
