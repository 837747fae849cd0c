"""The filters `agent`, `server` and `hide_built_in`, in the API and on the pages."""

import csv
import io
import re
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest

from skillops.core import times
from skillops.storage.clickhouse import backup_blocks, client, migrations, tables
from skillops.telemetry.rollups import builder, busy_hours
from tests import upgrades
from tests.support.members import T0, event

# A period that is read from the hourly rollups, and one that is read from the rows themselves.
WHOLE_HOUR, PART_OF_HOUR = (
    {"from": T0.isoformat(), "to": (T0 + timedelta(seconds=length)).isoformat()} for length in (3600, 90)
)


def usage(dollars):
    return {"model": "m", "input_tokens": 1, "cost_usd": dollars}


def traffic():
    """`support` hands work to `billing`, `coder` is a coding agent, and `writer` calls no skill."""
    in_root = {"parent_span_id": "root", "duration_ms": 5}
    failure = {"status": "failed", "error_message": "declined"}
    return [
        event("root", kind="agent", agent="support"),
        event("a", "search", at=1, server="docs", usage=usage(1), **in_root),
        event("sub", kind="agent", at=2, agent="billing", parent_span_id="root"),
        event("b", "refund", at=3, server="pay", usage=usage(2), parent_span_id="sub", **failure),
        event("answer", kind="llm", at=4, usage=usage(4), **in_root),
        event("root", kind="agent", trace_id="t2", at=10, agent="coder"),
        event("a", "Read", trace_id="t2", at=11, server="built-in", usage=usage(8), **in_root),
        event("b", "search", trace_id="t2", at=12, trigger="user", **in_root),
        event("a", "Bash", trace_id="t3", at=20, agent="coder", server="built-in", **failure),
        event("answer", kind="llm", trace_id="t4", at=30, agent="writer", usage=usage(16)),
    ]


def values(member, route, field, **query):
    return sorted(row[field] for row in member.get(route, **query)["results"])


@pytest.mark.slow
def test_each_route_narrows_to_the_same_calls(admin):
    admin.send(*traffic())
    cases = [  # the filters, then the skills, failed skills, traces and cost that they leave
        ({"agent": "support"}, ["search"], [], ["t1"], 5),
        ({"agent": "billing"}, ["refund"], ["refund"], ["t1"], 2),
        ({"agent": "writer"}, [], [], ["t4"], 16),
        ({"server": "docs"}, ["search"], [], ["t1"], 1),
        ({"server": "(none)"}, ["search"], [], ["t2"], 20),
        ({"server": "docs", "agent": "billing"}, [], [], [], 0),
        ({"hide_built_in": "true"}, ["refund", "search", "search"], ["refund"], ["t1", "t2", "t4"], 23),
    ]
    for filters, skills, failed_skills, trace_ids, dollars in cases:
        assert values(admin, "calls", "skill", **filters) == skills
        assert values(admin, "traces", "trace_id", **filters) == trace_ids
        assert values(admin, "metrics/latest-failures", "skill", **filters) == failed_skills
        assert sum(values(admin, "costs/users", "cost_usd", **filters)) == dollars
        for period in (WHOLE_HOUR, PART_OF_HOUR):
            assert sum(values(admin, "metrics/skills", "calls", **filters, **period)) == len(skills)
            assert sum(values(admin, "costs/models", "cost_usd", **filters, **period)) == dollars


def test_a_hidden_tool_is_not_the_source_of_an_edge(admin):
    admin.send(*traffic())

    assert [edge["source"] for edge in admin.get("lineage", agent="coder")["edges"]] == ["Read"]
    graph = admin.get("lineage", agent="coder", hide_built_in="true")
    assert ([node["skill"] for node in graph["nodes"]], graph["edges"]) == (["search"], [])


def test_findings_are_filtered(admin):
    failure = {"status": "failed", "error_message": "Unknown tool: wether"}
    admin.send(
        event(skill="wether", trace_id="support", agent="support", server="docs", **failure),
        event(skill="wether", trace_id="coder", agent="coder", server="built-in", **failure),
    )

    assert set(values(admin, "findings", "trace_id")) == {"support", "coder"}
    for filters in ({"agent": "support"}, {"server": "docs"}, {"hide_built_in": "true"}):
        assert set(values(admin, "findings", "trace_id", **filters)) == {"support"}


