"""The stored spans that look like AI traffic, and that no format has understood."""

from typing import NamedTuple

from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.telemetry.scope import Scope

MAX_NAMES = 100
MAX_KEYS = 20


class Unrecognised(NamedTuple):
    """The spans of one name and service, and the latest of them."""

    name: str
    service: str
    spans: int
    last_us: int
    trace_id: str
    span_id: str
    attribute_keys: list[str]


def by_name(scope: Scope) -> list[Unrecognised]:
    """The most frequent in the scope's period. Its filters do not apply, since they describe calls."""
    keys = "arrayFilter(key -> NOT startsWith(key, 'otel.'), JSONExtractKeys(attributes))"
    sql = f"""
        SELECT name, service, count() AS total, max(start_us),
            argMax((trace_id, span_id, arraySlice({keys}, 1, {MAX_KEYS})), start_us)
        FROM spans FINAL
        PREWHERE project = %(project)s AND hour BETWEEN intDiv(%(start)s, {HOUR}) AND intDiv(%(end)s, {HOUR})
            AND role = 'unrecognised'
        WHERE start_us >= %(start)s AND start_us < %(end)s
        GROUP BY name, service ORDER BY total DESC, name, service LIMIT {MAX_NAMES}
    """
    rows = client.select(scope.project_id, sql, {"start": scope.start_us, "end": scope.end_us})
    return [Unrecognised(*row, *latest) for *row, latest in rows]
