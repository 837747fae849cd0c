"""Lays out a graph with Graphviz's `dot`. Only indexes and sizes are passed to it, never a user's text."""

import json
import threading
from dataclasses import dataclass
from functools import lru_cache

POINTS_PER_INCH = 72
MARGIN = 16
TARGET_SIZE = (1000, 600)
MAX_LINKS_TO_TRY_TOP_DOWN = 80  # for larger graphs, a second layout takes too long
# Graphviz keeps its state in globals, so it is not thread-safe.
_lock = threading.Lock()

Point = tuple[float, float]


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    centres: list[Point]
    # For each link: a cubic Bézier's control points, and last the tip of its arrow.
    routes: list[list[Point]]


@lru_cache(maxsize=32)
def arrange(sizes: tuple[tuple[int, int], ...], links: tuple[tuple[int, int], ...]) -> Layout:
    """Place boxes of these sizes, linked by index: left to right, or top down if that fits better."""
    directions = ("LR", "TB") if len(links) <= MAX_LINKS_TO_TRY_TOP_DOWN else ("LR",)
    layouts = [_dot(sizes, links, direction) for direction in directions]
    return max(
        layouts, key=lambda layout: min(1, TARGET_SIZE[0] / layout.width, TARGET_SIZE[1] / layout.height)
    )


def _dot(sizes: tuple[tuple[int, int], ...], links: tuple[tuple[int, int], ...], direction: str) -> Layout:
    import pygraphviz  # slow to load, and only web processes draw

    boxes = (
        f"{n} [width={w / POINTS_PER_INCH}, height={h / POINTS_PER_INCH}];" for n, (w, h) in enumerate(sizes)
    )
    arrows = (f"{tail} -> {head} [id={n}];" for n, (tail, head) in enumerate(links))
    # nslimit, nslimit1 and mclimit cap dot's optimisation passes, which are slow on dense graphs.
    source = f"""digraph {{
        rankdir={direction}; nodesep=0.2; ranksep=0.45; nslimit=4; nslimit1=4; mclimit=0.5;
        node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.8];
        {" ".join(boxes)} {" ".join(arrows)}
    }}"""
    with _lock:
        graph = pygraphviz.AGraph(string=source)
        try:
            drawn = json.loads(graph.draw(format="json0", prog="dot"))
        finally:
            graph.close()
    left, bottom, right, top = map(float, drawn["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.removeprefix("e,").split(","))
        return round(x - left + MARGIN, 1), round(top - y + MARGIN, 1)

    routes = []
    for edge in sorted(drawn.get("edges", ()), key=lambda edge: int(edge["id"])):
        tip, *curve = map(point, edge["pos"].split())
        routes.append([*curve, tip])
    centres = [point(node["pos"]) for node in sorted(drawn["objects"], key=lambda node: int(node["name"]))]
    return Layout(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, centres, routes)
