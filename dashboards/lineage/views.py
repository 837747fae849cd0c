"""The Lineage page: the graph of all skills over a period, beside the selected skill or edge."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common import filter_bar, lineage_graph
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Repeated, Text
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import lineage
from skillops.telemetry.queries.lineage import Edge, Graph, Neighbourhood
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
    hidden = query["hide"]
    bar = parallel.start(filter_bar.build, ctx)
    graph = lineage.graph(ctx.scope)
    edges = [edge for edge in graph.edges if edge.kind not in hidden]
    search = query["q"].strip()
    matches = _matching(graph, search)
    skill = matches[0] if len(matches) == 1 else query["skill"]
    neighbourhood = graph.neighbourhood(skill) if skill in graph.nodes else None
    edge_key = tuple(query[name] for name in ("source", "target", "kind"))
    edge = next((edge for edge in graph.edges if edge[:3] == edge_key), None) if any(edge_key) else None

    limits = lineage_graph.EXTENDED_LIMITS if query["more"] else lineage_graph.DEFAULT_LIMITS
    drawn = lineage_graph.select_edges(edges, limits)
    nearby_edges = _nearby_edges(neighbourhood, edges) if neighbourhood else []
    # If the selected skill did not fit into the graph, draw only its neighbourhood.
    focus_forced = neighbourhood is not None and skill not in lineage_graph.skills_of(drawn)
    focused = neighbourhood is not None and (focus_forced or bool(query["focus"]))
    if focused:
        drawn = lineage_graph.select_edges(nearby_edges, limits)
    skills = lineage_graph.skills_of(drawn) | ({skill} if neighbourhood else set())
    connected = lineage_graph.skills_of(edges)

    def link(**selection: object) -> str:
        return ctx.scoped("lineage", **{"hide": hidden, "more": query["more"]} | selection)

    def skill_link(name: str) -> str:
        return link(skill=name, focus=query["focus"])

    def edge_link(edge: Edge) -> str:
        kept = {"skill": skill, "focus": 1} if focused else {}
        return link(source=edge.source, target=edge.target, kind=edge.kind, **kept)

    def chips(names: Sequence[str], limit: int = MAX_CHIPS) -> dict[str, Any]:
        """The data for lineage/chips.html: a list of skills, each with its health."""
        shown = names if query["all"] else names[:limit]
        rows = [
            (name, skill_link(name), lineage.health(graph.nodes[name]), graph.nodes[name]) for name in shown
        ]
        return {"rows": rows, "total": len(names), "omitted": len(names) - len(shown)}

    def neighbours(found: Sequence[Edge], end: str) -> dict[str, Any]:
        """The data for lineage/neighbours.html. `end` is the edge's field that names the neighbour."""
        found = sorted((e for e in found if e.kind not in hidden), key=lambda e: e.kind == "then")
        shown = found if query["all"] else found[:PANEL_ROWS]
        rows = [
            (e, lineage_graph.KIND_LABELS[e.kind], getattr(e, end), skill_link(getattr(e, end)), edge_link(e))
            for e in shown
        ]
        return {"rows": rows, "omitted": len(found) - len(shown)}

    def indirect(distances: dict[str, int]) -> dict[str, Any]:
        return chips([name for name, steps in distances.items() if steps > 1], PANEL_ROWS)

    context: dict[str, Any] = {}
    if edge:
        context = _edge_panel(ctx, edge) | {"ends": chips(list(dict.fromkeys(edge[:2])))}
    elif neighbourhood:
        context = {
            "upstream": neighbours(neighbourhood.upstream, "source"),
            "downstream": neighbours(neighbourhood.downstream, "target"),
            "indirect_callers": indirect(neighbourhood.callers),
            "indirect_callees": indirect(neighbourhood.callees),
            "origins": [(name, skill_link(name), count) for name, count in neighbourhood.origins],
            "reaches": [(reach, skill_link(reach.skill)) for reach in neighbourhood.reaches],
        }
    highlighted = {edge} if edge else set(nearby_edges) & set(drawn) if neighbourhood else None
    undrawn = [name for name in graph.nodes if name in connected and name not in skills]
    # Worst first, so that the limit cannot hide a failing skill.
    undrawn.sort(
        key=lambda name: -graph.nodes[name].faults / max(graph.nodes[name].finished_excluding_business, 1)
    )
    return ctx.render(
        "lineage/page.html",
        **context,
        filters=bar.result(),
        graph=graph,
        names=sorted(graph.nodes),
        drawing=lineage_graph.draw(
            graph,
            skills,
            drawn,
            skill_link=skill_link,
            edge_link=edge_link,
            selected=edge or skill,
            highlighted=highlighted,
        ),
        switches=lineage_graph.switches(graph, hidden),
        edge_total=len(nearby_edges if focused else edges),
        neighbourhood=neighbourhood,
        edge=edge,
        not_found=(skill and not neighbourhood and skill)
        or (any(edge_key) and not edge and " → ".join(edge_key[:2])),
        focused=focused,
        focus_forced=focus_forced,
        whole_graph_link=link(),
        focus_link=link(skill=skill, focus=None if focused else 1),
        search=search,
        matches=chips(matches) if search and len(matches) != 1 else None,
        search_form_hidden=ctx.parameters_except("q", "skill", "source", "target", "kind"),
        undrawn=chips([] if focused else undrawn, 3 * PANEL_ROWS),
        unconnected=chips([name for name in graph.nodes if name not in connected]),
    )


def _matching(graph: Graph, search: str) -> list[str]:
    if search in graph.nodes:
        return [search]
    return [name for name in graph.nodes if search.casefold() in name.casefold()] if search else []


def _nearby_edges(neighbourhood: Neighbourhood, edges: Sequence[Edge]) -> list[Edge]:
    """The skill's own edges, then the `calls` edges among its indirect callers and callees."""
    skill = neighbourhood.skill
    own = [edge for edge in edges if edge.source == skill or edge.target == skill]
    chains = [
        edge
        for edge in edges
        if edge.kind == "calls"
        and skill not in edge[:2]
        and (edge.target in neighbourhood.callers or edge.source in neighbourhood.callees)
    ]
    return own + chains


def _edge_panel(ctx: PageContext, edge: Edge) -> dict[str, Any]:
    found = lineage.examples(ctx.scope, source=edge.source, target=edge.target, kind=edge.kind)
    return {
        "edge_label": lineage_graph.KIND_LABELS[edge.kind],
        "edge_calls": ctx.scoped("calls", skill=edge.target, **{EDGE_SOURCES[edge.kind]: edge.source}),
        "examples": [(each, ctx.call_link(each)) for each in found],
    }
