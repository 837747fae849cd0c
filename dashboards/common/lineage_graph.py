"""Chooses the edges of a lineage graph that fit, and turns them into the shapes in lineage/graph.html."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from django.utils.translation import gettext as _
from django.utils.translation import pgettext_lazy
from rich.cells import cell_len, set_cell_size

from dashboards.common import graph_layout
from dashboards.common.parameters import Choice
from skillops.core import formatting
from skillops.telemetry.queries import lineage
from skillops.telemetry.queries.lineage import Edge, Graph

KIND_LABELS = {
    "calls": pgettext_lazy("kind of edge", "calls"),
    "then": pgettext_lazy("kind of edge", "then"),  # the target was called next
    "fallback": pgettext_lazy("kind of edge", "falls back to"),
}
# The most (skills, edges) that are drawn: by default, and after a click on "Draw more".
DEFAULT_LIMITS, EXTENDED_LIMITS = (30, 40), (200, 220)
# A cross link is a `then` edge between two skills already drawn. Cross links tangle and slow a layout.
MAX_CROSS_LINKS = 25
MAX_CANDIDATES_PER_KIND = 2000  # how many edges of each kind `select_edges` considers
MAX_LABEL_CELLS = 22
CELL_WIDTH = 7.3  # pixels per character of the labels' monospaced font; a Chinese character takes two cells


@dataclass
class Box:
    skill: str
    label: str
    figures: str  # the second line: calls and success rate
    health: str  # a CSS class, from `lineage.health`
    link: str
    radius: int  # of the box's dot, which grows with the skill's calls
    selected: bool
    faded: bool
    x: int = 0
    y: int = 0
    height: int = 40

    @property
    def text_x(self) -> int:
        return 2 * self.radius + 13

    @property
    def dot_x(self) -> int:
        return self.radius + 7

    @property
    def width(self) -> int:
        return round(self.text_x + max(cell_len(self.label) * CELL_WIDTH, len(self.figures) * 6.2) + 7)


@dataclass
class Arrow:
    edge: Edge
    title: str
    link: str
    path: str
    thickness: str
    selected: bool
    faded: bool


@dataclass
class Drawing:
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


class EdgeKind(Choice):
    def __init__(self) -> None:
        super().__init__(lineage.KINDS)

    def parse(self, text: str) -> str:
        lineage.validate_kind(text, self.parameter)
        return text


def switches(graph: Graph, hidden_kinds: Collection[str]) -> list[dict[str, object]]:
    """The toggle button of each kind of edge, with the value of `hide` after a click on it."""
    return [
        {
            "kind": kind,
            "label": label,
            "is_on": kind not in hidden_kinds,
            "hide": sorted({*hidden_kinds} ^ {kind}),
            "edge_count": sum(edge.kind == kind for edge in graph.edges),
        }
        for kind, label in KIND_LABELS.items()
    ]


def select_edges(edges: Sequence[Edge], limits: tuple[int, int]) -> list[Edge]:
    """The busiest edges that fit. The kinds are picked in rotation, or `then` would crowd out the rest."""
    max_skills, max_edges = limits
    # Edges whose failures `reached` the caller get an extra queue: they matter even with few calls.
    queues = [sorted((edge for edge in edges if edge.reached), key=lambda edge: -edge.reached)]
    queues += [
        [edge for edge in edges if edge.kind == kind][:MAX_CANDIDATES_PER_KIND] for kind in KIND_LABELS
    ]
    selected_edges: dict[Edge, None] = {}
    skills: set[str] = set()
    cross_links = 0
    for edge in filter(None, chain.from_iterable(zip_longest(*queues))):
        new_skills = {edge.source, edge.target} - skills
        is_cross_link = edge.kind == "then" and not new_skills and edge.source != edge.target
        if len(skills | new_skills) > max_skills or (is_cross_link and cross_links == MAX_CROSS_LINKS):
            continue
        cross_links += is_cross_link
        skills |= new_skills
        selected_edges[edge] = None
        if len(selected_edges) == max_edges:
            break
    return list(selected_edges)


def skills_of(edges: Sequence[Edge]) -> set[str]:
    return {edge.source for edge in edges} | {edge.target for edge in edges}


def draw(
    graph: Graph,
    skills: Collection[str],
    edges: Sequence[Edge],
    *,
    skill_link: Callable[[str], str],
    edge_link: Callable[[Edge], str],
    selected: str | Edge | None = None,
    highlighted: Collection[Edge] | None = None,
) -> Drawing | None:
    """Lay out the skills and edges. If `highlighted` is given, everything outside those edges is faded."""
    names = [name for name in graph.nodes if name in skills]
    if not names:
        return None
    unfaded_skills = None if highlighted is None else {selected, *skills_of(list(highlighted))}
    max_skill_calls = max(graph.nodes[names[0]].calls, 4)  # the nodes come busiest first
    boxes = []
    for name in names:
        stats = graph.nodes[name]
        rate = formatting.percent(stats.success_rate_excluding_business)
        figures, health = f"{formatting.compact(stats.calls)} · {rate}", lineage.health(stats)
        radius = round(4 + 12 * math.sqrt(stats.calls / max_skill_calls))
        faded = unfaded_skills is not None and name not in unfaded_skills
        box = Box(name, shorten(name), figures, health, skill_link(name), radius, name == selected, faded)
        boxes.append(box)
    index_of = {name: index for index, name in enumerate(names)}
    layout = graph_layout.arrange(
        tuple((box.width, box.height) for box in boxes),
        tuple((index_of[e.source], index_of[e.target]) for e in edges),
    )
    for box, (x, y) in zip(boxes, layout.centres, strict=True):
        box.x, box.y = round(x - box.width / 2), round(y - box.height / 2)
    max_edge_calls = max([4, *(edge.calls for edge in edges)])
    arrows = [
        Arrow(
            edge,
            _title(edge),
            edge_link(edge),
            _path(route),
            f"{1 + 2.5 * math.sqrt(edge.calls / max_edge_calls):.1f}",
            edge == selected,
            highlighted is not None and edge not in highlighted,
        )
        for edge, route in zip(edges, layout.routes, strict=True)
    ]
    return Drawing(round(layout.width), round(layout.height), boxes, arrows)


def shorten(name: str) -> str:
    """Cut the middle out of a long name, since the tools of one MCP server differ only at the end."""
    if cell_len(name) <= MAX_LABEL_CELLS:
        return name
    start, end = set_cell_size(name, 8), set_cell_size(name[::-1], MAX_LABEL_CELLS - 9)[::-1]
    return f"{start.rstrip()}…{end.lstrip()}"


def _title(edge: Edge) -> str:
    counts = {"calls": formatting.count(edge.calls), "failed": formatting.count(edge.failed)}
    figures = _("Calls: %(calls)s, failed: %(failed)s") % counts
    return f"{edge.source} {KIND_LABELS[edge.kind]} {edge.target}. {figures}"


def _path(route: Sequence[graph_layout.Point]) -> str:
    """An SVG path to the arrowhead's base, ending in a tiny step towards the tip to orient the arrowhead."""
    *curve, tip = route
    start, *rest = (f"{x},{y}" for x, y in curve)
    x, y = curve[-1]
    return f"M{start}C{' '.join(rest)}l{(tip[0] - x) / 10:.2f},{(tip[1] - y) / 10:.2f}"
