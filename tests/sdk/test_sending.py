"""Sending events, and spooling them while the server is away."""

import threading

import pytest

import skillops_sdk as ops
from skillops_sdk import client
from tests.support.sdk import run_python
from tests.support.server import wait_until


def record_calls(count, size=0):
    for number in range(count):
        with ops.record_call("a", {"n": number, "text": "x" * size}):
            pass


def received_numbers(fake_server):
    return sorted(event["params"]["n"] for event in fake_server.events)


def test_events_go_in_batches_with_the_token(fake_server):
    record_calls(3000, size=500)
    assert ops.flush() and received_numbers(fake_server) == list(range(3000))
    assert len(fake_server.requests) < 100
    assert {(path, headers["Authorization"]) for path, headers, _ in fake_server.requests} == {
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
def test_what_the_server_does_not_take_is_spooled_and_sent_later(fake_server, state_dir, answer, caplog):
    fake_server.override = lambda body: answer
    record_calls(10)
    assert not ops.flush() and f"it answered {answer[0]}" in ops.stats().problem
    assert not ops.flush() and caplog.text.count("events wait") == 1
    assert sum(len(path.read_bytes().splitlines()) for path in state_dir.rglob("*.jsonl")) == 10
    fake_server.override = None
    assert ops.flush() and received_numbers(fake_server) == list(range(10))
    assert ops.stats() == ops.Stats(recorded=10, sent=10, spooled=10) and not list(state_dir.rglob("*.jsonl"))


def test_the_sender_obeys_retry_after(fake_server):
    fake_server.override = lambda body: (429, {}, {"Retry-After": "120"})
    for count in range(1, 5):
        record_calls(1)
        wait_until(lambda count=count: ops.stats().spooled == count)
    assert len(fake_server.requests) == 1


@pytest.mark.parametrize(
    ("url", "token", "message"),
    [
        ("127.0.0.1:1", "t", "must start with http"),
        ("http://[", "t", "IPv6"),
        (None, "令牌", "the token holds"),
    ],
)
def test_a_bad_setting_raises_nothing_and_is_named(start_fake_server, url, token, message):
    ops.configure(url or start_fake_server().url, token)
    record_calls(1)
    assert not ops.flush() and message in ops.stats().problem and ops.stats().spooled == 1


def test_a_batch_that_is_too_large_is_halved(fake_server):
    fake_server.override = lambda body: len(body) > 2000 and (413, {"detail": "too large"})
    record_calls(20)
    record_calls(1, size=3000)
    assert ops.flush() and received_numbers(fake_server) == list(range(20)) and ops.stats().rejected == 1


def test_an_invalid_event_is_counted_and_holds_up_no_other(server, caplog):
    ops.configure(server.url, server.api("sdk-invalid").token)
    for valid_count in (0, 2):
        with ops.record_call("a", confidence=93):  # invalid: a confidence is from 0 to 1
            record_calls(valid_count)
        assert ops.flush()
    assert ops.stats() == ops.Stats(recorded=4, sent=2, rejected=2) and "confidence must be" in caplog.text


def test_a_stuck_server_blocks_no_call_and_each_drop_is_counted(start_fake_server, caplog):
    fake_server, is_stuck, may_answer = start_fake_server(), threading.Event(), threading.Event()
    fake_server.override = lambda body: is_stuck.set() or not may_answer.wait(30)
    ops.configure(fake_server.url, max_queue_bytes=100_000)
    record_calls(1)
    assert is_stuck.wait(30)
    record_calls(999)
    may_answer.set()
    assert ops.flush()
    stats = ops.stats()
    assert stats.dropped > 800 and stats.dropped + len(fake_server.events) == stats.recorded == 1000
    assert "100 or more events were dropped" in caplog.text


def test_without_room_on_disk_events_stay_in_memory_until_exit(start_fake_server):
    (fake_server := start_fake_server()).override = lambda body: (503, {})
    ops.configure(fake_server.url, max_spool_bytes=10)
    record_calls(5)
    assert not ops.flush() and "limit of 10 bytes" in ops.stats().problem
    fake_server.override = None
    assert ops.flush() and received_numbers(fake_server) == list(range(5))
    fake_server.override = lambda body: (503, {})
    record_calls(3)
    client.get().close()
    assert ops.stats().dropped == 3


def test_a_later_process_sends_an_earlier_ones_spool_only_if_it_has_the_same_token(start_fake_server):
    (fake_server := start_fake_server()).override = lambda body: (503, {})
    process = run_python(f"""
        import atexit
        atexit.register(lambda: ops.skill("late")(lambda n: n)(1))
        import skillops_sdk as ops
        ops.configure({fake_server.url!r}, "ours")
        ops.skill("early")(lambda n: n)(0)
    """)
    assert process.returncode == 0, process.stderr
    fake_server.override = None
    for token, expected in (("theirs", []), ("ours", [0, 1])):
        ops.configure(fake_server.url, token)
        assert ops.flush() and received_numbers(fake_server) == expected


def test_a_new_token_sends_the_spool_of_a_revoked_token_of_the_same_project(server):
    old_api, new_api, other_project_api = (
        server.api("sdk-rotated"),
        server.api("sdk-rotated"),
        server.api("sdk-stranger"),
    )
    ops.configure(server.url, old_api.token)
    record_calls(1)
    assert ops.flush()
    server.run("token", "revoke", old_api.token, "--project", "sdk-rotated")
    record_calls(5)
    assert not ops.flush()
    for api, sent in ((other_project_api, 1), (new_api, 6)):
        ops.configure(server.url, api.token)
        record_calls(1)
        assert ops.flush() and ops.stats().sent == sent


def test_forks_send_their_own_events_once_and_at_exit(start_fake_server):
    process = run_python(f"""
        import multiprocessing, os, sys
        import skillops_sdk as ops
        ops.configure({(fake_server := start_fake_server()).url!r})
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
    calls = [event for event in fake_server.events if event["kind"] == "skill"]
    assert sorted((call["result"], call["trace_id"] == "t") for call in calls) == [
        (n, n < 3) for n in range(5)
    ], process.stderr
    assert len({event["span_id"] for event in fake_server.events}) == 6


def test_with_no_server_nothing_is_kept(state_dir):
    record_calls(3)
    assert ops.flush() and ops.stats() == ops.Stats() and not state_dir.exists()
