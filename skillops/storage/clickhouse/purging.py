"""Removing rows from the disk. A mutation rewrites their parts, where `DELETE` would only hide them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.tables import (
    TABLES,
)

_OURS = f"database = currentDatabase() AND table IN {TABLES}"
# A purge names its projects in its conditions, so that one rewrite of a part serves several.
_SEVERAL = 0


class RowFilter(NamedTuple):
    table: str
    # ClickHouse keeps a mutation's text in a file, so this holds nothing but numbers.
    condition: str


class PurgeProgress(NamedTuple):
    gone: bool
    failure: str = ""  # why a mutation is not advancing. ClickHouse keeps trying it


def purge(name: str, unwanted: Sequence[RowFilter]) -> PurgeProgress:
    """Call until the rows are gone. It never waits, and `name` tells this purge's mutations from others."""
    label = f"skillops {name}."
    running = _ask(
        "SELECT latest_fail_reason FROM system.mutations "
        f"WHERE {_OURS} AND NOT is_done AND position(command, '{label}')"
    )
    if running:
        return PurgeProgress(False, max(running)[0].partition("Stack trace")[0][:500])
    present = [rows for rows in unwanted if has_rows(rows)]
    for table, condition in present:
        _ask(f"ALTER TABLE {table} DELETE WHERE ({condition}) AND '{label}' != ''")
    return PurgeProgress(not present)


def has_rows(rows: RowFilter) -> bool:
    return bool(_ask(f"SELECT 1 FROM {rows.table} WHERE {rows.condition} LIMIT 1"))


def replaced_parts() -> set[str]:
    """The parts that a merge or a mutation has replaced, and whose files are still there."""
    for table in TABLES:
        _ask(f"SYSTEM WAIT LOADING PARTS {table}")  # after a restart, these are listed only by and by
    # Parts that are being deleted are listed only when `_state` is asked for.
    rows = _ask(
        "SELECT concat(hostName(), ':', path) FROM system.parts "
        f"WHERE {_OURS} AND _state IN ('Outdated', 'Deleting', 'DeleteOnDestroy')"
    )
    return {place for (place,) in rows}


def start_cleanup() -> None:
    """A replaced part goes after `old_parts_lifetime`, but on a quiet table only minutes later."""
    for table in TABLES:
        _ask(f"SYSTEM START CLEANUP {table}")


def detached_parts() -> list[str]:
    """Parts that were set aside, such as broken ones. No mutation reaches them."""
    rows = _ask(f"SELECT table, name FROM system.detached_parts WHERE {_OURS}")
    return sorted(f"{table}/{name}" for table, name in rows)


def server_clocks_ns() -> Collection[int]:
    return [now for (now,) in _ask("SELECT toUnixTimestamp64Nano(now64(9))")]


def _ask(sql: str) -> list[tuple]:
    return client.on_every_node(_SEVERAL, sql)
