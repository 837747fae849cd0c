"""Assigning each model call's tokens and cost to one purpose: inside a skill, routing, or answering.

Several spans may report the same usage, such as an agent span that repeats its children's total, or two
instrumentations of one model call (the outer span is a "wrapper"). Each token is counted once.
"""

import math

import msgspec

from ingest.process import repeated_model_calls
from ingest.process.trace.tree import Node, TraceTree
from skillops.telemetry.pricing.price_book import PriceBook, qualified_name
from skillops.telemetry.rows import Call, ModelCall
from skillops.telemetry.spans import Span


class UsageTotal(msgspec.Struct, gc=False):
    """The usage counted at or below a span. Not a NamedTuple, which is slow to create."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0  # as the sender stated it
    model_calls: int = 0


NO_USAGE = UsageTotal()
_encode = msgspec.json.Encoder().encode
USAGE_FIELDS = (
    *("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "cost_usd"),
    *("usage_details", "provider", "response_id"),
)


def has_usage(span: Span) -> bool:
    return span.input_tokens is not None or span.output_tokens is not None or span.cost_usd is not None


def assign(tree: TraceTree, prices: PriceBook) -> list[ModelCall]:
    """Return the trace's model calls, and add the usage of each to the calls that it was spent on."""
    model_calls = []
    spent_by_call: dict[str, list[tuple[object, ...]]] = {}
    for node, span in _model_call_spans(tree):
        model, chosen_calls = span.model, node.chosen_calls
        for wrapper in _wrappers(node):
            model, chosen_calls = model or wrapper.span.model, chosen_calls + wrapper.chosen_calls
        model = qualified_name(model, span.provider) if span.provider else model
        model_call = ModelCall(span.trace_id, span.span_id, span.start_us)
        model_call.user_id, model_call.session_id, model_call.channel = node.caller[:3]
        model_call.environment, model_call.agent = node.caller[3:]
        model_call.model, (model_call.cost_usd, model_call.uncertain) = model, prices.cost(span, model)
        repeated_model_calls.set_keys(model_call, span)
        model_call.input_tokens, model_call.output_tokens = span.input_tokens, span.output_tokens
        model_call.cached_input_tokens = span.cached_input_tokens
        if enclosing_call := node.call or (node.enclosing_call and node.enclosing_call.call):
            _add_inside(enclosing_call, model_call)
            spent_by_call.setdefault(enclosing_call.span_id, []).append(_spent_entry(model_call, 1))
            if span.kind == "llm":
                enclosing_call.model_ms += span.duration_ms or 0
        elif chosen_calls := chosen_calls or _chosen_by_parent_route(node):
            _add_routing(chosen_calls, model_call)
            entry = _spent_entry(model_call, len(chosen_calls))
            for call in chosen_calls:
                spent_by_call.setdefault(call.span_id, []).append(entry)
        model_calls.append(model_call)
    for _, call in tree.calls:
        if entries := spent_by_call.get(call.span_id):
            call.spent = _encode(entries).decode()
    return model_calls


def _spent_entry(row: ModelCall, shared_by: int) -> tuple[object, ...]:
    """Return one entry of `Call.spent`. The order of its values is stored."""
    entry = row.model, row.purpose, shared_by, row.cost_usd, row.input_tokens, row.output_tokens
    return (*entry, row.uncertain) if row.uncertain else entry


