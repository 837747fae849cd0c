"""Where the checks of one trace note what they find."""

from typing import Any

import msgspec

from skillops.telemetry.settled import Call, Flagged


class Sheet(dict[str, Flagged]):
    """By span id."""

    def row(self, call: Call) -> Flagged:
        if (row := self.get(call.span_id)) is None:
            row = self[call.span_id] = Flagged(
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