def test_a_call_shows_its_agent_server_and_trigger(admin):
    admin.send(*traffic())

    assert (admin.trace()["agent"], admin.calls()["b"]["agent"]) == ("support", "billing")
    [call] = admin.get("calls", trigger="user")["results"]
    assert (call["agent"], call["server"], call["trigger"]) == ("coder", None, "user")
    export = b"".join(admin.api.get("/api/v1/calls.csv", {"server": "pay"}).streaming_content)
    [row] = csv.DictReader(io.StringIO(export.decode("utf-8-sig")))
    assert (row["agent"], row["server"], row["trigger"]) == ("billing", "pay", "")
    assert "billing · pay" in admin.page("calls")
    assert "<dt>Server</dt><dd>pay</dd>" in admin.page("traces/t1", span="b")
    assert "The user chose <b>search</b>" in admin.page("traces/t2", view="replay")


@pytest.mark.slow
def test_pages_offer_only_the_filters_and_breakdowns_that_have_a_choice(admin):
    def controls(path="", **query):
        return re.findall(r'name="(agent|server|hide_built_in)"[^>]* data-submit', admin.page(path, **query))

    admin.send(*(span for span in traffic() if span["trace_id"] == "t2"))
    assert controls() == ["hide_built_in"]

    admin.send(*traffic())
    assert controls() == ["hide_built_in", "agent", "server"]
    assert controls("skills/refund") == []
    assert '<option value="writer">' in admin.page("cost")
    assert re.findall(r'id="by-(\w+)"', admin.page("skills/search")) == ["agent", "server", "trigger"]
    assert 'id="by-' not in admin.page("skills/search", agent="coder")
    assert "/skills/search?agent=coder&amp;hide_built_in=true" in admin.page(
        agent="coder", hide_built_in="true"
    )


@pytest.mark.slow
@pytest.mark.parametrize("part_type", ["compact", "wide"])
def test_rollups_from_before_these_filters_sum_as_they_did(admin, settings, monkeypatch, part_type):
    """Hourly, minute and frozen rollups are copied into the older tables, and then migrated."""
    project_id, first_hour = admin.project.id, times.to_us(T0) // times.HOUR
    monkeypatch.setattr(busy_hours, "MIN_SPANS", 5)
    for hour in range(3):
        for span in (spans := traffic()):
            span["trace_id"] += f"-{hour}"
            span["start_time"] = (
                datetime.fromisoformat(span["start_time"]) + timedelta(hours=hour)
            ).isoformat()
        admin.send(*spans)
    builder.freeze(project_id, first_hour + 1)
    busy_hours._cached_with_minutes.cache_clear()
    period = {"from": T0.isoformat(), "to": (T0 + timedelta(hours=2, minutes=30)).isoformat()}

    def answers(**filters):
        routes = ("metrics/skills", "metrics/failure-origins", "lineage", "costs/models")
        return [admin.get(route, **period, **filters) for route in routes]

    expected, current_url = answers(), settings.CLICKHOUSE_URL
    older_url = urlsplit(current_url)._replace(path=f"/older_{project_id}").geturl()
    if part_type == "wide":  # a file for each column, as a large part has
        monkeypatch.setattr(migrations, "DURABILITY_SETTINGS", "min_bytes_for_wide_part = 0")
    settings.CLICKHOUSE_URL = older_url
    with migrations.recreate_for_restore([name for name in migrations.available() if name < "0012"]):
        for table, columns in backup_blocks.tables().items():
            settings.CLICKHOUSE_URL = current_url
            blocks = list(backup_blocks.read(project_id, table, columns))
            settings.CLICKHOUSE_URL = older_url
            for block in blocks:
                backup_blocks.write(project_id, table, columns, block)
    migrations.migrate()

    def assert_whole():
        assert upgrades.differences(expected, answers()) == []
        assert (
            upgrades.differences(expected, answers(agent="(none)", server="(none)", hide_built_in=True)) == []
        )

    assert sum(row["calls"] for row in expected[0]["results"]) == 15
    assert_whole()
    builder.freeze(project_id, first_hour + 2)
    for table in (*tables.ROLLUP_TABLES, *tables.MINUTE_TABLES):
        client.on_every_node(project_id, f"OPTIMIZE TABLE {table} FINAL")
    assert_whole()

    # A late call makes its hour be summed again, from one new minute and the old ones.
    admin.send(event(trace_id="late", at=2 * 3600 + 600, agent="support"))
    whole_hours = period | {"to": (T0 + timedelta(hours=3)).isoformat()}
    assert sum(values(admin, "metrics/skills", "calls", **whole_hours)) == 16
    assert values(admin, "metrics/skills", "calls", **whole_hours, agent="support") == [1]
