"""Counting every token once: inside a skill, else as routing, else as answering."""

import math

import msgspec

from ingest.process.trace.tree import Node, TraceTree
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.rows import Call, ModelCall
from skillops.telemetry.spans import Span

# Input tokens, output tokens, stated cost and model calls, counted at or below a span.
Total = tuple[int, int, float, int]
NOTHING: Total = (0, 0, 0, 0)
_encode = msgspec.json.Encoder().encode
_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "cost_usd")


def has_usage(span: Span) -> bool:
    return span.input_tokens is not None or span.output_tokens is not None or span.cost_usd is not None


def attribute(outline: TraceTree, prices: PriceBook) -> list[ModelCall]:
    """The trace's model calls, each added to the calls that it was spent on."""
    charges = []
    spent: dict[str, list[tuple[object, ...]]] = {}
    for node, span in _spenders(outline):
        model, chose = span.model, node.chose
        for wrapper in _wrappers(node):
            model, chose = model or wrapper.span.model, chose + wrapper.chose
        charge = ModelCall(span.trace_id, span.span_id, span.start_us)
        charge.user_id, charge.session_id, charge.channel, charge.environment = node.identity
        charge.model, charge.cost_usd = model, prices.cost(span, model)
        charge.input_tokens, charge.output_tokens = span.input_tokens, span.output_tokens
        charge.cached_input_tokens = span.cached_input_tokens
        if owner := node.call or (node.inside and node.inside.call):
            _spend_inside(owner, charge)
            spent.setdefault(owner.span_id, []).append(_share(charge, 1))
            if span.kind == "llm":
                owner.model_ms += span.duration_ms or 0
        elif chose := chose or _route_above(node):
            _spend_on_routing(chose, charge)
            share = _share(charge, len(chose))
            for call in chose:
                spent.setdefault(call.span_id, []).append(share)
        charges.append(charge)
    for _, call in outline.calls:
        if shares := spent.get(call.span_id):
            call.spent = _encode(shares).decode()
    return charges


def _share(charge: ModelCall, among: int) -> tuple[object, ...]:
    return charge.model, charge.purpose, among, charge.cost_usd, charge.input_tokens, charge.output_tokens


def _spenders(outline: TraceTree) -> list[tuple[Node, Span]]:
    """The spans that stand for one model call each, with all that is known of that call's usage."""
    below: dict[Node, Total] = {}
    spenders: list[tuple[Node, Span]] = []
    for node in outline.top_down[::-1]:
        span, total = node.span, below.get(node, NOTHING)
        if has_usage(span):
            counts = not (total[3] and _repeats(span, total))
            # Depth first and backwards: the only model call below a span is the one found last.
            if total[3] == 1 and span.kind == "llm" and (not counts or _wraps(node, *spenders[-1])):
                known = _completed(spenders[-1][1], span)
                spenders[-1], counts = (spenders[-1][0], known), False
                total = (known.input_tokens or 0, known.output_tokens or 0, known.cost_usd or 0, 1)
        else:
            # A model call without usage counts once too, by whichever of its spans knows the usage.
            counts = span.kind == "llm" and not total[3]
            if counts and (wrapper := next((w for w in _wrappers(node) if has_usage(w.span)), None)):
                counts, wrapper.chose = False, wrapper.chose + node.chose
        if counts:
            spenders.append((node, span))
            own = (span.input_tokens or 0, span.output_tokens or 0, span.cost_usd or 0, 1)
            total = _plus(total, own) if total[3] else own
        if node.parent and total[3]:
            below[node.parent] = _plus(below[node.parent], total) if node.parent in below else total
    return spenders[::-1]


def _plus(a: Total, b: Total) -> Total:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def _repeats(span: Span, below: Total) -> bool:
    if span.input_tokens is None and span.output_tokens is None:
        return math.isclose(span.cost_usd or 0, below[2], rel_tol=1e-6)
    return span.input_tokens in (None, below[0]) and span.output_tokens in (None, below[1])


def _wraps(outer: Node, inner: Node, known: Span) -> bool:
    """Two spans of one model call agree on every count that both have, though one may lack some."""
    pairs = ((outer.span.input_tokens, known.input_tokens), (outer.span.output_tokens, known.output_tokens))
    return known.kind == "llm" and outer in _wrappers(inner) and all(None in p or p[0] == p[1] for p in pairs)


def _completed(inner: Span, outer: Span) -> Span:
    gaps = {name: getattr(outer, name) for name in _USAGE if getattr(inner, name) is None}
    return msgspec.structs.replace(inner, **gaps)


def _wrappers(node: Node) -> list[Node]:
    """Other instrumentations' spans around the same model call."""
    wrappers: list[Node] = []
    above, steps = node.parent, 4
    while steps and above and above.span.kind in ("llm", "other"):
        if above.span.kind == "llm":
            wrappers.append(above)
        above, steps = above.parent, steps - 1
    return wrappers


def _route_above(node: Node) -> list[Call]:
    """A model call made by a routing decision was spent on what that decision chose."""
    return node.parent.chose if node.parent and node.parent.span.kind == "route" else []


def _spend_inside(call: Call, charge: ModelCall) -> None:
    charge.purpose, charge.skills = "inside", _encode([call.skill]).decode()
    call.model = call.model or charge.model
    call.input_tokens += charge.input_tokens or 0
    call.output_tokens += charge.output_tokens or 0
    call.cached_input_tokens += charge.cached_input_tokens or 0
    if charge.cost_usd is None:
        call.unpriced += 1
    else:
        call.priced += 1
        call.cost_usd += charge.cost_usd


def _spend_on_routing(calls: list[Call], charge: ModelCall) -> None:
    skills = []
    for call in calls:
        skills.append(call.skill)
        if charge.cost_usd is None:
            call.routing_unpriced += 1 / len(calls)
        else:
            call.routing_priced += 1 / len(calls)
            call.routing_cost_usd += charge.cost_usd / len(calls)
    charge.purpose, charge.skills = "routing", _encode(skills).decode()
