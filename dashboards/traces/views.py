"""A trace's page, in three views: the waterfall beside the selected span, the replay and the graph."""

from collections import Counter
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common import lineage_graph
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Repeated, Text
from dashboards.traces import replay, search_views
from dashboards.traces.nodes import SpanNodes, received_spans
from dashboards.traces.panel import Panel
from dashboards.traces.waterfall import Waterfall
from skillops.core import ids
from skillops.core.errors import NotFound
from skillops.findings import queries
from skillops.telemetry.queries import lineage, sessions, traces
from skillops.telemetry.queries.lineage import Edge
from skillops.telemetry.queries.traces import Trace
from skillops.telemetry.rollups.definitions import EDGE_SOURCES

STEPS_PER_PAGE = 100
WATERFALL_PARTS = {"panel": "traces/panel.html", "rows": "traces/waterfall_rows.html"}


class TracePageQuery(serializers.Serializer):
    id = Text("The trace's id, if it cannot be part of the path.")
    view = Text("`replay` or `graph`. Default: the waterfall.")
    part = Text("The part of the page that htmx asks for: `panel`, `rows` or `turns`.")
    span = Text("The selected span.")
    q = Text("Words to find in the spans.")
    page = Text("The page number of the replay.")
    hide = Repeated(lineage_graph.EdgeKind(), "The kinds of edge that the graph leaves out.")


@page()
def trace_page(ctx: PageContext, trace_id: str = "") -> HttpResponse:
    query = ctx.query(TracePageQuery)
    trace_id = trace_id or query["id"]
    if query["part"] == "turns":  # loaded separately, because it takes as long as the trace itself
        summary = traces.load_summary(ctx.project.id, trace_id)
        earlier, later = sessions.neighbours(ctx.project.id, summary) if summary else (None, None)
        return ctx.render("traces/adjacent_turns.html", previous_turn=earlier, next_turn=later)
    # Read the queue before the store. Otherwise a trace stored in between would be found in neither.
    backlog = ctx.backlog
    try:
        trace = traces.load(ctx.project.id, trace_id)
    except NotFound:
        if query["part"]:
            raise
        return search_views.render_not_found(ctx, trace_id, backlog, http_status=404)
    findings = queries.for_trace(ctx.project, trace)
    shown_findings = [finding for finding in findings if not finding.muted]
    first_by_kind = {finding.kind: finding for finding in reversed(shown_findings)}
    nodes = SpanNodes(trace, shown_findings)
    request_text = next((node.span.context for node in nodes.in_start_order if node.span.context), "")
    if query["view"] == "graph":
        template, view_context = "traces/graph.html", _graph(ctx, trace, query["hide"])
    elif query["view"] == "replay":
        template, view_context = "traces/replay.html", _replay(trace, nodes, request_text, query["page"])
    else:
        template = WATERFALL_PARTS.get(query["part"], "traces/waterfall.html")
        view_context = _waterfall(ctx, trace, nodes, query["span"], query["q"].strip())
    return ctx.render(
        template,
        **view_context,
        trace=trace,
        nodes=nodes,
        request_text=request_text,
        first_finding_per_kind=list(first_by_kind.values())[::-1],
        muted_count=len(findings) - len(shown_findings),
        span_link_prefix=_span_link_prefix(ctx, trace),
        identity={
            name: trace.first_value(name) for name in ("user_id", "session_id", "channel", "environment")
        },
        unpriced_models=sorted({c.model for c in trace.model_calls if c.model and c.cost_usd is None}),
        uncertain_reasons=sorted(Counter(c.uncertain for c in trace.model_calls if c.uncertain).items()),
        failed_count=sum(call.status == "failed" for call in trace.calls),
        is_assembling=not trace.summary or trace.summary.span_count < len(received_spans(trace)),
    )


def _span_link_prefix(ctx: PageContext, trace: Trace, search: str = "") -> str:
    """The page's URL ending in `span=`, to which a span's id is appended."""
    link = ctx.link("trace", trace.trace_id, q=search)
    return f"{link}{'&' if '?' in link else '?'}span="


def _waterfall(ctx: PageContext, trace: Trace, nodes: SpanNodes, span_id: str, search: str) -> dict[str, Any]:
    matches = nodes.matching(search) if search else None
    requested_node = nodes.by_id.get(ids.canonical(span_id))
    selected_node = requested_node or (matches[0] if matches else nodes.default_selection)
    link_prefix = _span_link_prefix(ctx, trace, search)
    return {
        "view": "waterfall",
        "waterfall": Waterfall(nodes, selected_node, link_prefix, matches and set(matches)),
        "panel": Panel(nodes, selected_node),
        "search": search,
        "unknown_span_id": "" if requested_node else span_id,
    }


def _replay(trace: Trace, nodes: SpanNodes, request_text: str, page_number: str) -> dict[str, Any]:
    reply = replay.full_reply(nodes, trace.summary.reply) if trace.summary and trace.summary.reply else ""
    steps = replay.steps(nodes, request=request_text, reply=reply)
    return {"view": "replay", "steps": Paginator(steps, STEPS_PER_PAGE).get_page(page_number), "reply": reply}


def _graph(ctx: PageContext, trace: Trace, hidden_kinds: list[str]) -> dict[str, Any]:
    """The graph of the trace's skills. Each skill and edge links to a call, preferring a failed call."""
    graph = lineage.trace_graph(trace.calls)
    edges = [edge for edge in graph.edges if edge.kind not in hidden_kinds]
    drawn_edges = lineage_graph.select_edges(edges, lineage_graph.EXTENDED_LIMITS)
    skills = lineage_graph.skills_of(drawn_edges)
    free_slots = lineage_graph.EXTENDED_LIMITS[0] - len(skills)  # room for skills without edges
    skills.update([name for name in graph.nodes if name not in skills][:free_slots])
    failed_first = sorted(trace.calls, key=lambda call: call.status != "failed")

    def call_link(skill: str, column: str = "skill", value: str = "") -> str:
        calls = (c for c in failed_first if c.skill == skill and getattr(c, column) == (value or skill))
        return ctx.link("trace", trace.trace_id, span=next((call.span_id for call in calls), ""))

    def edge_link(edge: Edge) -> str:
        return call_link(edge.target, EDGE_SOURCES[edge.kind], edge.source)  # the column naming the source

    return {
        "view": "graph",
        "graph": graph,
        "drawing": lineage_graph.draw(graph, skills, drawn_edges, skill_link=call_link, edge_link=edge_link),
        "switches": lineage_graph.switches(graph, hidden_kinds),
        "edge_total": len(edges),
    }
