"""The replay view of a trace: its calls as steps in the order they ran, with nested calls indented."""

from collections import defaultdict
from dataclasses import dataclass

import msgspec

from dashboards.common.tags import brief, pretty
from dashboards.traces.nodes import SpanNode, SpanNodes
from skillops.core.escaped_json import readable

MAX_INDENT = 5
EXCERPT_LENGTH = 600


@dataclass
class Step:
    """One entry of the replay. A call with nested calls has two: one before them, and one after them."""

    node: SpanNode
    indent: int
    begins: bool = True  # shows the call's start: its context and params
    ends: bool = True  # shows the call's end: its result and next decision
    context: str = ""  # empty unless it differs from the last context shown
    decides_final_reply: bool = False  # the text of its next decision is the reply shown at the end

    @property
    def params(self) -> str:
        return _excerpt(self.node.record.params)

    @property
    def result(self) -> str:
        return _excerpt(self.node.record.result)


def _excerpt(stored: str) -> str:
    """JSON on one line and shortened, to keep a step small. The side panel shows the full value."""
    text = msgspec.json.format(stored, indent=0) if stored.startswith(("{", "[")) else pretty(stored)
    return brief(text, EXCERPT_LENGTH)


def full_reply(nodes: SpanNodes, reply_start: str) -> str:
    """Find the full reply among the spans, since the trace summary keeps only its start."""
    reply_start = readable(reply_start)
    texts = [readable(node.record.next_text) for node in nodes.top_down]
    texts += (pretty(node.span.result) for node in nodes.top_down if node.span.result.startswith('"'))
    return min((text for text in texts if text.startswith(reply_start)), key=len, default=reply_start)


def steps(nodes: SpanNodes, *, request: str, reply: str) -> list[Step]:
    children: dict[SpanNode | None, list[SpanNode]] = defaultdict(list)
    for node in reversed(nodes.in_start_order):
        if _is_step(node):
            children[node.enclosing_call].append(node)
    ordered_steps, last_context = [], request
    stack = [Step(node, 0) for node in children[None]]
    while stack:
        step = stack.pop()
        node = step.node
        ordered_steps.append(step)
        step.decides_final_reply = readable(node.record.next_text) == reply
        if step.begins and node.call and node.call.context not in ("", last_context, request):
            last_context = step.context = node.call.context
        if step.begins and children[node]:
            step.ends = False
            stack.append(Step(node, step.indent, begins=False))
            stack += (Step(nested, min(step.indent + 1, MAX_INDENT)) for nested in children[node])
    return ordered_steps


def _is_step(node: SpanNode) -> bool:
    """The replay shows calls, `exhausted` markers, and failures that are not part of a failed call."""
    if node.call or node.exhausted:
        return True
    in_failed_call = node.enclosing_call and node.enclosing_call.failed
    return node.failed and not node.failures_below and not in_failed_call
