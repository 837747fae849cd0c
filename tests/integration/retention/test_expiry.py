"""Retention settings, and the expiry of traces, rollups and copies.

`sweep` runs the expiry task once, `finish` until it is done, and `stored` is a project's ClickHouse rows.
"""

from datetime import UTC, datetime, timedelta

import pytest

from ingest.process import reprocessing
from ingest.process.consumer import consume
from ingest.receive import batches
from skillops.accounts import projects
from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.quality.suspects.models import Suspect
from skillops.retention.models import Retention
from skillops.storage import queue
from skillops.storage.clickhouse import client, tables
from skillops.telemetry.rollups import builder
from skillops.telemetry.spans import Span
from tests.support.members import event, model_call
from tests.support.retention import fast_clickhouse_cleanup, finish, in_process, stored, sweep  # noqa: F401
from tests.support.review import Reviewer
from tests.support.server import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]

OLD = datetime.now(UTC).replace(hour=10, minute=0, second=0, microsecond=0) - timedelta(days=20)
OLD_US = times.to_us(OLD)


def minutes_after_old(minutes):
    return (OLD + timedelta(minutes=minutes)).isoformat()


def trace(trace_id, minutes=None):
    """A trace with a row in every table. It starts two days ago, or `minutes` after OLD."""
    common = {"trace_id": trace_id, **({} if minutes is None else {"start_time": minutes_after_old(minutes)})}
    hidden_error = {"result": "success", "data": {"error": "no such order"}}
    return [
        event("s1", "orders", result=hidden_error, context=f"about {trace_id}", duration_ms=5, **common),
        event("s2", "parcel", parent_span_id="s1", status="failed", error_message="Lost", **common),
        model_call("m1", 1000, parent_span_id="s1", **common),
        model_call("m2", 500, **common),
    ]


def set_retention(admin, **days):
    """Set the retention, let the expiry finish, and return the setting."""
    response = admin.post("retention", days, "patch")
    assert response.status_code == 200, response.content
    finish(admin.project)
    return admin.get("retention")


def metrics(admin):
    return [admin.get(path, period="30d") for path in ("metrics/skills", "lineage")] + [
        admin.get("costs/summary", period="30d")["current"]
    ]


def call_count(admin, start, end):
    """How many calls of `orders` the metrics count between these minutes after OLD."""
    return (
        admin.skills(**{"from": minutes_after_old(start), "to": minutes_after_old(end)})
        .get("orders", {})
        .get("calls", 0)
    )


