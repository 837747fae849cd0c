"""Assigning each model call's tokens and cost to one purpose: inside a skill, routing, or answering.

Several spans may report the same usage, such as an agent span that repeats its children's total, or two
instrumentations of one model call. Each token is counted once.
"""

import math

import msgspec

from ingest.process.trace.tree import Node, TraceTree
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.rows import Call, ModelCall
from skillops.telemetry.spans import Span


class Total(msgspec.Struct, gc=False):
    """The usage counted at or below a span. Not a NamedTuple, which is slow to create."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0  # as the sender stated it
    model_calls: int = 0


NO_USAGE = Total()
_encode = msgspec.json.Encoder().encode
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "cost_usd")


def has_usage(span: Span) -> bool:
    return span.input_tokens is not None or span.output_tokens is not None or span.cost_usd is not None


def assign(tree: TraceTree, prices: PriceBook) -> list[ModelCall]:
    """Return the trace's model calls, and add the usage of each to the calls that it was spent on."""
    model_calls = []
    spent: dict[str, list[tuple[object, ...]]] = {}
    for node, span in _model_call_spans(tree):
        model, chosen = span.model, node.chosen_calls
        for wrapper in _wrappers(node):
            model, chosen = model or wrapper.span.model, chosen + wrapper.chosen_calls
        model_call = ModelCall(span.trace_id, span.span_id, span.start_us)
        model_call.user_id, model_call.session_id, model_call.channel, model_call.environment = node.caller
        model_call.model, model_call.cost_usd = model, prices.cost(span, model)
        model_call.input_tokens, model_call.output_tokens = span.input_tokens, span.output_tokens
        model_call.cached_input_tokens = span.cached_input_tokens
        if owner := node.call or (node.enclosing_call and node.enclosing_call.call):
            _add_inside(owner, model_call)
            spent.setdefault(owner.span_id, []).append(_share(model_call, 1))
            if span.kind == "llm":
                owner.model_ms += span.duration_ms or 0
        elif chosen := chosen or _chosen_by_parent_route(node):
            _add_routing(chosen, model_call)
            share = _share(model_call, len(chosen))
            for call in chosen:
                spent.setdefault(call.span_id, []).append(share)
        model_calls.append(model_call)
    for _, call in tree.calls:
        if shares := spent.get(call.span_id):
            call.spent = _encode(shares).decode()
    return model_calls


def _share(row: ModelCall, shared_by: int) -> tuple[object, ...]:
    """Return one entry of `Call.spent`. The order of its values is stored."""
    return row.model, row.purpose, shared_by, row.cost_usd, row.input_tokens, row.output_tokens


def _model_call_spans(tree: TraceTree) -> list[tuple[Node, Span]]:
    """Return one node for each model call, and its span completed with the usage from its wrappers."""
    below: dict[Node, Total] = {}
    found: list[tuple[Node, Span]] = []
    for node in tree.top_down[::-1]:
        span, total = node.span, below.get(node, NO_USAGE)
        if has_usage(span):
            is_model_call = not (total.model_calls and _repeats_total(span, total))
            # The walk is depth first in reverse, so a span's only model call is the one found last.
            may_wrap = total.model_calls == 1 and span.kind == "llm"
            if may_wrap and (not is_model_call or _wraps(node, *found[-1])):
                known = _fill_usage(found[-1][1], span)
                found[-1], is_model_call = (found[-1][0], known), False
                total = _usage(known)
        else:
            # A model call without usage counts too, unless a wrapper has the usage and counts for it.
            is_model_call = span.kind == "llm" and not total.model_calls
            if is_model_call and (with_usage := [each for each in _wrappers(node) if has_usage(each.span)]):
                is_model_call = False
                with_usage[0].chosen_calls = with_usage[0].chosen_calls + node.chosen_calls
        if is_model_call:
            found.append((node, span))
            total = _plus(total, _usage(span))
        if node.parent and total.model_calls:
            below[node.parent] = _plus(below.get(node.parent, NO_USAGE), total)
    return found[::-1]


def _usage(span: Span) -> Total:
    return Total(span.input_tokens or 0, span.output_tokens or 0, span.cost_usd or 0, 1)


def _plus(a: Total, b: Total) -> Total:
    if a is NO_USAGE:  # a shortcut for most sums
        return b
    input_tokens, output_tokens = a.input_tokens + b.input_tokens, a.output_tokens + b.output_tokens
    return Total(input_tokens, output_tokens, a.cost_usd + b.cost_usd, a.model_calls + b.model_calls)


def _repeats_total(span: Span, below: Total) -> bool:
    if span.input_tokens is None and span.output_tokens is None:
        return math.isclose(span.cost_usd or 0, below.cost_usd, rel_tol=1e-6)
    same_input = span.input_tokens in (None, below.input_tokens)
    return same_input and span.output_tokens in (None, below.output_tokens)


def _wraps(outer: Node, inner: Node, known: Span) -> bool:
    """Whether two spans record one model call: they agree on every count that both have."""
    pairs = ((outer.span.input_tokens, known.input_tokens), (outer.span.output_tokens, known.output_tokens))
    agree = all(None in pair or pair[0] == pair[1] for pair in pairs)
    return agree and known.kind == "llm" and outer in _wrappers(inner)


def _fill_usage(inner: Span, outer: Span) -> Span:
    gaps = {name: getattr(outer, name) for name in _USAGE_FIELDS if getattr(inner, name) is None}
    return msgspec.structs.replace(inner, **gaps)


def _wrappers(node: Node) -> list[Node]:
    """Return the spans that other instrumentations may have put around the same model call."""
    wrappers: list[Node] = []
    above, steps = node.parent, 4
    while steps and above and above.span.kind in ("llm", "other"):
        if above.span.kind == "llm":
            wrappers.append(above)
        above, steps = above.parent, steps - 1
    return wrappers


def _chosen_by_parent_route(node: Node) -> list[Call]:
    """Return the calls chosen by the routing decision that made this model call, if one did."""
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
