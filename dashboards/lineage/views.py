"""The Lineage page: the graph of all skills over a period, beside the selected skill or edge."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common import filter_bar, lineage_graph
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Repeated, Text
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import lineage
from skillops.telemetry.queries.lineage import Edge, Graph, Neighbourhood
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.rollups.definitions import EDGE_SOURCES

PANEL_ROWS = 8
MAX_CHIPS = 60


class LineagePageQuery(serializers.Serializer):
    skill = Text("The selected skill.")
    source = Text("With `target` and `kind`, the selected edge.")  # type: ignore[assignment]
    target = Text()
    kind = Text()
    q = Text("A part of a skill's name, to search for.")
    hide = Repeated(lineage_graph.EdgeKind(), "The kinds of edge to leave out.")
    focus = Text("Set to draw only the selected skill's neighbourhood.")
    more = Text("Set to draw more skills and edges.")
    all = Text("Set to show the lists of skills in full.")


@page("lineage")
def graph_page(ctx: PageContext) -> HttpResponse:
    query = ctx.query(LineagePageQuery)
    ctx.scope = ctx.scope.replace(skill=None)  # on this page `skill` selects a node, and is not a filter
    hidden_kinds = query["hide"]
    filters_future = parallel.start(filter_bar.build, ctx)
    graph = lineage.graph(ctx.scope)
    edges = [edge for edge in graph.edges if edge.kind not in hidden_kinds]
    search = query["q"].strip()
    matches = _matching_skills(graph, search)
    skill = matches[0] if len(matches) == 1 else query["skill"]
    neighbourhood = graph.neighbourhood(skill) if skill in graph.nodes else None
    edge_key = tuple(query[name] for name in ("source", "target", "kind"))  # also an `Edge`'s first fields
    edge = next((edge for edge in graph.edges if edge[:3] == edge_key), None) if any(edge_key) else None

    limits = lineage_graph.EXTENDED_LIMITS if query["more"] else lineage_graph.DEFAULT_LIMITS
    drawn_edges = lineage_graph.select_edges(edges, limits)
    nearby_edges = _nearby_edges(neighbourhood, edges) if neighbourhood else []
    # If the selected skill did not fit into the graph, draw only its neighbourhood.
    is_focus_forced = neighbourhood is not None and skill not in lineage_graph.skills_of(drawn_edges)
    is_focused = neighbourhood is not None and (is_focus_forced or bool(query["focus"]))
    if is_focused:
        drawn_edges = lineage_graph.select_edges(nearby_edges, limits)
    skills = lineage_graph.skills_of(drawn_edges) | ({skill} if neighbourhood else set())
    connected_skills = lineage_graph.skills_of(edges)

    def link(**selection: object) -> str:
        return ctx.scoped("lineage", **{"hide": hidden_kinds, "more": query["more"]} | selection)

    def skill_link(name: str) -> str:
        return link(skill=name, focus=query["focus"])

    def edge_link(edge: Edge) -> str:
        focus = {"skill": skill, "focus": 1} if is_focused else {}
        return link(source=edge.source, target=edge.target, kind=edge.kind, **focus)

    def chips(names: Sequence[str], limit: int = MAX_CHIPS) -> dict[str, Any]:
        """The data for lineage/chips.html: a list of skills, each with its health."""
        nodes = [(name, graph.nodes[name]) for name in (names if query["all"] else names[:limit])]
        rows = [(name, skill_link(name), lineage.health(stats), stats) for name, stats in nodes]
        return {"rows": rows, "total": len(names), "omitted": len(names) - len(rows)}

    def neighbours(side: Sequence[Edge], end: str) -> dict[str, Any]:
        """The data for lineage/neighbours.html. The neighbour is at each edge's `end`: source or target."""
        side = sorted((e for e in side if e.kind not in hidden_kinds), key=lambda e: e.kind == "then")
        rows = []
        for edge in side if query["all"] else side[:PANEL_ROWS]:
            name = getattr(edge, end)
            rows.append((edge, lineage_graph.KIND_LABELS[edge.kind], name, skill_link(name), edge_link(edge)))
        return {"rows": rows, "omitted": len(side) - len(rows)}

    def indirect_chips(distances: dict[str, int]) -> dict[str, Any]:
        return chips([name for name, distance in distances.items() if distance > 1], PANEL_ROWS)

    panel_context: dict[str, Any] = {}
    if edge:
        panel_context = _edge_panel(ctx, edge) | {"source_and_target": chips(list(dict.fromkeys(edge[:2])))}
    elif neighbourhood:
        panel_context = {
            "upstream": neighbours(neighbourhood.upstream, "source"),
            "downstream": neighbours(neighbourhood.downstream, "target"),
            "indirect_callers": indirect_chips(neighbourhood.callers),
            "indirect_callees": indirect_chips(neighbourhood.callees),
            "failure_origins": [(name, skill_link(name), count) for name, count in neighbourhood.origins],
            "affected_callers": [(caller, skill_link(caller.skill)) for caller in neighbourhood.reaches],
        }
    highlighted = {edge} if edge else set(nearby_edges) & set(drawn_edges) if neighbourhood else None
    undrawn_skills = [name for name in graph.nodes if name in connected_skills and name not in skills]
    # Worst first, so that shortening the list cannot hide a failing skill.
    undrawn_skills.sort(key=lambda name: -_fault_rate(graph.nodes[name]))
    missing_edge = " → ".join(edge_key[:2]) if any(edge_key) and not edge else ""
    draw = partial(lineage_graph.draw, skill_link=skill_link, edge_link=edge_link)
    return ctx.render(
        "lineage/page.html",
        **panel_context,
        filters=filters_future.result(),
        graph=graph,
        skill_names=sorted(graph.nodes),
        drawing=draw(graph, skills, drawn_edges, selected=edge or skill, highlighted=highlighted),
        switches=lineage_graph.switches(graph, hidden_kinds),
        edge_total=len(nearby_edges if is_focused else edges),
        neighbourhood=neighbourhood,
        edge=edge,
        missing_selection=skill if skill and not neighbourhood else missing_edge,
        is_focused=is_focused,
        is_focus_forced=is_focus_forced,
        whole_graph_link=link(),
        focus_link=link(skill=skill, focus=None if is_focused else 1),
        search=search,
        matches=chips(matches) if search and len(matches) != 1 else None,
        search_form_hidden=ctx.parameters_except("q", "skill", "source", "target", "kind"),
        undrawn_skills=chips([] if is_focused else undrawn_skills, 3 * PANEL_ROWS),
        unconnected_skills=chips([name for name in graph.nodes if name not in connected_skills]),
    )


