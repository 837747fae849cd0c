"""What the checks of one trace share: its findings so far, masking notes, and spans' tool definitions."""

from functools import cached_property
from typing import Any

import msgspec

from ingest.common.notes import EMPTY_NOTE, NOTE_MEMBER, MaskingNote, detach
from ingest.common.tools import NO_TOOLS, Tool, Tools, defined_by
from ingest.process.trace.tree import Node, TraceTree
from skillops.core.escaped_json import readable
from skillops.masking import masks
from skillops.masking.masker import Masker
from skillops.telemetry.rows import Call, FindingRow


class TraceMaskingNotes:
    """What intake noted about a trace's calls before masking. The notes are taken out of `attributes`.

    A call's params and result may come from spans that were merged into it, each with its own note.
    """

    def __init__(self, tree: TraceTree) -> None:
        self._params: dict[str, MaskingNote] = {}
        self._results: dict[str, MaskingNote] = {}
        for node in tree.top_down:
            span = node.span
            if NOTE_MEMBER not in span.attributes:
                continue
            attributes, note = detach(span.attributes)
            if node.call:
                node.call.attributes = attributes
            if note and (call := node.call or (node.enclosing_call and node.enclosing_call.call)):
                if note.params and (span.params or span.raw_params) == (call.params or call.raw_params):
                    self._params.setdefault(call.span_id, note)
                if note.result_bytes and span.result == call.result:
                    self._results.setdefault(call.span_id, note)

    def for_params(self, call: Call) -> MaskingNote:
        return self._params.get(call.span_id, EMPTY_NOTE)

    def for_result(self, call: Call) -> MaskingNote:
        return self._results.get(call.span_id, EMPTY_NOTE)


class FindingCollector(dict[str, FindingRow]):
    """The finding rows of one trace, by span id, and what the checks need to read its calls."""

    def __init__(self, tree: TraceTree, masker: Masker) -> None:
        self.masking_notes, self.span_tools, self.masker = TraceMaskingNotes(tree), SpanTools(tree), masker

    def blanked_text(self, text: str, length: int) -> str:
        """Return the start of a text, with "0" in place of each value that is masked or could be.

        A check then reads the same words whether or not masking was on.
        """
        # Cut with room to spare at each step: decoding \u escapes and blanking both shorten the text.
        return masks.replace_masks(self.masker.text(readable(text[: 24 * length])[: 4 * length]))[:length]

    def error_text(self, call: Call) -> str:
        return self.blanked_text(f"{call.error_code} {call.error_message}", 500)

    def row(self, call: Call) -> FindingRow:
        if (row := self.get(call.span_id)) is None:
            row = self[call.span_id] = FindingRow(call.trace_id, call.span_id, call.start_us)
            row.user_id, row.session_id, row.channel = call.user_id, call.session_id, call.channel
            row.environment, row.skill, row.version = call.environment, call.skill, call.version
            row.agent, row.server = call.agent, call.server
        return row

    def flag(self, call: Call, kind: str, **details: Any) -> None:
        row = self.row(call)
        if kind not in row.kinds:
            row.kinds.append(kind)
            row.figures.append(msgspec.json.encode(details).decode())  # the values for the kind's message


class SpanTools:
    """The tool definitions that a trace's spans carry."""

    def __init__(self, tree: TraceTree) -> None:
        self._tree = tree

    def tool_for(self, node: Node) -> Tool | None:
        """Return the definition on the call, else on the model call that chose it, else in the trace."""
        if not self._lists:
            return None
        name = node.span.name
        for source in (node, node.chosen_by):
            if source and (tool := self._lists.get(source, NO_TOOLS).get(name)) and tool.parameters_json:
                return tool
        return self._in_trace.get(name)

    @cached_property
    def _lists(self) -> dict[Node, Tools]:
        return {node: defined for node in self._tree.in_start_order if (defined := defined_by(node.span))}

    @cached_property
    def _in_trace(self) -> Tools:
        """Each tool's latest definition among those that say the most."""
        merged = Tools()
        for defined in reversed({id(each): each for each in self._lists.values()}.values()):
            for name, tool in defined.items():
                merged.add(name, tool)
        return merged
