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
# Rows are grouped in blocks, so that the browser can skip the layout of blocks out of view.
ROWS_PER_BLOCK = 100
# Links in rows after these get an anchor, so that without JavaScript the page scrolls to the clicked row.
ROWS_ON_FIRST_SCREEN = 15

ICON_HTML = '<i class="mark {0}" role="img" aria-label="{1}" title="{1}"></i>'
ROW_HTML = (
    '<a class="span {classes}" role="treeitem" aria-level="{level}" href="{href}" data-id="{id}"{attributes}>'
    '<span class="label" style="--indent:{indent}"><i class="twist"></i>{mark}'
    '<b title="{name}">{name}</b>{badges}</span>'
    '<span class="figure">{confidence}</span><span class="figure">{duration}</span>'
    '<span class="track">{bar}</span></a>'
)


@dataclass
class Waterfall:
    nodes: SpanNodes
    selected: SpanNode
    span_link_prefix: str  # this page's URL, ending in `span=`
    matches: Collection[SpanNode] | None = None  # None unless the member is searching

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
        visible_nodes = self._visible_nodes()
        parents = {node.parent for node in visible_nodes}
        rows = [self._row(node, index, node in parents) for index, node in enumerate(visible_nodes)]
        blocks = (rows[start : start + ROWS_PER_BLOCK] for start in range(0, len(rows), ROWS_PER_BLOCK))
        html = (f'<div role="none" style="--rows:{len(block)}">{"".join(block)}</div>' for block in blocks)
        return mark_safe("".join(html))

    def _visible_nodes(self) -> list[SpanNode]:
        """All spans, or during a search the matches and their ancestors."""
        if self.matches is None:
            return self.nodes.top_down
        visible_set: set[SpanNode | None] = set(self.matches)
        for node in reversed(self.nodes.top_down):
            if node in visible_set:
                visible_set.add(node.parent)
        return [node for node in self.nodes.top_down if node in visible_set]

    def _row(self, node: SpanNode, index: int, has_children: bool) -> SafeString:
        span = node.span
        classes = ["call" if node.call else f"is-{span.kind}", node.status]
        if self.matches is not None:
            classes.append("match" if node in self.matches else "around")  # `around`: a match's ancestor
        attributes = ' id="selected" aria-selected="true"' if node is self.selected else ""
        if has_children:
            attributes += ' aria-expanded="true"'
        if node.failed and not node.is_duplicate:
            attributes += " data-failure"
        anchor = "#selected" if index > ROWS_ON_FIRST_SCREEN else ""
        has_status_icon = node.call or node.status in ("failed", "paused", "cancelled")
        return format_html(
            ROW_HTML,
            classes=" ".join(classes),
            level=node.depth + 1,
            href=self.span_link_prefix + quote(span.span_id, safe="") + anchor,
            id=span.span_id,
            attributes=mark_safe(attributes),
            indent=min(node.depth, MAX_INDENT),
            mark=self._icons[node.status] if has_status_icon else mark_safe('<i class="mark"></i>'),
            name=node.name,
            badges=self._badges(node),
            confidence=node.confidence,
            duration=formatting.duration(span.duration_ms),
            bar=self._bar(node),
        )

    def _badges(self, node: SpanNode) -> SafeString:
        record, badges = node.record, []
        if node.depth > MAX_INDENT:
            badges.append(_badge("", _("level %d") % (node.depth + 1)))
        if node.is_duplicate:
            badges.append(_badge("", _("same call")))
        elif node.is_stand_in:
            badges.append(format_html('<i class="kind">{}</i>', _("no span")))
        elif node.span.kind not in ("skill", "other") and (node.span.name or node.span.model):
            badges.append(self._kind_labels[node.span.kind])
        if node.failed and record.error_class:
            badges.append(_badge("bad", labels.ERROR_CLASS.get(record.error_class, record.error_class)))
        if node.status in ("paused", "cancelled"):
            badges.append(_badge("warn" if node.status == "paused" else "", labels.STATUS[node.status]))
        if badge := node.fallback_badge:
            badges.append(_badge(*badge))
        if node.span.kind == "other" and node.span.next_action in ("ask_user", "handoff", "stop"):
            badges.append(_badge("warn", labels.ACTION[node.span.next_action]))
        badges += (_badge(finding.tone, finding.label) for finding in node.findings)
        if node.is_orphan:
            badges.append(_badge("warn", _("parent missing")))
        if count := node.failures_below:
            text = ngettext("%d failure inside", "%d failures inside", count) % count
            badges.append(_badge("bad hides", text))  # CSS shows a `hides` badge only on a collapsed row
        return mark_safe("".join(badges))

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
