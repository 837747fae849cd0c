"""What an agent or a gateway reported of a call, for pairing two reports that are in different traces."""

from collections.abc import Iterable
from typing import Any

import msgspec

from skillops.core.times import MINUTE, SECOND, consecutive_ranges
from skillops.storage.clickhouse import client
from skillops.telemetry.rows import SERVED, Call
from skillops.telemetry.spans import MCP_PREFIX, split_mcp_name

MAX_LEAD_US = 5 * MINUTE  # how long after an agent's span starts its request may reach the gateway
MAX_CLOCK_SKEW_US = SECOND
MAX_RANGES = 1000  # of minutes in a query, whose text may be 256 KiB long

SpanKey = tuple[str, str]  # trace id and span id
Interval = tuple[str, int, int]  # a tool's name, a start and an end


class Report(msgspec.Struct, omit_defaults=True):
    """A call or a refusal, as its own trace shows it. Stored in `Call.report`, so keep the fields' names."""

    key: SpanKey
    tool: str  # as the client called it
    start_us: int
    end_us: int
    user_id: str = ""
    environment: str = ""
    params: str | None = ""  # stored as None where the row's own column holds them
    # The next four are set only for a gateway's.
    is_gateways: bool = False
    is_cancelled: bool = False
    stored_ns: int = 0  # changes when the span is masked again
    inside: dict[str, Any] = {}  # the `Call` fields for what the upstream spent
    partner: SpanKey | None = None  # the other report of the call
    partner_digest: int = 0  # of what this trace took from the partner, to tell when that is outdated

    @property
    def interval(self) -> Interval:
        return self.tool, self.start_us, self.end_us

    def store_in(self, row: Call) -> None:
        row.tool, row.duration_ms = self.tool, (self.end_us - self.start_us) / 1000
        row.params = row.params or self.params or ""
        stored = msgspec.structs.replace(self, params=None) if self.params == row.params else self
        row.report = msgspec.json.encode(stored).decode()


def short_name(tool: str) -> str:
    """The name without the `mcp__SERVER__` that some clients put before it."""
    return split_mcp_name(tool)[1] or tool


def around(project_id: int, intervals: Iterable[Interval]) -> dict[SpanKey, Report]:
    """Return the stored reports of the same tools that overlap these intervals, or nearly do."""
    seconds = {
        (short_name(tool), second)
        for tool, start_us, end_us in intervals
        for second in range(
            (start_us - MAX_CLOCK_SKEW_US) // SECOND,
            (min(end_us, start_us + MAX_LEAD_US) + MAX_CLOCK_SKEW_US) // SECOND + 1,
        )
    }
    if not seconds:
        return {}
    lasts = {second * SECOND // MINUTE for _, second in seconds}
    minutes = sorted({last - back for last in lasts for back in range(MAX_LEAD_US // MINUTE + 1)})
    if len(ranges := consecutive_ranges(minutes)) > MAX_RANGES:
        ranges = [(minutes[0], minutes[-1] + 1)]
    period = client.in_ranges("start_us", ranges, MINUTE)
    # The subquery has no FINAL and reads only small columns. A tombstone with a report is a silenced one.
    sql = f"""
        WITH if(tool = '', toString(skill), toString(tool)) AS called,
            start_us + toInt64(round(ifNull(duration_ms, 0) * 1000)) AS end_us
        SELECT report, trace_id, span_id, called, start_us, end_us, user_id, environment, params
        FROM calls FINAL
        PREWHERE project = %(project)s AND (start_us, trace_id, span_id) IN (
            SELECT start_us, trace_id, span_id FROM calls
            ARRAY JOIN range(
                intDiv(start_us, {SECOND}), intDiv(least(end_us, start_us + {MAX_LEAD_US}), {SECOND}) + 1
            ) AS second
            WHERE project = %(project)s AND ({period})
                AND (replaceRegexpOne(called, '^{MCP_PREFIX}.*?__', ''), second) IN wanted
        )
        WHERE report != '{SERVED}' AND duration_ms IS NOT NULL AND (NOT deleted OR report != '')
    """
    wanted = client.ExternalTable("wanted", [("name", "String"), ("second", "Int64")], list(seconds))
    reports = {}
    for stored, trace_id, span_id, *fields in client.select(project_id, sql, tables=[wanted]):
        report = msgspec.json.decode(stored, type=Report) if stored else Report((trace_id, span_id), *fields)
        if report.params is None:
            report.params = fields[-1]
        reports[report.key] = report
    return reports