def _model_call_spans(tree: TraceTree) -> list[tuple[Node, Span]]:
    """Return one node for each model call, and its span completed with the usage from its wrappers."""
    usage_below: dict[Node, UsageTotal] = {}
    model_calls: list[tuple[Node, Span]] = []
    for node in tree.top_down[::-1]:
        span, total = node.span, usage_below.get(node, NO_USAGE)
        if has_usage(span):
            is_model_call = not (total.model_calls and _repeats_total(span, total))
            # The walk is depth first in reverse, so a span's only model call is the last in the list.
            may_wrap = total.model_calls == 1 and span.kind == "llm"
            if may_wrap and (not is_model_call or _wraps(node, *model_calls[-1])):
                merged_span = fill_usage(model_calls[-1][1], span)
                model_calls[-1], is_model_call = (model_calls[-1][0], merged_span), False
                total = _usage(merged_span)
        else:
            # A model call without usage counts too, unless a wrapper with usage is counted in its place.
            is_model_call = span.kind == "llm" and span.role != "repeat" and not total.model_calls
            if is_model_call and (with_usage := [w for w in _wrappers(node) if has_usage(w.span)]):
                is_model_call = False
                with_usage[0].chosen_calls = with_usage[0].chosen_calls + node.chosen_calls
        if is_model_call:
            model_calls.append((node, span))
            total = _plus(total, _usage(span))
        if node.parent and total.model_calls:
            usage_below[node.parent] = _plus(usage_below.get(node.parent, NO_USAGE), total)
    return model_calls[::-1]


def _usage(span: Span) -> UsageTotal:
    return UsageTotal(span.input_tokens or 0, span.output_tokens or 0, span.cost_usd or 0, 1)


def _plus(a: UsageTotal, b: UsageTotal) -> UsageTotal:
    if a is NO_USAGE:  # a shortcut for most sums
        return b
    input_tokens, output_tokens = a.input_tokens + b.input_tokens, a.output_tokens + b.output_tokens
    return UsageTotal(input_tokens, output_tokens, a.cost_usd + b.cost_usd, a.model_calls + b.model_calls)


def _repeats_total(span: Span, below: UsageTotal) -> bool:
    if span.input_tokens is None and span.output_tokens is None:
        return math.isclose(span.cost_usd or 0, below.cost_usd, rel_tol=1e-6)
    same_input = span.input_tokens in (None, below.input_tokens)
    return same_input and span.output_tokens in (None, below.output_tokens)


def _wraps(outer: Node, inner: Node, usage: Span) -> bool:
    """Whether two spans record one model call. `usage` is the inner span with the counts known so far."""
    pairs = ((outer.span.input_tokens, usage.input_tokens), (outer.span.output_tokens, usage.output_tokens))
    agree = all(None in pair or pair[0] == pair[1] for pair in pairs)
    return agree and usage.kind == "llm" and outer in _wrappers(inner)


def fill_usage(inner: Span, outer: Span) -> Span:
    gaps = {name: getattr(outer, name) for name in USAGE_FIELDS if getattr(inner, name) in (None, "")}
    return msgspec.structs.replace(inner, **gaps)


def _wrappers(node: Node) -> list[Node]:
    """Return the spans that other instrumentations may have put around the same model call."""
    wrappers: list[Node] = []
    ancestor, levels_left = node.parent, 4  # look at most four levels up
    while levels_left and ancestor and ancestor.span.kind in ("llm", "other"):
        if ancestor.span.kind == "llm":
            wrappers.append(ancestor)
        ancestor, levels_left = ancestor.parent, levels_left - 1
    return wrappers


def _chosen_by_parent_route(node: Node) -> list[Call]:
    """If the model call's parent is a routing decision, return the calls which that decision chose."""
    return node.parent.chosen_calls if node.parent and node.parent.span.kind == "route" else []


def _add_inside(call: Call, model_call: ModelCall) -> None:
    model_call.purpose, model_call.skills = "inside", _encode([call.skill]).decode()
    call.model = call.model or model_call.model
    call.input_tokens += model_call.input_tokens or 0
    call.output_tokens += model_call.output_tokens or 0
    call.cached_input_tokens += model_call.cached_input_tokens or 0
    if model_call.cost_usd is None:
        call.unpriced += 1
    else:
        call.priced += 1
        call.cost_usd += model_call.cost_usd


def _add_routing(calls: list[Call], model_call: ModelCall) -> None:
    for call in calls:
        if model_call.cost_usd is None:
            call.routing_unpriced += 1 / len(calls)
        else:
            call.routing_priced += 1 / len(calls)
            call.routing_cost_usd += model_call.cost_usd / len(calls)
    model_call.purpose, model_call.skills = "routing", _encode([call.skill for call in calls]).decode()
