"""Lays out a graph with Graphviz's `dot`. Only indexes and sizes are passed to it, never a user's text."""

import json
import threading
from dataclasses import dataclass
from functools import lru_cache

POINTS_PER_INCH = 72
MARGIN = 16
TARGET_SIZE = (1000, 600)  # the width and height, in pixels, that a layout should fit
MAX_LINKS_TO_TRY_TOP_DOWN = 80  # for larger graphs, a second layout takes too long
# Graphviz keeps its state in globals, so it is not thread-safe.
_lock = threading.Lock()

Point = tuple[float, float]
IntPairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    centres: list[Point]
    routes: list[list[Point]]  # for each link: a cubic Bézier's control points, then the tip of its arrow


@lru_cache(maxsize=32)
def arrange(sizes: IntPairs, links: IntPairs) -> Layout:
    """Place boxes of these (width, height), joined by (from, to) indexes, in the direction that fits best."""
    directions = ("LR", "TB") if len(links) <= MAX_LINKS_TO_TRY_TOP_DOWN else ("LR",)
    layouts = [_run_dot(sizes, links, direction) for direction in directions]
    return max(
        layouts, key=lambda layout: min(1, TARGET_SIZE[0] / layout.width, TARGET_SIZE[1] / layout.height)
    )


def _run_dot(sizes: IntPairs, links: IntPairs, direction: str) -> Layout:
    import pygraphviz  # slow to load, and only web processes need it

    sizes_in_inches = ((width / POINTS_PER_INCH, height / POINTS_PER_INCH) for width, height in sizes)
    boxes = (f"{index} [width={w}, height={h}];" for index, (w, h) in enumerate(sizes_in_inches))
    arrows = (f"{tail} -> {head} [id={index}];" for index, (tail, head) in enumerate(links))
    # nslimit, nslimit1 and mclimit cap dot's optimisation passes, which are slow on dense graphs.
    source = f"""digraph {{
        rankdir={direction}; nodesep=0.2; ranksep=0.45; nslimit=4; nslimit1=4; mclimit=0.5;
        node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.8];
        {" ".join(boxes)} {" ".join(arrows)}
    }}"""
    with _lock:
        graph = pygraphviz.AGraph(string=source)
        try:
            output = json.loads(graph.draw(format="json0", prog="dot"))
        finally:
            graph.close()
    left, bottom, right, top = map(float, output["bb"].split(","))

    def parse_point(text: str) -> Point:
        x, y = map(float, text.removeprefix("e,").split(","))
        return round(x - left + MARGIN, 1), round(top - y + MARGIN, 1)

    routes = []
    for edge in sorted(output.get("edges", ()), key=lambda edge: int(edge["id"])):
        tip, *curve = map(parse_point, edge["pos"].split())
        routes.append([*curve, tip])
    nodes = sorted(output["objects"], key=lambda node: int(node["name"]))
    centres = [parse_point(node["pos"]) for node in nodes]
    return Layout(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, centres, routes)
