"""The graph of all skills over a period, beside the selected skill or edge."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpResponse

from dashboards.common import filter_bar, lineage_graph
from dashboards.common.pages import PageContext, page
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import lineage
from skillops.telemetry.queries.lineage import Edge, Graph, Neighbourhood
from skillops.telemetry.rollups.definitions import EDGE_SOURCES

LISTED = 8
SET_ASIDE = 60


@page("lineage")
def graph_page(ctx: PageContext) -> HttpResponse:
    query = ctx.request.GET
    ctx.scope = ctx.scope.replace(skill=None)  # here `skill` selects, and does not filter
    hidden = lineage_graph.hidden_kinds(query)
    bar = parallel.start(filter_bar.build, ctx)
    graph = lineage.graph(ctx.scope)
    edges = [edge for edge in graph.edges if edge.kind not in hidden]
    search = query.get("q", "").strip()
    matches = _matching(graph, search)
    skill = matches[0] if len(matches) == 1 else query.get("skill", "")
    around = graph.neighbourhood(skill) if skill in graph.nodes else None
    named = tuple(query.get(name, "") for name in ("source", "target", "kind"))
    edge = next((edge for edge in graph.edges if edge[:3] == named), None) if any(named) else None

    limits = lineage_graph.MORE if query.get("more") else lineage_graph.USUAL
    drawn = lineage_graph.strongest(edges, limits)
    near = _near(around, edges) if around else []
    # A skill that the whole graph has no room for is shown among its neighbours.
    forced = around is not None and skill not in lineage_graph.ends(drawn)
    focused = around is not None and (forced or bool(query.get("focus")))
    if focused:
        drawn = lineage_graph.strongest(near, limits)
    skills, connected = lineage_graph.ends(drawn) | ({skill} if around else set()), lineage_graph.ends(edges)

    def link(**selection: object) -> str:
        return ctx.scoped("lineage", **{"hide": hidden, "more": query.get("more")} | selection)

    def skill_link(name: str) -> str:
        return link(skill=name, focus=query.get("focus"))

    def edge_link(edge: Edge) -> str:
        kept = {"skill": skill, "focus": 1} if focused else {}
        return link(source=edge.source, target=edge.target, kind=edge.kind, **kept)

    def chips(names: Sequence[str], most: int = SET_ASIDE) -> dict[str, Any]:
        shown = names if query.get("all") else names[:most]
        rows = [
            (name, skill_link(name), lineage.health(graph.nodes[name]), graph.nodes[name]) for name in shown
        ]
        return {"rows": rows, "total": len(names), "left": len(names) - len(shown)}

    def neighbours(found: Sequence[Edge], end: str) -> dict[str, Any]:
        found = sorted((e for e in found if e.kind not in hidden), key=lambda e: e.kind == "then")
        shown = found if query.get("all") else found[:LISTED]
        rows = [
            (e, lineage_graph.KINDS[e.kind], getattr(e, end), skill_link(getattr(e, end)), edge_link(e))
            for e in shown
        ]
        return {"rows": rows, "left": len(found) - len(shown)}

    context: dict[str, Any] = {}
    if edge:
        context = _edge_panel(ctx, edge) | {"ends": chips(list(dict.fromkeys(edge[:2])))}
    elif around:
        context = {
            "upstream": neighbours(around.upstream, "source"),
            "downstream": neighbours(around.downstream, "target"),
            "far_callers": chips([name for name, steps in around.callers.items() if steps > 1], LISTED),
            "far_callees": chips([name for name, steps in around.callees.items() if steps > 1], LISTED),
            "origins": [(name, skill_link(name), count) for name, count in around.origins],
            "reaches": [(reach, skill_link(reach.skill)) for reach in around.reaches],
        }
    lit = {edge} if edge else set(near) & set(drawn) if around else None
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
            graph, skills, drawn, skill_link=skill_link, edge_link=edge_link, selected=edge or skill, lit=lit
        ),
        switches=lineage_graph.switches(graph, hidden),
        edge_total=len(near if focused else edges),
        around=around,
        edge=edge,
        absent=(skill and not around and skill) or (any(named) and not edge and " → ".join(named[:2])),
        focused=focused,
        forced=forced,
        whole=link(),
        focus_link=link(skill=skill, focus=None if focused else 1),
        search=search,
        matches=chips(matches) if search and len(matches) != 1 else None,
        beside_search=[
            (name, value)
            for name, values in query.lists()
            for value in values
            if name not in ("q", "skill", "source", "target", "kind")
        ],
        undrawn=chips([] if focused else undrawn, 3 * LISTED),
        unconnected=chips([name for name in graph.nodes if name not in connected]),
    )


def _matching(graph: Graph, search: str) -> list[str]:
    if search in graph.nodes:
        return [search]
    return [name for name in graph.nodes if search.casefold() in name.casefold()] if search else []


def _near(around: Neighbourhood, edges: Sequence[Edge]) -> list[Edge]:
    """The skill's own edges, then the chains of calls above and below it."""
    skill = around.skill
    own = [edge for edge in edges if edge.source == skill or edge.target == skill]
    chains = [
        edge
        for edge in edges
        if edge.kind == "calls"
        and skill not in edge[:2]
        and (edge.target in around.callers or edge.source in around.callees)
    ]
    return own + chains


def _edge_panel(ctx: PageContext, edge: Edge) -> dict[str, Any]:
    found = lineage.examples(ctx.scope, source=edge.source, target=edge.target, kind=edge.kind)
    return {
        "edge_label": lineage_graph.KINDS[edge.kind],
        "edge_calls": ctx.scoped("calls", skill=edge.target, **{EDGE_SOURCES[edge.kind]: edge.source}),
        "examples": [(each, ctx.link("trace", each.trace_id, span=each.span_id)) for each in found],
    }
