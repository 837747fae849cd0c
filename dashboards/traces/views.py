"""One trace: a waterfall beside the selected span, or the same trace told as a story."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpResponse

from dashboards.common import lineage_graph
from dashboards.common.pages import PageContext, page
from dashboards.traces import replay, search_views
from dashboards.traces.nodes import Nodes
from dashboards.traces.panel import Panel
from dashboards.traces.waterfall import Waterfall
from skillops.core import ids
from skillops.core.errors import NotFound
from skillops.findings import queries
from skillops.telemetry.queries import lineage, sessions, traces
from skillops.telemetry.queries.lineage import Edge
from skillops.telemetry.queries.traces import Trace
from skillops.telemetry.rollups.definitions import EDGE_SOURCES


def _graph_context(ctx: PageContext, trace: Trace) -> dict[str, Any]:
    hidden = lineage_graph.hidden_kinds(ctx.request.GET)
    graph = lineage.trace_graph(trace.calls)
    edges = [edge for edge in graph.edges if edge.kind not in hidden]
    drawn = lineage_graph.strongest(edges, lineage_graph.MORE)
    skills = lineage_graph.ends(drawn)
    skills.update([name for name in graph.nodes if name not in skills][: lineage_graph.MORE[0] - len(skills)])
    failed_first = sorted(trace.calls, key=lambda call: call.status != "failed")

    def first_call(skill: str, column: str = "skill", value: str = "") -> str:
        calls = (c for c in failed_first if c.skill == skill and getattr(c, column) == (value or skill))
        return ctx.link("trace", trace.trace_id, span=next((call.span_id for call in calls), ""))

    def edge_link(edge: Edge) -> str:
        return first_call(edge.target, EDGE_SOURCES[edge.kind], edge.source)

    return {
        "graph": graph,
        "drawing": lineage_graph.draw(graph, skills, drawn, skill_link=first_call, edge_link=edge_link),
        "switches": lineage_graph.switches(graph, hidden),
        "edge_total": len(edges),
    }


STEPS_A_PAGE = 100


@page()
def trace(ctx: PageContext, trace_id: str = "") -> HttpResponse:
    query = ctx.request.GET
    trace_id = trace_id or query.get("id", "")
    if query.get("part") == "turns":  # fetched afterwards, since it takes as long as the trace itself
        turn = traces.load_summary(ctx.project.id, trace_id)
        return ctx.render("traces/turns.html", pair=turn and sessions.neighbours(ctx.project.id, turn))
    backlog = ctx.backlog  # before the look-up, or a trace stored in between would be in neither
    try:
        found = traces.load(ctx.project.id, trace_id)
    except NotFound:
        if "part" in query:
            raise
        return search_views.nothing(ctx, trace_id, backlog, status=404)
    findings = queries.for_trace(ctx.project, found)
    shown = [finding for finding in findings if not finding.muted]
    nodes = Nodes(found, shown)
    context = {
        "trace": found,
        "nodes": nodes,
        "first_findings": list({finding.kind: finding for finding in reversed(shown)}.values())[::-1],
        "muted_findings": len(findings) - len(shown),
        "here": ctx.link("trace", found.trace_id),
        "span_link": _span_link(ctx, found),
        "replay_link": ctx.link("trace", found.trace_id, view="replay"),
        "graph_link": ctx.link("trace", found.trace_id, view="graph"),
        "asked": next((node.span.context for node in nodes.in_start_order if node.span.context), ""),
        "identity": {
            name: found.first_value(name) for name in ("user_id", "session_id", "channel", "environment")
        },
        "unpriced_models": sorted({c.model for c in found.model_calls if c.model and c.cost_usd is None}),
        "failed": sum(call.status == "failed" for call in found.calls),
        "turns_link": ctx.link("trace", found.trace_id, part="turns", view=query.get("view")),
        "settling": not found.summary or found.summary.span_count < len(nodes.by_id),
    }
    if query.get("view") == "graph":
        return ctx.render("traces/graph.html", **context, **_graph_context(ctx, found), graphing=True)
    return (
        _replay(ctx, found, nodes, context)
        if query.get("view") == "replay"
        else _waterfall(ctx, found, nodes, context)
    )


def _span_link(ctx: PageContext, found: traces.Trace, search: str = "") -> str:
    """The page's address up to where a span's id goes."""
    address = ctx.link("trace", found.trace_id, q=search)
    return f"{address}{'&' if '?' in address else '?'}span="


def _waterfall(ctx: PageContext, found: traces.Trace, nodes: Nodes, context: dict[str, Any]) -> HttpResponse:
    query = ctx.request.GET
    wanted, search = query.get("span", ""), query.get("q", "").strip()
    matches = nodes.matching(search) if search else None
    named = nodes.by_id.get(ids.canonical(wanted))
    selected = named or (matches[0] if matches else nodes.opening)
    waterfall = Waterfall(nodes, selected, _span_link(ctx, found, search), matches and set(matches))
    templates = {"panel": "traces/panel.html", "rows": "traces/rows.html"}
    return ctx.render(
        templates.get(query.get("part", ""), "traces/waterfall.html"),
        **context,
        waterfall=waterfall,
        panel=Panel(nodes, selected),
        search=search,
        unknown_span="" if named else wanted,
    )


def _replay(ctx: PageContext, found: traces.Trace, nodes: Nodes, context: dict[str, Any]) -> HttpResponse:
    reply = replay.whole_reply(nodes, found.summary.reply) if found.summary and found.summary.reply else ""
    steps = replay.steps(nodes, request=context["asked"], reply=reply)
    shown = Paginator(steps, STEPS_A_PAGE).get_page(ctx.request.GET.get("page"))
    return ctx.render("traces/replay.html", **context, steps=shown, reply=reply, replaying=True)
