"""Removes rows from the disk, with mutations that rewrite their parts. `DELETE` would only hide them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.tables import TABLES

_OUR_TABLES = f"database = currentDatabase() AND table IN {TABLES}"


class RowFilter(NamedTuple):
    table: str
    # ClickHouse keeps a mutation's text in a file, so this must hold no personal data, only numbers.
    condition: str


class PurgeProgress(NamedTuple):
    gone: bool  # no matching row is left
    failure: str = ""  # why a mutation is stuck; ClickHouse keeps retrying the mutation


def purge(name: str, filters: Sequence[RowFilter]) -> PurgeProgress:
    """Start deleting the rows, without waiting. Call it again until they are gone.

    `name` is written into the mutations, so that a later call with the same name can find them.
    """
    label = f"skillops {name}."
    running_mutations = _execute(
        "SELECT latest_fail_reason FROM system.mutations "
        f"WHERE {_OUR_TABLES} AND NOT is_done AND position(command, '{label}')"
    )
    if running_mutations:
        return PurgeProgress(False, client.without_stack_trace(max(running_mutations)[0])[:500])
    filters_with_rows = [row_filter for row_filter in filters if has_rows(row_filter)]
    for table, condition in filters_with_rows:  # the label's test is always true, and only marks the mutation
        _execute(f"ALTER TABLE {table} DELETE WHERE ({condition}) AND '{label}' != ''")
    return PurgeProgress(not filters_with_rows)


def has_rows(row_filter: RowFilter) -> bool:
    return bool(_execute(f"SELECT 1 FROM {row_filter.table} WHERE {row_filter.condition} LIMIT 1"))


def replaced_parts() -> set[str]:
    """The parts that a merge or a mutation has replaced, and whose files are still there."""
    for table in TABLES:
        _execute(f"SYSTEM WAIT LOADING PARTS {table}")  # after a restart, old parts load in the background
    # Parts that are being deleted are listed only when `_state` is asked for.
    rows = _execute(
        "SELECT concat(hostName(), ':', path) FROM system.parts "
        f"WHERE {_OUR_TABLES} AND _state IN ('Outdated', 'Deleting', 'DeleteOnDestroy')"
    )
    return {path for (path,) in rows}


def start_cleanup() -> None:
    """Delete the replaced parts that are past `old_parts_lifetime`. A quiet table would wait minutes."""
    for table in TABLES:
        _execute(f"SYSTEM START CLEANUP {table}")


def detached_parts() -> list[str]:
    """Parts that ClickHouse has set aside, such as broken ones. Mutations do not apply to them."""
    rows = _execute(f"SELECT table, name FROM system.detached_parts WHERE {_OUR_TABLES}")
    return sorted(f"{table}/{name}" for table, name in rows)


def server_clocks_ns() -> Collection[int]:
    return [now for (now,) in _execute("SELECT toUnixTimestamp64Nano(now64(9))")]


def _execute(sql: str) -> list[tuple]:
    # Project 0 is a dummy. Each filter names its project, so that one mutation can serve several projects.
    return client.on_every_node(0, sql)
