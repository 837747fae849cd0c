"""Which model call chose each call, in what context, and what was decided next."""

from bisect import bisect_left
from collections import defaultdict
from operator import attrgetter

import msgspec

from ingest.process.trace import fallbacks
from ingest.process.trace.tree import CLOCK_SLACK_US, Node, TraceTree
from skillops.telemetry.rows import Call
from skillops.telemetry.spans import Span

# How many model calls are tried on each side of a call, so that a huge trace settles in linear time.
REACH = 8

_requested = msgspec.json.Decoder(list[tuple[str, str]]).decode
_start = attrgetter("span.start_us")

# Sub-agents may run side by side, so a call looks among its own agent's model calls first.
Stage = tuple[Node | None, Node | None]


def link(outline: TraceTree) -> None:
    deciders: dict[Stage | Node | None, list[Node]] = defaultdict(list)
    by_call_id: dict[str, Node] = {}
    asked_for: dict[Node, set[str]] = {}
    request = ""
    for node in outline.in_start_order:
        span = node.span
        request = request or span.context
        if span.kind == "route" or (span.kind == "llm" and span.role != "embedding"):
            deciders[node.inside, node.agent].append(node)
            deciders[node.inside].append(node)
            if span.requested:
                names = asked_for[node] = set()
                for call_id, name in _requested(span.requested):
                    names.add(name)
                    if call_id:
                        by_call_id[call_id] = node
        elif call := node.call:
            chooser = by_call_id.get(span.call_id)
            # A runtime's own retry or stand-in was not the model's choice, unless its id says so.
            if not (chooser or call.fallback):
                earlier = deciders[node.inside, node.agent] or deciders[node.inside]
                chooser = _chooser(node, earlier, asked_for)
            if chooser:
                node.chooser, call.chosen_by = chooser, chooser.span.span_id
                chooser.chose.append(call)
                route = chooser.parent if chooser.span.kind == "llm" else chooser
                if route and route.span.kind == "route":
                    call.candidates = call.candidates or route.span.candidates
                    call.confidence = route.span.confidence if call.confidence is None else call.confidence
            first_attempt = outline.nodes.get(call.fallback_of)
            call.context = (
                call.context
                or (chooser.span.context if chooser else "")
                or (first_attempt.call.context if first_attempt and first_attempt.call else "")
                or node.context
                or request
            )
    for node, call in outline.calls:
        if not (call.next_action or call.next_text or call.next_skill) and call.status in (
            "success",
            "failed",
        ):
            _take_next(node, call, deciders[node.inside, node.agent] or deciders[node.inside])


def _chooser(node: Node, earlier: list[Node], asked_for: dict[Node, set[str]]) -> Node | None:
    span, parent = node.span, node.parent
    if parent and parent.span.kind in ("llm", "route"):
        # One that runs a loop holds many model calls, and the latest is the one that chose.
        return earlier[-1] if earlier and earlier[-1].parent is parent else parent
    recent = earlier[: -REACH - 1 : -1]
    for candidate in recent:
        if candidate.span.next_skill == span.name and not candidate.span.requested:
            return candidate
        if candidate.span.requested:
            if span.name in asked_for[candidate]:
                return candidate
        elif not candidate.span.next_skill and candidate.span.end_us <= span.start_us + CLOCK_SLACK_US:
            return candidate
    # Nothing says what the model asked for, so the order has to do.
    return recent[0] if recent and not (recent[0].span.requested or recent[0].span.next_skill) else None


def _take_next(node: Node, call: Call, deciders: list[Node]) -> None:
    start_us, nearly_end_us = node.span.start_us, node.span.end_us - CLOCK_SLACK_US
    first = bisect_left(deciders, nearly_end_us if nearly_end_us > start_us else start_us, key=_start)
    following = deciders[first : first + REACH]
    for decider in following:
        span = decider.span
        if decider is node.chooser or span.status in ("failed", "cancelled"):
            continue
        if not _decided(decider):
            decider = _better_informed(decider, following)
            span = decider.span
        skill = decider.chose[0].skill if decider.chose else span.next_skill
        if skill and span.next_action in ("", "respond", "call_skill"):
            again = (
                call.status == "failed"
                and skill == call.skill
                and (not decider.chose or fallbacks.same_request(call, decider.chose[0]))
            )
            call.next_action = "retry" if again else "call_skill"
        else:
            call.next_action = span.next_action or ("respond" if span.kind == "llm" else "")
        call.next_skill, call.next_text = skill, reply_text(span)
        call.context = call.context or span.context
        return


def _better_informed(decider: Node, following: list[Node]) -> Node:
    """The span of another instrumentation, or a router's own model call, may know more."""
    return next((node for node in following if node.parent is decider and _decided(node)), decider)


def _decided(node: Node) -> bool:
    return bool(node.chose or node.span.next_action or node.span.next_skill or node.span.next_text)


def reply_text(span: Span) -> str:
    """What a model call or an agent told the user."""
    if not span.next_text and span.kind != "skill" and span.result.startswith('"'):
        return msgspec.json.decode(span.result, type=str)
    return span.next_text


def final_reply(outline: TraceTree) -> str:
    """What the user was told: by the agent, or else by the last span that spoke."""
    last = ""
    for node in outline.in_start_order:
        span = node.span
        if (
            node.inside is None
            and span.next_action not in ("call_skill", "retry")
            and (text := reply_text(span))
        ):
            if span.kind == "agent":
                return text
            last = text
    return last
