"""A lineage graph as shapes: which edges fit, and where everything goes. Rendered by lineage/graph.html."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from django.http import QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import pgettext_lazy
from rich.cells import cell_len, set_cell_size

from dashboards.common import graph_layout
from skillops.core import formatting
from skillops.telemetry.queries import lineage
from skillops.telemetry.queries.lineage import Edge, Graph

KINDS = {
    "calls": pgettext_lazy("kind of edge", "calls"),
    "then": pgettext_lazy("kind of edge", "then"),
    "fallback": pgettext_lazy("kind of edge", "falls back to"),
}
# The most skills and edges drawn.
USUAL, MORE = (30, 40), (200, 220)
# `then` edges between skills that are already drawn are what tangles a layout, and slows it.
MOST_CROSS_LINKS = 25
CANDIDATES = 2000  # of each kind
LABEL_CELLS = 22
CELL_WIDTH = 7.3  # of the labels' monospaced font; a Chinese character takes two


@dataclass
class Box:
    skill: str
    label: str
    figures: str
    health: str
    link: str
    radius: int
    selected: bool
    faded: bool
    x: int = 0
    y: int = 0

    @property
    def height(self) -> int:
        return 40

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


def hidden_kinds(query: QueryDict) -> Collection[str]:
    return lineage.validate_kinds(query.getlist("hide"), "hide")


def switches(graph: Graph, hidden: Collection[str]) -> list[dict[str, object]]:
    """For each kind, what `hide` becomes when it is switched."""
    kinds = [edge.kind for edge in graph.edges]
    return [
        {
            "kind": kind,
            "label": label,
            "on": kind not in hidden,
            "hide": sorted({*hidden} ^ {kind}),
            "edges": kinds.count(kind),
        }
        for kind, label in KINDS.items()
    ]


def strongest(edges: Sequence[Edge], limits: tuple[int, int]) -> list[Edge]:
    """The busiest edges that fit. Kinds take turns, or `then` would crowd out the other two."""
    most_skills, most_edges = limits
    # Edges that carry failures have a turn of their own, since a quiet one may be the one to see.
    queues = [sorted((edge for edge in edges if edge.reached), key=lambda edge: -edge.reached)]
    queues += [[edge for edge in edges if edge.kind == kind][:CANDIDATES] for kind in KINDS]
    kept: dict[Edge, None] = {}
    skills: set[str] = set()
    cross_links = 0
    for edge in filter(None, chain.from_iterable(zip_longest(*queues))):
        new = {edge.source, edge.target} - skills
        crossing = edge.kind == "then" and not new and edge.source != edge.target
        if len(skills) + len(new) > most_skills or (crossing and cross_links == MOST_CROSS_LINKS):
            continue
        cross_links += crossing
        skills |= new
        kept[edge] = None
        if len(kept) == most_edges:
            break
    return list(kept)


def ends(edges: Sequence[Edge]) -> set[str]:
    return {edge.source for edge in edges} | {edge.target for edge in edges}


def draw(
    graph: Graph,
    skills: Collection[str],
    edges: Sequence[Edge],
    *,
    skill_link: Callable[[str], str],
    edge_link: Callable[[Edge], str],
    selected: str | Edge | None = None,
    lit: Collection[Edge] | None = None,
) -> Drawing | None:
    """With `lit`, all else fades."""
    names = [name for name in graph.nodes if name in skills]
    if not names:
        return None
    near = None if lit is None else {selected, *ends(list(lit))}
    most_calls = max(graph.nodes[names[0]].calls, 4)
    boxes = []
    for name in names:
        stats = graph.nodes[name]
        figures = (
            f"{formatting.compact(stats.calls)} · {formatting.percent(stats.success_rate_excluding_business)}"
        )
        radius = round(4 + 12 * math.sqrt(stats.calls / most_calls))
        faded = near is not None and name not in near
        boxes.append(
            Box(
                name,
                label(name),
                figures,
                lineage.health(stats),
                skill_link(name),
                radius,
                name == selected,
                faded,
            )
        )
    place = {name: index for index, name in enumerate(names)}
    layout = graph_layout.arrange(
        tuple((box.width, box.height) for box in boxes),
        tuple((place[e.source], place[e.target]) for e in edges),
    )
    for box, (x, y) in zip(boxes, layout.centres, strict=True):
        box.x, box.y = round(x - box.width / 2), round(y - box.height / 2)
    busiest = max([4, *(edge.calls for edge in edges)])
    arrows = [
        Arrow(
            edge,
            _title(edge),
            edge_link(edge),
            _path(route),
            f"{1 + 2.5 * math.sqrt(edge.calls / busiest):.1f}",
            edge == selected,
            lit is not None and edge not in lit,
        )
        for edge, route in zip(edges, layout.routes, strict=True)
    ]
    return Drawing(round(layout.width), round(layout.height), boxes, arrows)


def label(name: str) -> str:
    """Long names lose their middle: those of one server share a start, and differ at the end."""
    if cell_len(name) <= LABEL_CELLS:
        return name
    start, end = set_cell_size(name, 8), set_cell_size(name[::-1], LABEL_CELLS - 9)[::-1]
    return f"{start.rstrip()}…{end.lstrip()}"


def _title(edge: Edge) -> str:
    figures = _("Calls: %(calls)s, failed: %(failed)s") % {
        "calls": formatting.count(edge.calls),
        "failed": formatting.count(edge.failed),
    }
    return f"{edge.source} {KINDS[edge.kind]} {edge.target}. {figures}"


def _path(route: Sequence[graph_layout.Point]) -> str:
    """Up to the arrowhead's base, then a short step towards its tip, which turns the marker that way."""
    *curve, tip = route
    start, *rest = (f"{x},{y}" for x, y in curve)
    x, y = curve[-1]
    return f"M{start}C{' '.join(rest)}l{(tip[0] - x) / 10:.2f},{(tip[1] - y) / 10:.2f}"
