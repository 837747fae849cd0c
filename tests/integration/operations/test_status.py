"""Rejections by reason, the status page and /metrics."""

import gzip
import json
import threading

import pytest
from django.db import OperationalError, connection
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from skillops.core import times
from skillops.core.errors import Unavailable
from skillops.operations import counters, stores
from skillops.operations.heartbeat import tasks as heartbeat
from skillops.operations.models import Reason, Rejections
from skillops.storage import queue
from tests.support.members import event
from tests.support.otel import request, tool
from tests.support.services import free_port

METRICS_SECRET = "a secret for Prometheus"
PRIVATE_TEXT = "张三 13800138000"


@pytest.fixture(autouse=True)
def reset_counters(db, settings, monkeypatch):
    settings.METRICS_SECRET = METRICS_SECRET
    monkeypatch.setattr(heartbeat, "_next_heartbeat_at", 0)
    counters.flush()  # the counts that other tests left in this process


def rejections(member):
    """For each reason: the last day's count, what it counts, and the latest message."""
    counters.flush()
    rows = member.get("status/details")["rejections"]
    return {row["reason"]: (row["last_day"], row["unit"], row["example"]) for row in rows}


def scrape():
    """The samples of /metrics, keyed by their name without "skillops_" and then their labels' values."""
    response = Client().get("/metrics", headers={"Authorization": f"Bearer {METRICS_SECRET}"})
    assert response.status_code == 200
    return {
        (
            sample.name.removeprefix("skillops_"),
            *filter(None, dict(sorted(sample.labels.items())).values()),
        ): sample.value
        for family in text_string_to_metric_families(response.content.decode())
        for sample in family.samples
    }


def park_a_batch(member, reason="It is <poison>"):
    member.post("events", [event()])
    with queue.get().consumer() as consumer:
        [batch] = consumer.take(max_spans=10, max_bytes=10**6)
        consumer.park(batch.id, reason)


def test_rejected_events_are_counted_by_reason_without_the_senders_text(admin, member, make_project):
    deep_value = json.loads("[" * 210 + "]" * 210)
    events = [
        event(),
        {"span_id": PRIVATE_TEXT},
        event(skill=None),
        event(duration_ms=PRIVATE_TEXT),
        event(trace_id=PRIVATE_TEXT * 20),
        event(start_time=1),
        event(start_time=2**32),
        event(**{f"{PRIVATE_TEXT} must be": deep_value}),
        PRIVATE_TEXT,
    ]
    admin.post("events", "\n".join([*map(json.dumps, events), PRIVATE_TEXT]))
    rejections_by_reason = rejections(admin)
    assert rejections_by_reason.pop("time_out_of_range")[0] == 2
    assert rejections_by_reason == {
        "missing_field": (2, "spans", "skill is required when kind is skill"),
        "invalid_value": (1, "spans", "duration_ms must be a number from 0 to 31,622,400,000"),
        "invalid_id": (1, "spans", "trace_id has 280 characters; the limit is 128"),
        "too_deep": (1, "spans", "nested more than 200 deep"),
        "not_an_event": (2, "spans", "the line is not valid JSON"),
    }
    assert rejections(member("admin", "neighbour", make_project())) == {}


def test_rejected_otlp_spans_all_count_though_the_response_names_only_five(admin):
    too_early_spans = [tool(id=n + 10, name=PRIVATE_TEXT, startTimeUnixNano="1") for n in range(12)]
    admin.export(
        request(*too_early_spans, tool(traceId="0" * 32), tool(id=2, status=PRIVATE_TEXT), tool(id=3))
    )
    assert rejections(admin) == {
        "time_out_of_range": (
            12,
            "spans",
            "start_time is in 1970; times before the year 2000 are not accepted",
        ),
        "invalid_id": (1, "spans", "trace and span ids must be 32 and 16 hex digits, and not all zeros"),
        "invalid_value": (1, "spans", "`status` must be an object"),
    }