def _fault_rate(stats: Stats) -> float:
    return stats.faults / max(stats.finished_excluding_business, 1)


def _matching_skills(graph: Graph, search: str) -> list[str]:
    if search in graph.nodes:
        return [search]
    return [name for name in graph.nodes if search.casefold() in name.casefold()] if search else []


def _nearby_edges(neighbourhood: Neighbourhood, edges: Sequence[Edge]) -> list[Edge]:
    """The skill's own edges, then the `calls` edges among its indirect callers and callees."""
    skill = neighbourhood.skill
    own_edges = [edge for edge in edges if edge.source == skill or edge.target == skill]
    indirect_edges = [
        edge
        for edge in edges
        if edge.kind == "calls"
        and skill not in (edge.source, edge.target)
        and (edge.target in neighbourhood.callers or edge.source in neighbourhood.callees)
    ]
    return own_edges + indirect_edges


def _edge_panel(ctx: PageContext, edge: Edge) -> dict[str, Any]:
    examples = lineage.examples(ctx.scope, source=edge.source, target=edge.target, kind=edge.kind)
    return {
        "edge_label": lineage_graph.KIND_LABELS[edge.kind],
        "calls_link": ctx.scoped("calls", skill=edge.target, **{EDGE_SOURCES[edge.kind]: edge.source}),
        "examples": [(example, ctx.call_link(example)) for example in examples],
    }
