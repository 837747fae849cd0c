"""The attributes of a skill's latest call, where frameworks put the tool's description and schema."""

from typing import Any

import msgspec

from skillops.telemetry import clickhouse, metrics
from skillops.telemetry.scope import Scope
from skillops.telemetry.selection import Selection


def latest(scope: Scope) -> dict[str, Any]:
    last_hour_us = metrics.last_hour_us(scope) or 0
    where, values = Selection(scope.but(start_us=max(scope.start_us, last_hour_us))).where()
    rows = clickhouse.select(
        scope.project_id,
        f"SELECT attributes FROM calls FINAL WHERE {where} ORDER BY start_us DESC LIMIT 1",
        values,
    )
    return msgspec.json.decode(rows[0][0] or "{}") if rows else {}
