"""Linking each call to the decision that chose it, its context, and the decision that came next.

A decider is a span that can choose a skill: a model call or a routing decision. A call's chooser is the
decider that chose it.
"""

from bisect import bisect_left
from collections import defaultdict
from operator import attrgetter

import msgspec

from ingest.process.trace import fallbacks
from ingest.process.trace.tree import CLOCK_SLACK_US, Node, TraceTree
from skillops.telemetry.rows import Call
from skillops.telemetry.spans import Span, decode_requested

# Only this many deciders before and after a call are tried, so that assembly takes linear time.
MAX_DECIDERS_TRIED = 8

_start_us = attrgetter("span.start_us")

# The enclosing call and the agent. Sub-agents may run in parallel, so a call looks among its own agent's
# deciders first, and then among all that have its enclosing call.
DeciderKey = tuple[Node | None, Node | None]


def link(tree: TraceTree) -> None:
    deciders: dict[DeciderKey | Node | None, list[Node]] = defaultdict(list)
    by_call_id: dict[str, Node] = {}
    requested_names: dict[Node, set[str]] = {}
    request = ""
    for node in tree.in_start_order:
        span = node.span
        request = request or span.context
        if span.kind == "route" or (span.kind == "llm" and span.role != "embedding"):
            deciders[node.enclosing_call, node.agent].append(node)
            deciders[node.enclosing_call].append(node)
            if span.requested:
                names = requested_names[node] = set()
                for call_id, name in decode_requested(span.requested):
                    names.add(name)
                    if call_id:
                        by_call_id[call_id] = node
        elif call := node.call:
            chooser = by_call_id.get(span.call_id)
            # The model did not choose a fallback that the runtime made, unless the call id says so.
            if not (chooser or call.fallback or call.trigger == "user"):
                earlier_deciders = deciders[node.enclosing_call, node.agent] or deciders[node.enclosing_call]
                chooser = _find_chooser(node, earlier_deciders, requested_names)
            if chooser:
                node.chosen_by, call.chosen_by = chooser, chooser.span.span_id
                chooser.chosen_calls.append(call)
                route = chooser.parent if chooser.span.kind == "llm" else chooser
                if route and route.span.kind == "route":
                    call.candidates = call.candidates or route.span.candidates
                    call.confidence = route.span.confidence if call.confidence is None else call.confidence
            first_attempt = tree.nodes.get(call.fallback_of)
            call.context = (
                call.context
                or (chooser.span.context if chooser else "")
                or (first_attempt.call.context if first_attempt and first_attempt.call else "")
                or node.context
                or request
            )
    for node, call in tree.calls:
        sender_gave_next = call.next_action or call.next_text or call.next_skill
        if call.status in ("success", "failed") and not sender_gave_next:
            nearby_deciders = deciders[node.enclosing_call, node.agent] or deciders[node.enclosing_call]
            _set_next_decision(node, call, nearby_deciders)


def _find_chooser(node: Node, deciders: list[Node], requested_names: dict[Node, set[str]]) -> Node | None:
    """Find which of the earlier `deciders` chose a call, when no call id links them."""
    span, parent = node.span, node.parent
    if parent and parent.span.kind in ("llm", "route"):
        # A parent that runs a loop holds many model calls, and the latest of them chose this call.
        return deciders[-1] if deciders and deciders[-1].parent is parent else parent
    recent = deciders[: -MAX_DECIDERS_TRIED - 1 : -1]
    for decider in recent:
        if decider.span.next_skill == span.name and not decider.span.requested:
            return decider
        if decider.span.requested:
            if span.name in requested_names[decider]:
                return decider
        elif not decider.span.next_skill and decider.span.end_us <= span.start_us + CLOCK_SLACK_US:
            return decider
    # Nothing says what the model asked for, so take the latest decider.
    return recent[0] if recent and not (recent[0].span.requested or recent[0].span.next_skill) else None


def _set_next_decision(node: Node, call: Call, deciders: list[Node]) -> None:
    """Copy to the call what the first decider after it chose: to respond, retry or call another skill."""
    start_us, nearly_end_us = node.span.start_us, node.span.end_us - CLOCK_SLACK_US
    index = bisect_left(deciders, nearly_end_us if nearly_end_us > start_us else start_us, key=_start_us)
    following = deciders[index : index + MAX_DECIDERS_TRIED]
    for decider in following:
        span = decider.span
        if decider is node.chosen_by or span.status in ("failed", "cancelled"):
            continue
        if not _has_decision(decider):
            decider = _child_with_decision(decider, following)
            span = decider.span
        skill = decider.chosen_calls[0].skill if decider.chosen_calls else span.next_skill
        if skill and span.next_action in ("", "respond", "call_skill"):
            is_retry = (
                call.status == "failed"
                and skill == call.skill
                and (not decider.chosen_calls or fallbacks.same_request(call, decider.chosen_calls[0]))
            )
            call.next_action = "retry" if is_retry else "call_skill"
        else:
            call.next_action = span.next_action or ("respond" if span.kind == "llm" else "")
        call.next_skill, call.next_text = skill, reply_text(span)
        call.context = call.context or span.context
        return


def _child_with_decision(decider: Node, following: list[Node]) -> Node:
    """Return the child (such as a router's model call) that holds the decision, or else the decider."""
    return next((node for node in following if node.parent is decider and _has_decision(node)), decider)


def _has_decision(node: Node) -> bool:
    return bool(node.chosen_calls or node.span.next_action or node.span.next_skill or node.span.next_text)


def reply_text(span: Span) -> str:
    """Return what a model call or an agent said to the user."""
    if not span.next_text and span.kind != "skill" and span.result.startswith('"'):
        return msgspec.json.decode(span.result, type=str)
    return span.next_text


def final_reply(tree: TraceTree) -> str:
    """Return what the user was told: by the agent, or else by the last span that said anything."""
    last_text = ""
    for node in tree.in_start_order:
        span = node.span
        is_to_user = node.enclosing_call is None and span.next_action not in ("call_skill", "retry")
        if is_to_user and (text := reply_text(span)):
            if span.kind == "agent":
                return text
            last_text = text
    return last_text
