"""Numbered ClickHouse migrations. Each is safe to repeat, since a crash may come before its ledger row."""

from pathlib import Path

from skillops.errors import Conflict
from skillops.telemetry import clickhouse

FOLDER = Path(__file__).with_name("sql")
# Fresh parts are merged again within seconds, so they are written as one file: one fsync, not hundreds.
DURABLE = (
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, "
    "min_bytes_for_wide_part = 134217728, old_parts_lifetime = 30"
)
LEDGER = (
    "CREATE TABLE IF NOT EXISTS migrations (name String) ENGINE = MergeTree ORDER BY name SETTINGS {durable}"
)


def migrate() -> None:
    clickhouse.create_database()
    _run(LEDGER)
    applied = {name for (name,) in clickhouse.administer("SELECT name FROM migrations")}
    files = sorted(FOLDER.glob("*.sql"))
    if unknown := applied - {file.stem for file in files}:
        raise Conflict(
            f"the data was written by a newer SkillOps (migration {max(unknown)}); upgrade this one"
        )
    for file in files:
        if file.stem not in applied:
            _run(file.read_text(encoding="utf-8"))
            clickhouse.administer("INSERT INTO migrations SELECT %(name)s", {"name": file.stem})


def check() -> None:
    """Raise Unavailable unless ClickHouse can be queried."""
    clickhouse.administer("SELECT count() FROM migrations")


def _run(script: str) -> None:
    for statement in script.replace("{durable}", DURABLE).split(";\n"):
        if statement.strip():
            clickhouse.administer(statement)
