"""Correcting what each span says about itself by what the rest of its trace shows.

Stored spans never change. Each step returns changed copies, from which the trace's tree is then built.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ingest.process.trace import costs, transcript
from skillops.telemetry.spans import Span, SpanTree, is_handoff

Changes = Iterator[Span]

_CHECKED_ROLES = frozenset(("messages", "inferred", "mcp_handler"))
_MESSAGE_FIELDS = (
    *("context", "tool_results", "requested", "requested_params"),
    *("next_action", "next_skill", "next_text"),
)
_NO_USAGE = {"input_tokens": None, "output_tokens": None, "cost_usd": None}


def corrected_tree(copies: Sequence[Span], repeats: Mapping[str, Span]) -> SpanTree:
    """`repeats` gives, by span id, the span that counts in place of a model call's second report."""
    tree = SpanTree(copies)
    if repeats:
        tree = _changed(tree, _silence_repeats(tree, repeats))
    if any(span.role in _CHECKED_ROLES or span.name.startswith("transfer_") for span in copies):
        for step in (_adopt_logged_messages, _drop_false_inferences, _mark_mcp_servers, _mark_handoffs):
            tree = _changed(tree, step(tree))
    return _changed(tree, transcript.complete(tree))


def _changed(tree: SpanTree, changes: Changes) -> SpanTree:
    by_id = {span.span_id: span for span in changes}
    return SpanTree((tree.by_id | by_id).values()) if by_id else tree


def _silence_repeats(tree: SpanTree, repeats: Mapping[str, Span]) -> Changes:
    originals: dict[str, Span] = {}
    for span_id, original in repeats.items():
        if (span := tree.by_id.get(span_id)) is None:
            continue
        if original.trace_id != span.trace_id or original.span_id not in tree.by_id:
            yield replace(span, role="repeat", tool_results="", **_NO_USAGE)
            continue
        yield replace(span, kind="other", **_NO_USAGE)
        original = originals.get(original.span_id, tree.by_id[original.span_id])
        # The inner report is nearer to the provider, so its counts lead.
        usage = costs.fill_usage(span, original)
        fields = {name: getattr(usage, name) for name in costs.USAGE_FIELDS}
        originals[original.span_id] = replace(
            _with_messages(original, span), model=original.model or span.model, **fields
        )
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
        if span.kind == "llm" or span.input_tokens is not None or span.span_id in above_model_calls:
            above_model_calls.add(span.parent_span_id)
    declared = [span for span in tree.in_start_order if span.role != "inferred"]
    has_model_calls = any(span.kind == "llm" for span in declared)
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
        if span.kind == "skill" and span.source != "event" and is_handoff(span.name, agents):
            yield replace(span, kind="other", role="not_a_call")
