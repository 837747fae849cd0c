"""Finding the spans that report a model call which another span reports too, in any trace.

An agent and its gateway may each record the same request, and the provider's response id shows it. So may two
instrumentations of one process: Anthropic's SDK records its own spans beside the framework's. A framework
that streams often loses the id, and then the process, the time and the token counts show it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from skillops.core.times import MINUTE, SECOND
from skillops.telemetry.queries import traces
from skillops.telemetry.rows import ModelCall
from skillops.telemetry.spans import Span

MAX_CLOCK_SKEW_US = 2 * SECOND
MAX_START_GAP_US = 2 * MINUTE  # how far apart two reports of a model call may start
MAX_REPORTS = 8  # how many reports with one key are compared

SpanKey = tuple[str, str]  # trace id and span id


class Repeat(NamedTuple):
    span: Span
    original: Span  # which counts in its place


def set_keys(row: ModelCall, span: Span) -> None:
    if span.kind == "llm":
        row.response_key, row.usage_key = _response_key(span), _usage_key(span)
        row.reporter_key = _reporter_key(span.resource)


def _response_key(span: Span) -> int:
    return _digest(span.response_id) if span.response_id else 0


def _usage_key(span: Span) -> int:
    """Return a digest of the sending process and the token counts, or 0 if either is unknown."""
    if not (span.resource and span.input_tokens and span.output_tokens):
        return 0
    return _process_key(span.resource) ^ (span.input_tokens << 32 | span.output_tokens)


@lru_cache(maxsize=256)
def _reporter_key(resource: str) -> int:
    """Return a digest of the sending process and its instrumentation."""
    return _digest(resource)


@lru_cache(maxsize=256)
def _process_key(resource: str) -> int:
    return _digest(resource.partition('"otel.scope.')[0])  # the instrumentation's keys come last


def _digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def find(spans_by_trace: Sequence[Sequence[Span]]) -> dict[str, list[Repeat]]:
    """Return the repeats by trace id. Each is listed for its own trace, and for that of its original."""
    groups: dict[object, dict[SpanKey, Span]] = defaultdict(dict)
    for spans in spans_by_trace:
        for span in spans:
            if span.kind == "llm":
                for key in filter(None, (span.response_id, _usage_key(span))):
                    groups[key][span.trace_id, span.span_id] = span
    repeats: dict[str, list[Repeat]] = defaultdict(list)
    silenced: set[SpanKey] = set()
    reporters: dict[SpanKey, set[str]] = defaultdict(set)  # of the repeats of each span that counts
    for key, group in groups.items():
        if len(group) < 2 or (isinstance(key, str) and len(group) > MAX_REPORTS):  # a mock's constant id
            continue
        reports = sorted(group.values(), key=lambda span: (span.start_us, span.trace_id, span.span_id))
        for index, later in enumerate(reports):
            for earlier in reversed(reports[max(0, index - MAX_REPORTS) : index]):
                kept, repeat = sorted((earlier, later), key=_preference)
                if any((span.trace_id, span.span_id) in silenced for span in (kept, repeat)):
                    continue
                known = reporters[kept.trace_id, kept.span_id]
                if repeat.resource not in known and _same_request(earlier, later):
                    known.add(repeat.resource)
                    silenced.add((repeat.trace_id, repeat.span_id))
                    for trace_id in {repeat.trace_id, kept.trace_id}:
                        repeats[trace_id].append(Repeat(repeat, kept))
    return repeats


def _preference(span: Span) -> tuple[bool, bool]:
    """Prefer a report with tokens, then one inside a larger trace. Of equals, the earlier is outer."""
    return span.input_tokens is None, not span.parent_span_id


def _same_request(earlier: Span, later: Span) -> bool:
    if not (earlier.response_id and later.response_id):
        return earlier.resource != later.resource and later.start_us < earlier.end_us
    # An id alone is not enough: Ollama has only a thousand, and a cache hands out a response again.
    skew = 0 if earlier.resource == later.resource else MAX_CLOCK_SKEW_US
    pairs = ((earlier.input_tokens, later.input_tokens), (earlier.output_tokens, later.output_tokens))
    return (
        earlier.response_id == later.response_id
        and later.start_us <= earlier.end_us + skew
        and any(None in pair or pair[0] == pair[1] for pair in pairs)
    )


def stored_trace_ids(project_id: int, spans: Iterable[Span]) -> set[str]:
    """Return the traces that may share one of these spans' model calls with another trace."""
    model_calls = [span for span in spans if span.kind == "llm"]
    if not (keys := {key(span) for span in model_calls for key in (_response_key, _usage_key)} - {0}):
        return set()
    starts = [span.start_us for span in model_calls]
    start_us, end_us = min(starts) - MAX_START_GAP_US, max(starts) + MAX_START_GAP_US
    return traces.sharing_model_calls(project_id, keys, start_us, end_us, MAX_REPORTS)
