"""Renders the waterfall's rows in Python, because a template takes seconds for 10,000 of them."""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboards.common import labels
from dashboards.traces.nodes import SpanNode, SpanNodes
from skillops.core import formatting

# Deeper rows are not indented further, and show their depth in a badge.
MAX_INDENT = 10
# Rows are grouped in blocks, so that the browser can skip the layout of those out of view.
ROWS_PER_BLOCK = 100
# The link of a later row has an anchor, so that without JavaScript the page scrolls back to it.
ROWS_ON_FIRST_SCREEN = 15

ICON_HTML = '<i class="mark {0}" role="img" aria-label="{1}" title="{1}"></i>'
ROW_HTML = (
    '<a class="span {classes}" role="treeitem" aria-level="{level}" href="{href}" data-id="{id}"{state}>'
    '<span class="label" style="--indent:{indent}"><i class="twist"></i>{mark}'
    '<b title="{name}">{name}</b>{notes}</span>'
    '<span class="figure">{confidence}</span><span class="figure">{duration}</span>'
    '<span class="track">{bar}</span></a>'
)


@dataclass
class Waterfall:
    nodes: SpanNodes
    selected: SpanNode
    link: str  # this page's URL, ending in `span=`
    matches: Collection[SpanNode] | None = None

    def __post_init__(self) -> None:
        nodes = self.nodes
        self.extent_us = (
            max(node.span.end_us for node in nodes.top_down) - nodes.start_us if nodes.has_durations else 0
        )
        self._icons = {name: format_html(ICON_HTML, name, text) for name, text in labels.STATUS.items()}
        self._kind_labels = {
            kind: format_html('<i class="kind">{}</i>', label) for kind, label in labels.KIND.items()
        }

    @property
    def extent_ms(self) -> float:
        return self.extent_us / 1000

    def rows(self) -> SafeString:
        shown = self._visible_nodes()
        parents = {node.parent for node in shown}
        rows = [self._row(node, number, node in parents) for number, node in enumerate(shown)]
        blocks = (rows[start : start + ROWS_PER_BLOCK] for start in range(0, len(rows), ROWS_PER_BLOCK))
        html = (f'<div role="none" style="--rows:{len(block)}">{"".join(block)}</div>' for block in blocks)
        return mark_safe("".join(html))

    def _visible_nodes(self) -> list[SpanNode]:
        """All spans, or during a search the matches and their ancestors."""
        if self.matches is None:
            return self.nodes.top_down
        kept: set[SpanNode | None] = set(self.matches)
        for node in reversed(self.nodes.top_down):
            if node in kept:
                kept.add(node.parent)
        return [node for node in self.nodes.top_down if node in kept]

    def _row(self, node: SpanNode, number: int, has_children: bool) -> SafeString:
        span = node.span
        classes = ["call" if node.call else f"is-{span.kind}", node.status]
        if self.matches is not None:
            classes.append("match" if node in self.matches else "around")
        state = ' id="selected" aria-selected="true"' if node is self.selected else ""
        if has_children:
            state += ' aria-expanded="true"'
        if node.failed and not node.is_duplicate:
            state += " data-failure"
        anchor = "#selected" if number > ROWS_ON_FIRST_SCREEN else ""
        marked = node.call or node.status in ("failed", "paused", "cancelled")
        return format_html(
            ROW_HTML,
            classes=" ".join(classes),
            level=node.depth + 1,
            href=self.link + quote(span.span_id, safe="") + anchor,
            id=span.span_id,
            state=mark_safe(state),
            indent=min(node.depth, MAX_INDENT),
            mark=self._icons[node.status] if marked else mark_safe('<i class="mark"></i>'),
            name=node.name,
            notes=self._badges(node),
            confidence=node.confidence,
            duration=formatting.duration(span.duration_ms),
            bar=self._bar(node),
        )

    def _badges(self, node: SpanNode) -> SafeString:
        record, notes = node.record, []
        if node.depth > MAX_INDENT:
            notes.append(_badge("", _("level %d") % (node.depth + 1)))
        if node.is_duplicate:
            notes.append(_badge("", _("same call")))
        elif node.span.kind not in ("skill", "other") and (node.span.name or node.span.model):
            notes.append(self._kind_labels[node.span.kind])
        if node.failed and record.error_class:
            notes.append(_badge("bad", labels.ERROR_CLASS.get(record.error_class, record.error_class)))
        if node.status in ("paused", "cancelled"):
            notes.append(_badge("warn" if node.status == "paused" else "", labels.STATUS[node.status]))
        if note := node.fallback_note:
            notes.append(_badge(*note))
        if node.span.kind == "other" and node.span.next_action in ("ask_user", "handoff", "stop"):
            notes.append(_badge("warn", labels.ACTION[node.span.next_action]))
        notes += (_badge(finding.tone, finding.label) for finding in node.findings)
        if node.is_orphan:
            notes.append(_badge("warn", _("parent missing")))
        if count := node.failures_below:
            hidden = ngettext("%d failure inside", "%d failures inside", count) % count
            notes.append(_badge("bad hides", hidden))
        return mark_safe("".join(notes))

    def _bar(self, node: SpanNode) -> SafeString:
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
