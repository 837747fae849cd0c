"""Where the checks of one trace note what they find."""

from typing import Any

import msgspec

from ingest.common.notes import EMPTY_NOTE, NOTE_MEMBER, Note, detach
from ingest.common.schemas import Tools, tools_defined_by
from ingest.process.trace.tree import Node, TraceTree
from skillops.core.escaped_json import readable
from skillops.masking import masks
from skillops.masking.masker import Masker
from skillops.telemetry.rows import Call, FindingRow


class TraceNotes:
    """Those of one trace. A call may have its params and its result from spans that were folded into it."""

    __slots__ = ("_params", "_results")

    def __init__(self, outline: TraceTree) -> None:
        self._params: dict[str, Note] = {}
        self._results: dict[str, Note] = {}
        for node in outline.top_down:
            span = node.span
            if NOTE_MEMBER not in span.attributes:
                continue
            attributes, note = detach(span.attributes)
            if node.call:
                node.call.attributes = attributes
            if note and (call := node.call or (node.inside and node.inside.call)):
                if note.params and (span.params or span.raw_params) == (call.params or call.raw_params):
                    self._params.setdefault(call.span_id, note)
                if note.result_bytes and span.result == call.result:
                    self._results.setdefault(call.span_id, note)

    def of_params(self, call: Call) -> Note:
        return self._params.get(call.span_id, EMPTY_NOTE)

    def of_result(self, call: Call) -> Note:
        return self._results.get(call.span_id, EMPTY_NOTE)


class FindingCollector(dict[str, FindingRow]):
    """By span id. It also holds what the checks need to see past masks."""

    __slots__ = ("masker", "notes")

    def __init__(self, notes: TraceNotes, masker: Masker) -> None:
        self.notes, self.masker = notes, masker

    def words(self, text: str, length: int) -> str:
        """The beginning of a text, with a 0 for all that is masked in it or could have been."""
        return masks.replace_masks(self.masker.text(readable(text[: 24 * length])[: 4 * length]))[:length]

    def complaint(self, call: Call) -> str:
        return self.words(f"{call.error_code} {call.error_message}", 500)

    def row(self, call: Call) -> FindingRow:
        if (row := self.get(call.span_id)) is None:
            row = self[call.span_id] = FindingRow(
                call.trace_id,
                call.span_id,
                call.start_us,
                user_id=call.user_id,
                session_id=call.session_id,
                channel=call.channel,
                environment=call.environment,
                skill=call.skill,
                version=call.version,
            )
        return row

    def flag(self, call: Call, kind: str, **figures: Any) -> None:
        row = self.row(call)
        if kind not in row.kinds:
            row.kinds.append(kind)
            row.figures.append(msgspec.json.encode(figures).decode())


class LoggedTools:
    """The definitions in a trace: on the call, else on the model call that chose it, else on any span."""

    __slots__ = ("_everywhere", "_outline")

    def __init__(self, outline: TraceTree) -> None:
        self._outline = outline
        self._everywhere: dict[Node | None, Tools] | None = None

    def tools_for(self, node: Node) -> Tools:
        if self._everywhere is None:
            self._everywhere = {None: {}}
            for one in self._outline.in_start_order:
                if "tool." in one.span.attributes:
                    self._everywhere[one] = tools = tools_defined_by(one.span)
                    self._everywhere[None].update(tools)
        for source in (node, node.chooser):
            if node.span.name in (tools := self._everywhere.get(source, {})):
                return tools
        return self._everywhere[None]
