"""Finding the spans that report a model call which another span reports too, in any trace.

Two instrumentations of one process, or an agent and its gateway, may each record the same request. The
provider's response id shows it. Spans that are nested in one trace need no id, and are left to `trace.costs`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b

from skillops.core.times import MINUTE, SECOND
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.spans import Span

MAX_CLOCK_SKEW_US = 2 * SECOND
MAX_START_GAP_US = 2 * MINUTE  # how far apart two reports of a model call may start
MAX_REPORTS = 8  # an id with more reports than this is a constant, such as a mock's

SpanKey = tuple[str, str]  # trace id and span id


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) if text else 0


reporter_digest = lru_cache(maxsize=256)(digest)  # of a resource, which names the process and instrumentation


def find(traces: Sequence[Sequence[Span]]) -> dict[str, dict[str, Span]]:
    """Return the repeats by trace id and span id, each with the span that counts in its place."""
    by_response: dict[str, dict[SpanKey, Span]] = defaultdict(dict)
    for spans in traces:
        for span in spans:
            if span.response_id and span.kind == "llm":
                by_response[span.response_id][span.trace_id, span.span_id] = span
    repeats: dict[str, dict[str, Span]] = defaultdict(dict)
    for reports in by_response.values():
        if 1 < len(reports) <= MAX_REPORTS:
            kept: list[Span] = []
            for span in sorted(reports.values(), key=_preference):
                if original := next((other for other in kept if _same_request(span, other)), None):
                    repeats[span.trace_id][span.span_id] = original
                else:
                    kept.append(span)
    return repeats


def _preference(span: Span) -> tuple[bool, bool, int, str, str]:
    """Prefer a report with tokens, then one inside a larger trace, then the outer one."""
    return span.input_tokens is None, not span.parent_span_id, span.start_us, span.trace_id, span.span_id


def _same_request(a: Span, b: Span) -> bool:
    """An id alone is not enough: Ollama has only a thousand, and a cache hands out a response again."""
    overlap = a.start_us <= b.end_us + MAX_CLOCK_SKEW_US and b.start_us <= a.end_us + MAX_CLOCK_SKEW_US
    same_output = None in (a.output_tokens, b.output_tokens) or a.output_tokens == b.output_tokens
    return a.resource != b.resource and overlap and same_output


def stored_trace_ids(project_id: int, spans: Iterable[Span]) -> set[str]:
    """Return the traces that count one of these spans' model calls, if more than one trace does."""
    if not (spans := [span for span in spans if span.response_id]):
        return set()
    sql = f"""
        SELECT arrayJoin(groupUniqArray(trace_id)) FROM charges FINAL
        PREWHERE project = %(project)s AND start_us >= %(start)s AND start_us <= %(end)s
        WHERE NOT deleted AND response_key IN wanted
        GROUP BY response_key
        HAVING uniqExact(trace_id) > 1 AND uniqExact(reporter_key) > 1 AND count() <= {MAX_REPORTS}
    """
    starts = [span.start_us for span in spans]
    period = {"start": min(starts) - MAX_START_GAP_US, "end": max(starts) + MAX_START_GAP_US}
    keys = ExternalTable("wanted", [("key", "UInt64")], [(digest(span.response_id),) for span in spans])
    return {trace_id for (trace_id,) in client.select(project_id, sql, period, tables=[keys])}
