"""Multiplies stored traffic with SQL, since sending ten million spans takes ten minutes."""

import math
import time

from tests.support.server import Server, wait_until

DAYS = 30
DAY_US = 86_400_000_000
NAMES_PER_SKILL = 3  # copies call each skill by this many names, so that there are dozens of skills
SKILL_COLUMNS = {"skill", "next_skill", "called_by", "came_after", "stood_in_for", "failed_below"}
# Fewer parts leave less to merge.
LARGE_PARTS = "min_insert_block_size_rows = 1200000, min_insert_block_size_bytes = 1000000000"
REBUILD_ROLLUPS = """
from skillops.accounts.models import Project
from skillops.telemetry.rollups import builder
builder.rebuild_hours(Project.objects.get(name="{project}").id, range({first}, {last} + 1))
"""


def count(server: Server, table: str) -> int:
    return server.sql(f"SELECT count() FROM {table}")[0][0]


def multiply(server: Server, project: str, spans: int) -> None:
    """Copy every trace, with its calls and model calls, to random times of each of the last 30 days."""
    per_day = math.ceil((spans / count(server, "spans") - 1) / DAYS)
    columns = dict(
        server.sql(
            "SELECT table, groupArray(name) FROM system.columns"
            " WHERE database = currentDatabase() AND default_kind != 'MATERIALIZED'"
            " GROUP BY table HAVING hasAll(groupArray(name), ['trace_id', 'start_us'])"
        )
    )
    for table in columns:
        server.sql(
            f"CREATE TABLE seed_{table} ENGINE = Memory AS SELECT * FROM {table} FINAL JOIN"
            " (SELECT trace_id, min(start_us) AS began FROM spans GROUP BY 1) AS starts USING trace_id"
        )
    first_us = time.time_ns() // 1000 - DAYS * DAY_US
    for day in range(DAYS):
        for table, names in columns.items():
            values = ", ".join(_copied_value_sql(table, name, first_us + day * DAY_US) for name in names)
            server.sql(
                f"INSERT INTO {table} ({', '.join(names)}) SELECT {values} FROM seed_{table}"
                f" ARRAY JOIN range({day * per_day}, {(day + 1) * per_day}) AS copy SETTINGS {LARGE_PARTS}"
            )
    for table in columns:
        server.sql(f"DROP TABLE seed_{table}")
    [(first, last)] = server.sql("SELECT min(hour), max(hour) FROM spans")
    server.shell(REBUILD_ROLLUPS.format(project=project, first=first, last=last))
    wait_for_merges(server)


def wait_for_merges(server: Server) -> None:
    """Wait until ClickHouse has run no merge for three seconds, since a merge often leads to another."""
    merges = "system.merges"
    wait_until(lambda: not any(time.sleep(1) or count(server, merges) for _ in range(3)), timeout=7200)


def _copied_value_sql(table: str, name: str, day_us: int) -> str:
    suffix = f"if(copy % {NAMES_PER_SKILL} = 0, '', concat('_', toString(copy % {NAMES_PER_SKILL})))"
    offset = f"toInt64(cityHash64(trace_id, copy) % {DAY_US - 60_000_000})"
    if name in SKILL_COLUMNS:
        return f"if({name} = '', '', concat({name}, {suffix}))"
    return {
        "trace_id": "lower(hex(sipHash128(trace_id, copy)))",
        "start_us": f"{day_us} + {offset} + start_us - began",
        "duration_ms": "duration_ms * (0.7 + cityHash64(trace_id, copy, 1) % 1000 / 1600)",
        "user_id": "if(user_id = '', '', concat(user_id, '-', toString(copy % 20)))",
        "session_id": "if(session_id = '', '', concat(session_id, '-', toString(copy)))",
        "name": f"if(kind = 'skill', concat(name, {suffix}), name)" if table == "spans" else name,
        "skills": f"toJSONString(arrayMap(s -> concat(s, {suffix}), JSONExtract(skills, 'Array(String)')))",
    }.get(name, name)
