"""Where the checks of one trace note what they find."""

from typing import Any

import msgspec

from ingest.common.notes import TraceNotes
from skillops.core.escaped_json import readable
from skillops.masking import masks
from skillops.masking.masker import Masker
from skillops.telemetry.rows import Call, FindingRow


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
