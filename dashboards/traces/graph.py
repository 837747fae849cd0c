"""One trace as a graph of its skills, each leading to a call in the waterfall."""

from typing import Any

from dashboards.common.pages import PageContext
from dashboards.lineage import drawing
from skillops.telemetry.queries import lineage
from skillops.telemetry.queries.lineage import Edge
from skillops.telemetry.queries.traces import Trace
from skillops.telemetry.rollups.definitions import EDGE_SOURCES


def context(ctx: PageContext, trace: Trace) -> dict[str, Any]:
    hidden = drawing.hidden_kinds(ctx.request.GET)
    graph = lineage.trace_graph(trace.calls)
    edges = [edge for edge in graph.edges if edge.kind not in hidden]
    drawn = drawing.strongest(edges, drawing.MORE)
    skills = drawing.ends(drawn)
    skills.update([name for name in graph.nodes if name not in skills][: drawing.MORE[0] - len(skills)])
    failed_first = sorted(trace.calls, key=lambda call: call.status != "failed")

    def first_call(skill: str, column: str = "skill", value: str = "") -> str:
        calls = (c for c in failed_first if c.skill == skill and getattr(c, column) == (value or skill))
        return ctx.link("trace", trace.trace_id, span=next((call.span_id for call in calls), ""))

    def edge_link(edge: Edge) -> str:
        return first_call(edge.target, EDGE_SOURCES[edge.kind], edge.source)

    return {
        "graph": graph,
        "drawing": drawing.draw(graph, skills, drawn, skill_link=first_call, edge_link=edge_link),
        "switches": drawing.switches(graph, hidden),
        "edge_total": len(edges),
    }