def test_refused_requests_are_counted_by_reason(admin, member, settings):
    def send(body, encoding="", by=admin):
        headers = {"Content-Encoding": encoding}
        return by.api.post("/api/v1/events", body, "application/json", headers=headers).status_code

    settings.MAX_REQUEST_BYTES, settings.QUEUE_MAX_BYTES = 1000, 1
    valid_body = json.dumps(event())
    assert send(gzip.compress(bytes(2000)), "gzip") == 413
    assert send(PRIVATE_TEXT) == 400
    assert send(valid_body, "13800138000") == 415
    assert send(valid_body, by=member("viewer")) == 403
    assert [send(valid_body) for _ in range(3)] == [202, 429, 429]
    settings.TOKEN_RATE_LIMIT, runtime = 1, member("runtime")
    assert [send("{", by=runtime) for _ in range(2)] == [400, 429]
    settings.TOKEN_RATE_LIMIT = 60_000
    rejections_by_reason = rejections(admin)
    assert {reason: row[:2] for reason, row in rejections_by_reason.items()} == {
        **dict.fromkeys(["too_large", "rate_limited", "unsupported_type", "forbidden"], (1, "requests")),
        **dict.fromkeys(["unreadable", "queue_full"], (2, "requests")),
    }
    assert "larger than 1000 bytes" in rejections_by_reason["too_large"][2]
    assert "13800138000" not in str(rejections_by_reason)
    assert scrape()["queue_full",] == 1


def test_intake_writes_no_count_and_counts_outlast_a_failing_database(admin):
    admin.send(event())

    def read_only(execute, sql, *rest):
        if sql.startswith(("INSERT", "UPDATE")):
            writes.append(sql)
            raise OperationalError("disk full")
        return execute(sql, *rest)

    writes = []
    with connection.execute_wrapper(read_only):
        assert admin.post("events", [event("s2"), {}]).status_code == 202
        assert writes == []
        counters.flush()
    assert len(writes) == 1
    admin.post("events", [{}])
    assert rejections(admin)["missing_field"][0] == 2


def test_old_rejections_leave_the_daily_count_and_are_deleted_after_a_week(admin):
    hour = times.now_us() // times.HOUR
    for age_hours, total in ((30, 10), (170, 100)):
        Rejections.objects.create(project=admin.project, hour=hour - age_hours, reason="other", total=total)
    counters.add_rejection(admin.project.id, Reason.OTHER, amount=1, example="a\0b\ud800")
    counters.flush()
    [row] = admin.get("status/details")["rejections"]
    assert (row["last_day"], row["last_week"], row["example"]) == (1, 11, "a b ")
    assert Rejections.objects.filter(project=admin.project).count() == 2


def test_the_page_and_the_api_show_the_queue_the_stores_and_disk_use(admin, member):
    admin.send(event("s1"), event("s2"))
    park_a_batch(admin)
    admin.post("events", [event("s3"), {}])
    counters.flush()
    status = admin.get("status/details")
    assert [status[key] for key in ("queued_spans", "parked", "stored_spans", "worker_alive")] == [
        1,
        1,
        2,
        False,
    ]
    assert status["oldest_age_s"] > 0
    stores = {store["role"]: store for store in status["stores"]}
    assert [store["up"] for store in stores.values()] == [True] * 3
    assert 0 < status["stored_bytes"] <= stores["clickhouse"]["stored_bytes"]
    assert 0 < stores["clickhouse"]["free_bytes"] <= stores["clickhouse"]["total_bytes"]
    assert stores["queue"]["stored_bytes"] > 0
    page = admin.page("settings/status")
    for expected_text in (
        "It is &lt;poison&gt;",
        "Replay this batch",
        "No worker has run yet",
        "trace_id is required",
    ):
        assert expected_text in page
    assert "Replay this batch" not in member("viewer").page("settings/status")


