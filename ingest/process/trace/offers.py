"""Finding the tools that were on offer when a call was chosen."""

import msgspec

from ingest.common import tools
from ingest.common.tools import NO_TOOLS, Tools
from ingest.process.trace.tree import Node, TraceTree


def fill_candidates(tree: TraceTree) -> None:
    """Give each call without candidates the names of the tools that its chooser was offered."""
    offers: dict[Node, Tools] = {}
    inner_offers: dict[Node | None, Tools] | None = None
    for node, call in tree.calls:
        if call.candidates or not (chooser := node.chosen_by):
            continue
        if (offer := offers.get(chooser)) is None:
            if not (offer := _own_offer(chooser)):
                inner_offers = _inner_offers(tree) if inner_offers is None else inner_offers
                offer = inner_offers.get(chooser) or _outer_offer(chooser)
            offers[chooser] = offer
        # A call that is not in the list either is invented, or has a name on its span that models never see.
        if offer and (node.span.name in offer or (call.status == "failed" and _asked_for(chooser, node))):
            call.candidates = offer.names_json


def _own_offer(node: Node) -> Tools:
    defined = tools.defined_by(node.span)
    return defined if defined.is_complete else NO_TOOLS


def _inner_offers(tree: TraceTree) -> dict[Node | None, Tools]:
    """Return offers by the span around them: a framework's model call may wrap the client library's."""
    nested = (node for node in tree.top_down if node.parent and node.parent.span.kind in ("llm", "route"))
    return {node.parent: offer for node in nested if node.span.kind == "llm" and (offer := _own_offer(node))}


def _outer_offer(chooser: Node) -> Tools:
    """Return the offer on the span around a model call, or on its agent, unless a call lies between them."""
    for outer in (chooser.parent, chooser.agent):
        if outer and outer.enclosing_call is chooser.enclosing_call and (offer := _own_offer(outer)):
            return offer
    return NO_TOOLS


def _asked_for(chooser: Node, node: Node) -> bool:
    requested = chooser.span.requested
    return not requested or f"{msgspec.json.encode(node.span.name).decode()}]" in requested
