"""Finding the tools that were on offer when a call was chosen."""

from functools import cached_property

import msgspec

from ingest.common import tools
from ingest.common.tools import NO_TOOLS, Tools
from ingest.process.trace.tree import Node, TraceTree


class Offers:
    """The tools that each of a trace's deciders was offered."""

    def __init__(self, tree: TraceTree) -> None:
        self._tree = tree
        self._found: dict[Node | None, Tools] = {None: NO_TOOLS}

    def to(self, chooser: Node | None) -> Tools:
        if chooser and chooser not in self._found:
            self._found[chooser] = _own_offer(chooser) or self._inner.get(chooser) or _outer_offer(chooser)
        return self._found[chooser]

    @cached_property
    def _inner(self) -> dict[Node | None, Tools]:
        """Offers by the span around them: that of a client library's model call, or of its log records."""
        return {
            node.parent: offer
            for node in self._tree.top_down
            if node.parent
            and node.parent.span.kind in ("llm", "route")
            and (node.span.kind == "llm" or node.span.role == "messages")
            and (offer := _own_offer(node))
        }


def fill_candidates(tree: TraceTree) -> None:
    """Give each call without candidates the names of the tools that its chooser was offered.

    Also note which definition of its own tool that was.
    """
    offers = Offers(tree)
    for node, call in tree.calls:
        if not (chooser := node.chosen_by):
            continue
        offer = offers.to(chooser)
        if (tool := offer.get(node.span.name)) and tool.known_parts:
            call.shown = tool.digest
        if call.candidates:
            continue
        # A call that is not in the list either is invented, or has a name on its span that models never see.
        if offer and (node.span.name in offer or (call.status == "failed" and _asked_for(chooser, node))):
            call.candidates = offer.names_json


def _own_offer(node: Node) -> Tools:
    defined = tools.defined_by(node.span)
    return defined if defined.is_complete else NO_TOOLS


def _outer_offer(chooser: Node) -> Tools:
    """Return the offer on the span around a model call, or on its agent, unless a call lies between them."""
    for outer in (chooser.parent, chooser.agent):
        if outer and outer.enclosing_call is chooser.enclosing_call and (offer := _own_offer(outer)):
            return offer
    return NO_TOOLS


def _asked_for(chooser: Node, node: Node) -> bool:
    requested = chooser.span.requested
    return not requested or f"{msgspec.json.encode(node.span.name).decode()}]" in requested
