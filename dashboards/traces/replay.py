"""A trace as a story: its calls in the order they ran, each with the calls it made inside it."""

from collections import defaultdict
from dataclasses import dataclass

import msgspec

from dashboards.common.tags import brief, pretty
from dashboards.traces.nodes import Node, Nodes
from skillops.core.escaped_json import readable

MAX_INDENT = 5
EXCERPT_LENGTH = 600


@dataclass
class Step:
    """A call that made others is told in two steps: it begins before them and ends after them."""

    node: Node
    indent: int
    begins: bool = True
    ends: bool = True
    context: str = ""  # only where it differs from what the reader last saw
    reply_follows: bool = False  # its next decision's text is the reply, which ends the story

    @property
    def params(self) -> str:
        return _excerpt(self.node.facts.params)

    @property
    def result(self) -> str:
        return _excerpt(self.node.facts.result)


def _excerpt(stored: str) -> str:
    """JSON as running text, so that a step stays a few lines tall. The side panel has all of it."""
    text = msgspec.json.format(stored, indent=0) if stored.startswith(("{", "[")) else pretty(stored)
    return brief(text, EXCERPT_LENGTH)


def whole_reply(nodes: Nodes, start: str) -> str:
    """The trace's summary keeps only the start of a long reply."""
    start = readable(start)
    texts = [readable(node.facts.next_text) for node in nodes.top_down]
    texts += (pretty(node.span.result) for node in nodes.top_down if node.span.result.startswith('"'))
    return min((text for text in texts if text.startswith(start)), key=len, default=start)


def steps(nodes: Nodes, *, request: str, reply: str) -> list[Step]:
    inside: dict[Node | None, list[Node]] = defaultdict(list)
    for node in reversed(nodes.in_start_order):
        if _told(node):
            inside[node.inside].append(node)
    told, seen = [], request
    stack = [Step(node, 0) for node in inside[None]]
    while stack:
        step = stack.pop()
        node = step.node
        told.append(step)
        step.reply_follows = readable(node.facts.next_text) == reply
        if step.begins and node.call and node.call.context not in ("", seen, request):
            seen = step.context = node.call.context
        if step.begins and inside[node]:
            step.ends = False
            stack.append(Step(node, step.indent, begins=False))
            stack += (Step(nested, min(step.indent + 1, MAX_INDENT)) for nested in inside[node])
    return told


def _told(node: Node) -> bool:
    """Calls, dead ends, and failures that no call accounts for."""
    if node.call or node.exhausted:
        return True
    return node.failed and not node.failures_below and not (node.inside and node.inside.failed)
