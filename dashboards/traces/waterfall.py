"""The waterfall's rows. They are built here because a template takes seconds over 10,000 of them."""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboards.common import labels
from dashboards.traces.nodes import Node, Nodes
from skillops.core import formatting

# Deeper rows stop moving right, and state their depth.
MAX_INDENT = 10
# The browser lays out only the blocks in view.
BLOCK = 100
# Without scripts, a link to a row past the first screen scrolls back to it.
FIRST_SCREEN = 15

ROW = (
    '<a class="span {classes}" role="treeitem" aria-level="{level}" href="{href}" data-id="{id}"{state}>'
    '<span class="label" style="--indent:{indent}"><i class="twist"></i>{mark}'
    '<b title="{name}">{name}</b>{notes}</span>'
    '<span class="figure">{confidence}</span><span class="figure">{duration}</span>'
    '<span class="track">{bar}</span></a>'
)


@dataclass
class Waterfall:
    nodes: Nodes
    selected: Node
    link: str  # this page's address, ready for a span's id to be added
    matches: Collection[Node] | None = None

    def __post_init__(self) -> None:
        nodes = self.nodes
        self.extent_us = (
            max(node.span.end_us for node in nodes.top_down) - nodes.start_us if nodes.timed else 0
        )
        self._marks = {
            status: format_html(
                '<i class="mark {0}" role="img" aria-label="{1}" title="{1}"></i>', status, word
            )
            for status, word in labels.STATUS.items()
        }
        self._kinds = {
            kind: format_html('<i class="kind">{}</i>', word) for kind, word in labels.KIND.items()
        }

    @property
    def extent_ms(self) -> float:
        return self.extent_us / 1000

    def rows(self) -> SafeString:
        shown = self._shown()
        parents = {node.parent for node in shown}
        rows = [self._row(node, number, node in parents) for number, node in enumerate(shown)]
        blocks = (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK))
        return mark_safe(
            "".join(
                f'<div role="none" style="--rows:{len(block)}">{"".join(block)}</div>' for block in blocks
            )
        )

    def _shown(self) -> list[Node]:
        """A search keeps its matches and the spans above them."""
        if self.matches is None:
            return self.nodes.top_down
        kept: set[Node | None] = set(self.matches)
        for node in reversed(self.nodes.top_down):
            if node in kept:
                kept.add(node.parent)
        return [node for node in self.nodes.top_down if node in kept]

    def _row(self, node: Node, number: int, has_children: bool) -> SafeString:
        span = node.span
        classes = ["call" if node.call else f"is-{span.kind}", node.status]
        if self.matches is not None:
            classes.append("match" if node in self.matches else "around")
        state = ' id="selected" aria-selected="true"' if node is self.selected else ""
        if has_children:
            state += ' aria-expanded="true"'
        if node.failed and not node.folded:
            state += " data-failure"
        marked = node.call or node.status in ("failed", "paused", "cancelled")
        return format_html(
            ROW,
            classes=" ".join(classes),
            level=node.depth + 1,
            href=self.link + quote(span.span_id, safe="") + ("#selected" if number > FIRST_SCREEN else ""),
            id=span.span_id,
            state=mark_safe(state),
            indent=min(node.depth, MAX_INDENT),
            mark=self._marks[node.status] if marked else mark_safe('<i class="mark"></i>'),
            name=node.name,
            notes=self._notes(node),
            confidence=node.confidence,
            duration=formatting.duration(span.duration_ms),
            bar=self._bar(node),
        )

    def _notes(self, node: Node) -> SafeString:
        facts, notes = node.facts, []
        if node.depth > MAX_INDENT:
            notes.append(_badge("", _("level %d") % (node.depth + 1)))
        if node.folded:
            notes.append(_badge("", _("same call")))
        elif node.span.kind not in ("skill", "other") and (node.span.name or node.span.model):
            notes.append(self._kinds[node.span.kind])
        if node.failed and facts.error_class:
            notes.append(_badge("bad", labels.ERROR_CLASS.get(facts.error_class, facts.error_class)))
        if node.status == "paused":
            notes.append(_badge("warn", labels.STATUS["paused"]))
        if node.status == "cancelled":
            notes.append(_badge("", labels.STATUS["cancelled"]))
        if note := node.fallback_note:
            notes.append(_badge(*note))
        if node.span.kind == "other" and node.span.next_action in ("ask_user", "handoff", "stop"):
            notes.append(_badge("warn", labels.ACTION[node.span.next_action]))
        notes += (_badge(finding.tone, finding.label) for finding in node.findings)
        if node.orphan:
            notes.append(_badge("warn", _("parent missing")))
        if count := node.failures_below:
            hidden = ngettext("%d failure inside", "%d failures inside", count) % count
            notes.append(_badge("bad hides", hidden))
        return mark_safe("".join(notes))

    def _bar(self, node: Node) -> SafeString:
        if not self.extent_us:
            return mark_safe("")
        span = node.span
        left = 100 * (span.start_us - self.nodes.start_us) / self.extent_us
        if span.duration_ms is None:
            return mark_safe(f'<i class="instant" style="left:{left:.2f}%"></i>')
        width = 100 * (span.end_us - span.start_us) / self.extent_us
        return mark_safe(f'<i class="lasts" style="left:{left:.2f}%;width:{width:.2f}%"></i>')


def _badge(tone: str, text: object) -> SafeString:
    return format_html('<span class="badge {}">{}</span>', tone, text)