def test_traces_expire_and_their_figures_stay_whatever_comes_later(admin, member, make_project):
    outsider = member("admin", "other", make_project())
    outsider.send(*trace("old", minutes=10))
    admin.send(
        *trace("old", minutes=10), *trace("old2", minutes=50), *trace("old3", minutes=70), *trace("new")
    )
    assert all(stored(admin.project)[table] for table in (*tables.TRACE_TABLES, *tables.ROLLUP_TABLES))
    before, other_rows = metrics(admin), stored(outsider.project)

    assert admin.post("retention", {"trace_days": 7}, "patch").json()["deleting"]
    assert admin.get("status")["pending"] == 1
    finish(admin.project)
    remaining = stored(admin.project)
    assert [len(remaining[table]) for table in ("spans", "trace_hours", "turns")] == [4, 1, 1]
    assert "'old" not in str(remaining)
    assert admin.api.get("/api/v1/traces/old").status_code == 404
    assert (metrics(admin), stored(outsider.project)) == (before, other_rows)

    # An expired hour counts in full, in whichever window holds its start.
    assert [call_count(admin, *window) for window in ((-30, 30), (30, 90), (5, 55), (-200, 65))] == [
        2,
        1,
        0,
        3,
    ]
    window = {"from": minutes_after_old(-20), "to": minutes_after_old(70)}
    for path, word in {"": "orders", "skills/parcel": "Lost", "lineage": "orders", "cost": "gpt-4o"}.items():
        assert word in admin.page(path, **window), path

    # Switching retention off restores nothing, and no late span or reprocessing changes a frozen hour.
    assert set_retention(admin, trace_days=None)["traces_expired_before"]
    batches.enqueue(admin.project.id, [Span("late", "1", OLD_US + 1, name="orders")])
    admin.post("resettlements", {})  # requests reprocessing
    reprocessing.work()
    admin.wait_until_stored()
    assert "'late'" not in str(stored(admin.project))
    # Write as a worker would that had filtered its batch just before the hour was frozen.
    client.insert(admin.project.id, "calls", ["start_us", "skill"], [[OLD_US + 1], ["orders"]])
    builder.rebuild_hours(admin.project.id, [OLD_US // times.HOUR])
    assert metrics(admin) == before
    assert call_count(admin, -30, 30) == 2


def test_each_day_expires_in_one_rewrite_and_rollups_later(admin, monkeypatch):
    admin.send(*trace("old", minutes=10), *trace("next", minutes=24 * 60))
    set_retention(admin, trace_days=20, rollup_days=21)

    def mutations():
        return client.execute_admin("SELECT max(mutation_id) FROM system.mutations WHERE table = 'spans'")

    def pass_a_day():
        later = times.now_us() + times.DAY
        monkeypatch.setattr(times, "now_us", lambda: later)
        sweep()
        assert admin.get("status")["pending"] == 0  # the daily expiry does not count
        wait_until(lambda: sweep() or not admin.get("retention")["deleting"], pause=0.02)

    assert len(stored(admin.project)["turns"]) == 2
    pass_a_day()
    assert (len(stored(admin.project)["turns"]), call_count(admin, 0, 3000)) == (1, 2)
    last_mutation = mutations()
    sweep()
    assert mutations() == last_mutation
    pass_a_day()
    assert (len(stored(admin.project)["turns"]), call_count(admin, 0, 3000)) == (0, 1)


def test_spans_accepted_before_the_cutoff_moved_are_counted_and_parked_ones_dropped(admin):
    admin.post("events", [*trace("parked", minutes=10), *trace("new")])
    with queue.get().consumer() as consumer:
        consumer.park(consumer.take(max_spans=1, max_bytes=1)[0].id, "for the test")
    admin.post("events", trace("queued", minutes=10))
    admin.post("retention", {"trace_days": 7}, "patch")
    sweep()
    assert Retention.objects.get().frozen_hour == 0  # nothing is frozen while spans are queued
    consume()
    finish(admin.project)
    assert (call_count(admin, 0, 60), stored(admin.project)["spans"]) == (1, [])
    assert [batch["span_count"] for batch in admin.get("parked")["results"]] == [4]  # the trace "new"


def test_copies_expire_with_their_traces_but_cases_stay(admin):
    reviewer = Reviewer(admin)
    admin.send(reviewer.call("t1", request="my secret wish", user_id="u1"))
    quote = {"code": "similar_requests", "other": "orders", "example": "my secret wish"}
    reviewer.judge("t1", "no_skill", note="a secret note", make_case=True)
    reviewer.scan({"trace_id": "t1"}, {"trace_id": "t2", "start_us": times.now_us(), "reasons": [quote]})
    admin.project.feedback.create(trace_id="t1", score=-1, at=reviewer.day(1))
    admin.project.feedback.create(trace_id="t2", score=-1)

    preview = admin.get("retention/preview", trace_days=1)
    assert [preview[name] for name in ("spans", "suspects", "feedback", "verdicts")] == [1, 1, 1, 1]
    # `review=1` shows what the change would delete, without saving it.
    page = admin.page("settings/retention", review=1, trace_days=1)
    assert "Spans: 1. Suspects: 1. Feedback: 1." in page
    assert not Retention.objects.exists()

    set_retention(admin, trace_days=1)
    assert Suspect.objects.get().reasons == [{"code": "close_call", "other": "orders"}]
    assert admin.project.feedback.get().trace_id == "t2"
    verdict = str(admin.project.verdicts.values().get())
    assert "no_skill" in verdict and "secret" not in verdict and "u1" not in verdict
    assert reviewer.report()["pairs"][0]["calls"] == 1
    admin.page("report", week=reviewer.week)
    assert admin.project.cases.get().request == "my secret wish"
    assert "deletes nothing now" in admin.page("settings/retention", review=1)


@pytest.mark.parametrize(
    "days",
    [
        *({"trace_days": days} for days in (0, 10**30, "x")),
        {"rollup_days": 9},
        {"trace_days": 10, "rollup_days": 9},
    ],
)
def test_impossible_retention_times_are_refused(admin, days):
    assert admin.post("retention", days, "patch").status_code == 400
    assert 'role="alert"' in admin.page("settings/retention", review=1, **days)
    assert projects.expired_before_us(admin.project.id) == 0


def test_only_admins_set_retention_and_each_change_is_audited(admin, member, command):
    approver = member("approver")
    assert approver.post("retention", {"trace_days": 1}, "patch").status_code == 403
    assert approver.browser.get(approver.url("settings/retention")).status_code == 403

    arguments = ("retention", "--project", admin.project.slug)
    with pytest.raises(InvalidRequest, match=r"deletes traces from before 20.* --yes"):
        command(*arguments, "--traces", "30")
    assert "Traces are kept for 30 days" in command(*arguments, "--traces", "30", "--yes")
    cutoff_us = projects.expired_before_us(admin.project.id)
    assert cutoff_us == (times.now_us() // times.DAY - 30) * times.DAY
    assert "Traces are kept for ever. Those before" in command(*arguments, "--traces", "forever")
    assert projects.expired_before_us(admin.project.id) == cutoff_us
    entries = admin.get("audit", action="retention.changed")["results"]
    assert [entry["details"]["trace_days"]["to"] for entry in entries] == [None, 30]


def test_every_table_that_holds_a_project_is_purged():
    sql = """
        SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%%MergeTree'
            AND name IN (SELECT table FROM system.columns WHERE name = 'project')
    """
    table_names = {name for (name,) in client.on_every_node(0, sql)}
    assert table_names == set(tables.TABLES)