def test_replaying_every_batch_is_audited(admin, member):
    park_a_batch(admin)
    park_a_batch(admin)
    assert member("editor").post("parked/replay").status_code == 403
    assert admin.post("parked/replay").json() == {"replayed": 2}
    admin.wait_until_stored()
    [entry] = admin.get("audit", action="batch.replayed")["results"]
    assert (entry["actor"], entry["details"]) == ("admin", {"batches": 2})


def test_a_store_that_is_down_is_named_and_the_rest_still_shows(admin, settings):
    park_a_batch(admin)
    slug, working_url = admin.project.slug, settings.CLICKHOUSE_URL
    settings.CLICKHOUSE_URL = f"clickhouse://user:hunter2@127.0.0.1:{free_port()}/skillops"
    status, page, samples = admin.get("status/details"), admin.page("settings/status"), scrape()
    assert (status["parked"], status["stored_bytes"], samples["parked_batches", slug]) == (1, None, 1)
    assert "ClickHouse is not answering" in page and "It is &lt;poison&gt;" in page
    assert [samples["store_up", role] for role in ("clickhouse", "queue", "database")] == [0, 1, 1]

    settings.CLICKHOUSE_URL, settings.REDIS_URL = working_url, f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    status, page, samples = admin.get("status/details"), admin.page("settings/status"), scrape()
    assert (status["queued_spans"], status["stored_spans"]) == (None, 0)
    assert "Senders are told to try again" in page and "hunter2" not in page
    assert {(key[-1], up) for key, up in samples.items() if key[0] == "store_up"} == {
        ("clickhouse", 1),
        ("queue", 0),
        ("database", 1),
    }
    assert ("parked_batches", slug) not in samples


def test_metrics_go_on_without_the_database(admin):
    def refuse_connection(*query):
        raise OperationalError("connection refused")

    admin.post("events", [event()])
    scrape()
    with connection.execute_wrapper(refuse_connection):
        samples = scrape()
    assert (samples["store_up", "database"], samples["queue_spans", admin.project.slug]) == (0, 1)


def test_a_store_that_hangs_is_given_up_on():
    unfreeze = threading.Event()
    with pytest.raises(Unavailable, match="No answer"):
        stores.start_with_timeout(unfreeze.wait, seconds=0)()
    unfreeze.set()


def test_metrics_count_spans_and_requests(admin):
    slug, before = admin.project.slug, scrape()
    admin.post("events", [event("s1"), event("s2"), {}])
    Client().post("/v1/traces")
    admin.api.get("/api/v1/no/such/route")
    heartbeat.record_heartbeat()
    counters.flush()
    after = scrape()
    increases = {key: value - before.get(key, 0) for key, value in after.items()}
    assert {key: value for key, value in increases.items() if key[0].endswith("_total") and value} == {
        ("accepted_spans_total", slug): 2,
        ("rejected_spans_total", slug, "missing_field"): 1,
        ("rejected_requests_total", "unauthenticated"): 1,
        ("requests_total", "intake", "202"): 1,
        ("requests_total", "intake", "401"): 1,
        ("requests_total", "api", "404"): 1,
    }
    assert (
        increases["request_seconds_count", "intake"]
        == increases["request_seconds_bucket", "intake", "+Inf"]
        == 2
    )
    assert increases["request_seconds_sum", "intake"] > 0
    assert (before["worker_up",], after["worker_up",], after["queue_spans", slug]) == (0, 1, 2)
    assert before["rejected_spans_total", slug, "missing_field"] == 0


def test_metrics_take_their_own_secret_and_are_off_without_one(admin, settings):
    def status(value):
        return Client().get("/metrics", headers={"Authorization": value}).status_code

    wrong_headers = ("", "Bearer ", f"Bearer {admin.token}", f"Basic {METRICS_SECRET}", "Bearer é")
    assert {status(value) for value in wrong_headers} == {401}
    settings.METRICS_SECRET = ""
    assert {status(value) for value in wrong_headers} == {404}
