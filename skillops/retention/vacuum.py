"""Overwriting the space of deleted rows in the relational database's files."""

from collections.abc import Sequence
from typing import Any

from django.db import OperationalError, connection
from django.db.models import Model

from skillops.retention.models import Erasure

# Short, because while a rewrite waits for its table lock, every later query on that table waits too.
LOCK_TIMEOUT_MS = 2000
LOCK_NOT_AVAILABLE = "55P03"  # PostgreSQL's SQLSTATE for a lock timeout


def scrub(models: Sequence[type[Model]]) -> bool:
    """Rewrite the database's files. Call this outside a transaction. False means a reader is in the way."""
    if connection.vendor != "sqlite":
        with connection.cursor() as cursor:
            return _scrub_postgresql(cursor, [model._meta.db_table for model in models])
    # Try the log first, so that a long-running reader does not cost a VACUUM at every attempt.
    if not empty_sqlite_log():
        return False
    # Rows deleted at any time may linger in free pages, and in the gaps of pages in use.
    _run_sqlite("VACUUM")
    return empty_sqlite_log()


def empty_sqlite_log() -> bool:
    """Empty the write-ahead log, which holds old copies of pages. False if it is in use, or there is none."""
    return connection.vendor == "sqlite" and _run_sqlite("PRAGMA wal_checkpoint(TRUNCATE)")[0] == 0


def _run_sqlite(statement: str) -> Any:
    """Run the statement with a short lock timeout, and return its first row."""
    with connection.cursor() as cursor:
        previous_ms = cursor.execute("PRAGMA busy_timeout").fetchone()[0]
        cursor.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_MS}")
        try:
            return cursor.execute(statement).fetchone()
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {previous_ms}")


def _scrub_postgresql(cursor: Any, tables: Sequence[str]) -> bool:
    if _has_older_transaction(cursor):
        return False
    quote = connection.ops.quote_name
    cursor.execute(f"SET lock_timeout = {LOCK_TIMEOUT_MS}")
    try:
        for table in tables:
            cursor.execute(f"VACUUM (FULL, ANALYZE) {quote(table)}")
            _drop_statistics(cursor, table)
        cursor.execute("VACUUM FULL pg_catalog.pg_statistic")
    except OperationalError as error:
        if getattr(error.__cause__, "sqlstate", None) != LOCK_NOT_AVAILABLE:
            raise
        return False
    finally:
        cursor.execute("RESET lock_timeout")
    return True


def _has_older_transaction(cursor: Any) -> bool:
    """Whether a transaction, such as a dump, can still see the deleted rows. A rewrite would copy them."""
    cursor.execute(
        f"""
        SELECT 1 FROM pg_stat_activity
        WHERE (datname = current_database() OR datname IS NULL) AND pid != pg_backend_pid()
            AND greatest(age(backend_xmin), age(backend_xid))
                >= (SELECT min(age(xmin)) FROM {Erasure._meta.db_table} WHERE state = %s)
        """,
        [Erasure.State.SCRUBBING.value],
    )
    return cursor.fetchone() is not None


def _drop_statistics(cursor: Any, table: str) -> None:
    """Drop an empty table's planner statistics, which quote values and which ANALYZE would keep."""
    quote = connection.ops.quote_name
    cursor.execute(
        f"""
        SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
        JOIN pg_stats USING (attname)
        WHERE attrelid = %s::regclass AND schemaname = current_schema() AND tablename = %s
            AND atttypid IN ('text'::regtype, 'jsonb'::regtype) AND NOT EXISTS (SELECT 1 FROM {quote(table)})
        """,
        [table, table],
    )
    for column, kind in cursor.fetchall():
        # Setting a column to its own type changes nothing, but drops its statistics.
        cursor.execute(f"ALTER TABLE {quote(table)} ALTER COLUMN {quote(column)} TYPE {kind}")
