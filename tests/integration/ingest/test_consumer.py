"""The consumer and the queue under faults: bad batches, a full disk, and ClickHouse being down."""

import io
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from django.core.management import call_command

from ingest.process import consumer, pipeline
from ingest.process.consumer import MAX_ATTEMPTS, consume
from ingest.receive import batches
from skillops.core.errors import Unavailable
from skillops.core.times import now_us
from skillops.storage import queue
from skillops.storage.clickhouse import client
from skillops.telemetry.spans import Span
from tests.support.members import event


def queue_calls(member, *skills):
    """Queue one batch for each skill, and leave them there."""
    for skill in skills:
        assert member.post("events", event(skill=skill, trace_id=skill)).status_code == 202


def backlog(member):
    """Return the number of pending spans, and of parked batches."""
    status = member.get("status")
    return status["pending"], status["parked"]


def call_counts(member):
    return {skill: row["calls"] for skill, row in member.skills().items()}


@pytest.fixture
def poison_constraint(clickhouse):
    """Make ClickHouse refuse calls of the skill `poison`, but not their spans, until `.drop()` is called."""

    def allow_poison():
        client.on_every_node(0, "ALTER TABLE calls DROP CONSTRAINT IF EXISTS no_poison")

    client.on_every_node(0, "ALTER TABLE calls ADD CONSTRAINT no_poison CHECK skill != 'poison'")
    yield SimpleNamespace(drop=allow_poison)
    allow_poison()


def test_a_batch_that_is_refused_is_parked_and_the_rest_go_on(admin, member, make_project, poison_constraint):
    neighbour = member("admin", name="neighbour", project=make_project())
    queue_calls(admin, "before", "poison")
    queue_calls(neighbour, "elsewhere")
    queue_calls(admin, "after")
    consume()
    assert (backlog(admin), call_counts(admin)) == ((0, 1), {"before": 1, "after": 1})
    assert (backlog(neighbour), call_counts(neighbour)) == ((0, 0), {"elsewhere": 1})
    [parked] = admin.get("parked")["results"]
    assert parked["span_count"] == 1
    assert "no_poison" in parked["reason"]
    assert neighbour.get("parked")["results"] == []
    assert neighbour.post(f"parked/{parked['id']}/replay").status_code == 404
    assert member("viewer").post(f"parked/{parked['id']}/replay").status_code == 403


def test_the_batches_beside_a_refused_one_are_not_stored_one_by_one(admin, poison_constraint, monkeypatch):
    skills, store_calls, store = [f"good_{number}" for number in range(63)], [], pipeline.store_spans
    monkeypatch.setattr(
        pipeline, "store_spans", lambda *arguments: store_calls.append(1) or store(*arguments)
    )
    queue_calls(admin, *skills[:40], "poison", *skills[40:])
    consume()
    assert (backlog(admin), call_counts(admin)) == ((0, 1), dict.fromkeys(skills, 1))
    assert len(store_calls) == 1 + 2 * 6 + 2  # all 64, six bisections, then two retries of the bad batch


def test_a_replayed_batch_is_parked_again_until_the_cause_is_gone(admin, poison_constraint):
    queue_calls(admin, "poison")
    consume()
    replay = f"parked/{admin.get('parked')['results'][0]['id']}/replay"
    assert admin.post(replay).json() == {"replayed": 1}
    assert backlog(admin) == (1, 0)
    consume()
    assert backlog(admin) == (0, 1)

    poison_constraint.drop()
    admin.post(replay)
    admin.wait_until_stored()
    assert (call_counts(admin), admin.trace("poison")["span_count"]) == ({"poison": 1}, 1)
    assert admin.post(replay).status_code == 404


def test_the_parked_command_lists_and_replays(admin, poison_constraint):
    def parked(*arguments):
        call_command("parked", "--project", admin.project.name, *arguments, stdout=(output := io.StringIO()))
        return output.getvalue()

    queue_calls(admin, "poison")
    consume()
    assert "no_poison" in parked()
    poison_constraint.drop()
    assert parked("--replay") == "Batches queued again: 1\n"
    admin.wait_until_stored()
    assert (parked(), call_counts(admin)) == ("", {"poison": 1})


@pytest.mark.parametrize("fault", ["unreadable", "out of range"])
def test_a_batch_that_never_reaches_clickhouse_is_parked(admin, fault):
    if fault == "unreadable":
        queue.get().put(admin.project.id, [(b"not msgpack", 1)])
    else:
        batches.enqueue(admin.project.id, [Span("t", "s", now_us(), kind="llm", input_tokens=2**40)])
    queue_calls(admin, "after")
    consume()
    assert (backlog(admin), call_counts(admin)) == ((0, 1), {"after": 1})


