"""Sending events, and spooling them while the server is away."""

import threading

import pytest

import skillops_sdk as ops
from skillops_sdk import client
from tests.support.sdk import python
from tests.support.server import wait_until


def record(count, size=0):
    for number in range(count):
        with ops.record_call("a", {"n": number, "text": "x" * size}):
            pass


def numbers(listener):
    return sorted(event["params"]["n"] for event in listener.events)


def test_events_go_in_batches_with_the_token(backend):
    record(3000, 500)
    assert ops.flush() and numbers(backend) == list(range(3000))
    assert len(backend.requests) < 100
    assert {(path, sent["Authorization"]) for path, sent, _ in backend.requests} == {
        ("/api/v1/events", "Bearer token")
    }


@pytest.mark.parametrize(
    "answer",
    [
        (503, {"detail": "down"}),
        (429, {}),
        (401, {"detail": "revoked"}),
        (400, b"Bad host"),
        (200, b"<html>"),
    ],
    ids=lambda answer: str(answer[0]),
)
def test_what_the_server_does_not_take_is_spooled_and_sent_later(backend, state, answer, caplog):
    backend.answer = lambda body: answer
    record(10)
    assert not ops.flush() and f"it answered {answer[0]}" in ops.stats().problem
    assert not ops.flush() and caplog.text.count("events wait") == 1
    assert sum(len(path.read_bytes().splitlines()) for path in state.rglob("*.jsonl")) == 10
    backend.answer = None
    assert ops.flush() and numbers(backend) == list(range(10))
    assert ops.stats() == ops.Stats(recorded=10, sent=10, spooled=10) and not list(state.rglob("*.jsonl"))


def test_it_waits_as_long_as_the_server_asks(backend):
    backend.answer = lambda body: (429, {}, {"Retry-After": "120"})
    for count in range(1, 5):
        record(1)
        wait_until(lambda count=count: ops.stats().spooled == count)
    assert len(backend.requests) == 1


@pytest.mark.parametrize(
    ("url", "token", "says"),
    [
        ("127.0.0.1:1", "t", "must start with http"),
        ("http://[", "t", "IPv6"),
        (None, "令牌", "the token holds"),
    ],
)
def test_a_bad_setting_raises_nothing_and_is_named(listen, url, token, says):
    ops.configure(url or listen().url, token)
    record(1)
    assert not ops.flush() and says in ops.stats().problem and ops.stats().spooled == 1


def test_a_batch_that_is_too_large_is_halved(backend):
    backend.answer = lambda body: len(body) > 2000 and (413, {"detail": "too large"})
    record(20)
    record(1, 3000)
    assert ops.flush() and numbers(backend) == list(range(20)) and ops.stats().rejected == 1


def test_an_invalid_event_is_counted_and_holds_up_no_other(server, caplog):
    ops.configure(server.url, server.api("sdk-invalid").token)
    for others in (0, 2):
        with ops.record_call("a", confidence=93):
            record(others)
        assert ops.flush()
    assert ops.stats() == ops.Stats(recorded=4, sent=2, rejected=2) and "confidence must be" in caplog.text


def test_a_stuck_server_blocks_no_call_and_each_drop_is_counted(listen, caplog):
    listener, stuck, go = listen(), threading.Event(), threading.Event()
    listener.answer = lambda body: stuck.set() or not go.wait(30)
    ops.configure(listener.url, max_queue_bytes=100_000)
    record(1)
    assert stuck.wait(30)
    record(999)
    go.set()
    assert ops.flush()
    stats = ops.stats()
    assert stats.dropped > 800 and stats.dropped + len(listener.events) == stats.recorded == 1000
    assert "100 or more events were dropped" in caplog.text


def test_without_room_on_disk_events_stay_in_memory_until_exit(listen):
    (listener := listen()).answer = lambda body: (503, {})
    ops.configure(listener.url, max_spool_bytes=10)
    record(5)
    assert not ops.flush() and "limit of 10 bytes" in ops.stats().problem
    listener.answer = None
    assert ops.flush() and numbers(listener) == list(range(5))
    listener.answer = lambda body: (503, {})
    record(3)
    client.get().close()
    assert ops.stats().dropped == 3


def test_a_later_process_sends_what_one_left_but_only_with_its_token(listen):
    (listener := listen()).answer = lambda body: (503, {})
    done = python(f"""
        import atexit
        atexit.register(lambda: ops.skill("late")(lambda n: n)(1))
        import skillops_sdk as ops
        ops.configure({listener.url!r}, "ours")
        ops.skill("early")(lambda n: n)(0)
    """)
    assert done.returncode == 0, done.stderr
    listener.answer = None
    for token, expected in (("theirs", []), ("ours", [0, 1])):
        ops.configure(listener.url, token)
        assert ops.flush() and numbers(listener) == expected


def test_a_new_token_sends_what_a_revoked_one_of_its_project_left(server):
    old, new, stranger = server.api("sdk-rotated"), server.api("sdk-rotated"), server.api("sdk-stranger")
    ops.configure(server.url, old.token)
    record(1)
    assert ops.flush()
    server.run("token", "revoke", old.token, "--project", "sdk-rotated")
    record(5)
    assert not ops.flush()
    for api, sent in ((stranger, 1), (new, 6)):
        ops.configure(server.url, api.token)
        record(1)
        assert ops.flush() and ops.stats().sent == sent


def test_forks_send_their_own_events_once_and_at_exit(listen):
    done = python(f"""
        import multiprocessing, os, sys
        import skillops_sdk as ops
        ops.configure({(listener := listen()).url!r})
        echo = ops.skill("echo")(lambda n: n)
        with ops.trace(trace_id="t"):
            echo(0)
            children = [multiprocessing.get_context("fork").Process(target=echo, args=[n]) for n in (1, 2)]
            [child.start() for child in children]
            [child.join() for child in children]
        if not os.fork():
            echo(3)
            sys.exit()
        os.wait()
        echo(4)
    """)
    calls = [event for event in listener.events if event["kind"] == "skill"]
    assert sorted((call["result"], call["trace_id"] == "t") for call in calls) == [
        (n, n < 3) for n in range(5)
    ], done.stderr
    assert len({event["span_id"] for event in listener.events}) == 6


def test_with_no_server_nothing_is_kept(state):
    record(3)
    assert ops.flush() and ops.stats() == ops.Stats() and not state.exists()
