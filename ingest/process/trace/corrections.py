"""Correcting what each span says about itself by what the rest of its trace shows.

Stored spans never change. Each step returns changed copies, from which the trace's tree is then built.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from ingest.process.repeated_model_calls import Repeat
from ingest.process.trace import adapters, costs, gateways, transcript
from skillops.telemetry.spans import Span, SpanTree, is_gateways, is_transfer

Changes = Iterator[Span]

_CHECKED_ROLES = frozenset(("messages", "inferred", "mcp_handler"))
_MESSAGE_FIELDS = (
    *("context", "tool_results", "requested", "requested_params"),
    *("next_action", "next_skill", "next_text"),
)
_NO_USAGE = {"input_tokens": None, "output_tokens": None, "cost_usd": None}


def corrected_tree(
    copies: Sequence[Span], repeats: Sequence[Repeat], is_traced: Callable[[Span], bool]
) -> SpanTree:
    tree = SpanTree(copies)
    if repeats:
        tree = _changed(tree, _merge_repeats(tree, repeats))
    if any(span.role in _CHECKED_ROLES or "_to_" in span.name for span in copies):
        for step in (_adopt_logged_messages, _drop_false_inferences, _mark_mcp_servers, _mark_handoffs):
            tree = _changed(tree, step(tree))
    tree = _changed(tree, adapters.join(tree))
    if any(map(is_gateways, copies)):
        tree = _changed(tree, gateways.mark(tree))
    return _changed(tree, transcript.complete(tree, is_traced))


def _changed(tree: SpanTree, changes: Changes) -> SpanTree:
    by_id = {span.span_id: span for span in changes}
    return SpanTree((tree.by_id | by_id).values()) if by_id else tree


def _merge_repeats(tree: SpanTree, repeats: Sequence[Repeat]) -> Changes:
    """Silence this trace's repeats, and give its originals what their repeats know."""
    trace_id = tree.top_down[0].trace_id
    originals: dict[str, Span] = {}
    for repeat, original in repeats:
        is_same_trace = repeat.trace_id == original.trace_id
        if repeat.trace_id == trace_id:
            changes = {"kind": "other"} if is_same_trace else {"role": "repeat", "tool_results": ""}
            yield replace(tree.by_id.get(repeat.span_id, repeat), **changes, **_NO_USAGE)
        if original.trace_id == trace_id:
            span = originals.get(original.span_id) or tree.by_id.get(original.span_id, original)
            # The repeat is the inner report, and nearer to the provider, so its counts lead.
            usage = costs.fill_usage(repeat, span)
            fields = {name: getattr(usage, name) for name in costs.USAGE_FIELDS}
            span = _with_messages(span, repeat) if is_same_trace else span
            originals[span.span_id] = replace(span, model=span.model or repeat.model, **fields)
    yield from originals.values()


def _with_messages(span: Span, source: Span) -> Span:
    return replace(span, **{name: getattr(span, name) or getattr(source, name) for name in _MESSAGE_FIELDS})


def _adopt_logged_messages(tree: SpanTree) -> Changes:
    """Give a model call the messages that came as log records, possibly in several requests."""
    parents: dict[str, Span] = {}
    for span in reversed(tree.in_start_order):  # the latest records hold the latest request
        if span.role == "messages" and (parent := tree.parents.get(span.span_id)):
            parents[parent.span_id] = _with_messages(parents.get(parent.span_id, parent), span)
            yield replace(span, **dict.fromkeys(_MESSAGE_FIELDS, ""))
    yield from parents.values()


def _drop_false_inferences(tree: SpanTree) -> Changes:
    """A span that was recognised by its evidence may only repeat what other spans record."""
    above_model_calls: set[str] = set()
    for span in reversed(tree.top_down):
        has_tokens = span.role != "embedding" and (span.kind == "llm" or span.input_tokens is not None)
        if has_tokens or span.span_id in above_model_calls:
            above_model_calls.add(span.parent_span_id)
    below_agents: set[str] = set()
    for span in tree.top_down:
        if (parent := tree.parents.get(span.span_id)) and (
            parent.kind == "agent" or parent.span_id in below_agents
        ):
            below_agents.add(span.span_id)
    declared = [span for span in tree.in_start_order if span.role not in ("inferred", "embedding")]
    # A model call below no agent may be part of any agent's total.
    has_model_calls = any(span.kind == "llm" and span.span_id not in below_agents for span in declared)
    calls = {(span.name, span.call_id) for span in declared if span.kind == "skill" and span.call_id}
    for span in tree.top_down:
        if span.role != "inferred":
            continue
        if span.kind == "skill":
            if (span.name, span.call_id) in calls:
                yield replace(span, kind="other")
        elif span.span_id in above_model_calls or (span.kind == "agent" and has_model_calls):
            yield replace(span, kind="agent" if span.kind == "agent" else "other", **_NO_USAGE)


def _mark_mcp_servers(tree: SpanTree) -> Changes:
    for span_id, parent in tree.parents.items():
        if parent.role == "mcp_handler" and (span := tree.by_id[span_id]).kind == "skill":
            yield replace(span, role="mcp_server", server=span.server or parent.server)


def _mark_handoffs(tree: SpanTree) -> Changes:
    """A hand-off to another agent is offered to the model as a tool, but is not a skill."""
    agents = transcript.agent_names(tree)
    for span in tree.top_down:
        # An event's sender has said what it is.
        if span.kind == "skill" and span.source != "event" and is_transfer(span.name, agents):
            yield replace(span, kind="other", role="not_a_call")