def test_a_trace_too_heavy_to_assemble_is_parked_and_the_rest_go_on(admin, settings):
    # In another month, so that no file holds both traces: the lowered limit is too low to read such a file.
    big_trace = {"skill": "big", "trace_id": "big", "at": -40 * 86400}
    admin.send(*(event(f"s{n}", context="x" * 1_000_000, **big_trace) for n in range(48)))
    normal_limit, settings.QUERY_MEMORY_BYTES = settings.QUERY_MEMORY_BYTES, 40 * 2**20
    assert admin.post("events", event("late", **big_trace)).status_code == 202
    queue_calls(admin, "after")
    consume()
    settings.QUERY_MEMORY_BYTES = normal_limit
    assert (backlog(admin), call_counts(admin)) == ((0, 1), {"after": 1})
    assert len(admin.trace("big")["calls"]) == 48
    assert "memory" in admin.get("parked")["results"][0]["reason"]


def test_a_batch_that_keeps_killing_the_worker_is_parked(admin):
    queue_calls(admin, "killer", "after")
    for _ in range(MAX_ATTEMPTS):
        with queue.get().consumer() as consumer:
            consumer.take(max_spans=100, max_bytes=2**20)
    consume()
    assert (backlog(admin), call_counts(admin)) == ((0, 1), {"after": 1})
    assert "worker died" in admin.get("parked")["results"][0]["reason"]


def statuses_and_retry_after(member):
    """Return how the events route, the OTLP route and the readiness check respond."""
    span = {"traceId": "1" * 32, "spanId": "1" * 16, "name": "x", "startTimeUnixNano": now_us() * 1000}
    export = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
    responses = [
        member.post("events", event()),
        member.api.post("/v1/traces", export, content_type="application/json"),
        member.api.get("/readyz"),
    ]
    return [(response.status_code, response.get("Retry-After")) for response in responses]


def test_a_full_queue_answers_429_until_it_is_consumed(admin, settings):
    settings.QUEUE_MAX_BYTES = 1
    queue_calls(admin, "first")
    assert statuses_and_retry_after(admin) == [(429, "5"), (429, "5"), (503, "5")]
    consume()
    admin.send(event(skill="second"))
    assert call_counts(admin) == {"first": 1, "second": 1}


def test_a_storage_fault_answers_503_until_it_is_fixed(admin, settings):
    (obstacle := settings.DATA_DIR / "queue.sqlite3").mkdir()
    assert statuses_and_retry_after(admin) == [(503, "5")] * 3
    obstacle.rmdir()
    admin.send(event(skill="weather"))
    assert call_counts(admin) == {"weather": 1}


def test_a_full_disk_answers_503_and_keeps_no_part_of_the_request(admin):
    queue_calls(admin, "first")
    with queue.get().reading() as db:
        db.execute("PRAGMA max_page_count = 1")  # SQLite raises this to the file's present size
    response = admin.post("events", [event(f"s{n}", context="x" * 100) for n in range(2 * batches.MAX_SPANS)])
    assert (response.status_code, response["Retry-After"]) == (503, "5")
    assert "full" in response.json()["detail"]
    admin.wait_until_stored()
    assert call_counts(admin) == {"first": 1}


def test_what_is_accepted_while_clickhouse_is_down_appears_when_it_is_back(admin, clickhouse):
    admin.send(event(skill="before"))
    skills = [f"during_{number}" for number in range(MAX_ATTEMPTS + 2)]
    clickhouse.stop()
    try:
        for skill in skills:
            queue_calls(admin, skill)
            with pytest.raises(Unavailable):
                consume()
        assert backlog(admin) == (len(skills), 0)
        responses = [admin.api.get(path) for path in ("/healthz", "/readyz", "/api/v1/metrics/skills")]
        assert [response.status_code for response in responses] == [200, 503, 503]
    finally:
        clickhouse.start_and_wait()
    admin.wait_until_stored()
    assert call_counts(admin) == dict.fromkeys(["before", *skills], 1)


def test_under_steady_traffic_a_round_waits_for_what_arrives_meanwhile(admin, monkeypatch):
    linger, round_sizes, store = consumer.Linger(), [], pipeline.store_spans
    monkeypatch.setattr(
        pipeline, "store_spans", lambda *args: round_sizes.append(len(args[1])) or store(*args)
    )
    linger.record_round(span_count=5000, started=time.monotonic() + 60)  # so the wait cannot have run out
    queue_calls(admin, "first")
    monkeypatch.setattr(consumer, "time", Mock(wraps=time, sleep=lambda _: queue_calls(admin, "second")))
    consume(linger)
    assert (round_sizes, backlog(admin)) == ([2], (0, 0))
