"""The tables that hold projects' data. The files in sql/ create them."""

from skillops.core.times import HOUR

# The tables with rows for single traces. The value is SQL for a row's hour, in a form that uses the sort key.
TRACE_TABLES = {  # `turns` holds trace summaries, and `charges` model calls
    **dict.fromkeys(("spans", "trace_hours", "turns"), "hour"),
    **dict.fromkeys(("calls", "charges", "findings"), f"intDiv(start_us, {HOUR})"),
}
# This repeats the tables of `telemetry.rollups.definitions`, which storage cannot import. A test checks it.
ROLLUP_TABLES = ["skill_hours", "error_hours", "skill_cost_hours", "answering_cost_hours", "edge_hours"]
MINUTE_TABLES = [table.replace("_hours", "_minutes") for table in ROLLUP_TABLES]
BUSY_HOURS_TABLE = "busy_hours"
TABLES = (*TRACE_TABLES, *ROLLUP_TABLES, *MINUTE_TABLES, BUSY_HOURS_TABLE)
