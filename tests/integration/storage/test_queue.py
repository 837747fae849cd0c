"""What every implementation of the Queue protocol must do.

`put` uses project 1 by default, which is the 1 in `backlog(1)`, `parked(1)`, `replay(1)` and `rewrite(1, …)`.
"""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillops.core.errors import QueueFull, Unavailable
from skillops.core.times import now_us
from skillops.storage.queue.base import Backlog
from skillops.storage.queue.redis import PREFIX, RedisQueue
from skillops.storage.queue.sqlite import SqliteQueue
from tests.support.server import wait_until

EMPTY = Backlog(pending=0, parked=0, oldest_pending_us=None)


@pytest.fixture
def open_sqlite(tmp_path):
    return lambda max_bytes=2**30: SqliteQueue(tmp_path / "queue.sqlite3", max_bytes=max_bytes)


@pytest.fixture
def open_redis(redis_url):
    return lambda max_bytes=2**30: RedisQueue(redis_url, max_bytes=max_bytes)


@pytest.fixture(params=["sqlite", "redis"])
def open_queue(request):
    """Each call opens the same storage anew, as another process would. Param X uses fixture `open_X`."""
    return request.getfixturevalue(f"open_{request.param}")


@pytest.fixture
def queue(open_queue):
    return open_queue()


def put(queue, *payloads, project=1, spans=1):
    queue.put(project, [(payload, spans) for payload in payloads])


def take(consumer, max_spans=10_000, max_bytes=2**30):
    return consumer.take(max_spans=max_spans, max_bytes=max_bytes) if consumer else []


def abandon(queue):
    """Take batches and never acknowledge them, as a worker that dies does."""
    with queue.consumer() as consumer:
        return take(consumer)


def park_all(queue):
    with queue.consumer() as consumer:
        for batch in take(consumer):
            consumer.park(batch.id, f"无法保存 {batch.payload.decode()}")


def payloads(batches):
    return [batch.payload for batch in batches]


def test_an_empty_queue_has_no_work(queue):
    queue.check()
    assert (abandon(queue), queue.backlog(1), queue.parked(1), queue.replay(1)) == ([], EMPTY, [], 0)


def test_batches_come_back_whole_and_in_order_after_reopening(open_queue):
    binary = bytes(range(256)) * 4096
    put(open_queue(), b"a", binary, project=7)
    put(open_queue(), b"c", project=2)
    assert [(batch.project_id, batch.payload, batch.attempts) for batch in abandon(open_queue())] == [
        (7, b"a", 1),
        (7, binary, 1),
        (2, b"c", 1),
    ]


def test_spans_are_pending_in_their_own_project_until_acknowledged(queue):
    before = now_us()
    put(queue, b"a", b"b", spans=3)
    put(queue, b"c", project=2, spans=10)
    assert before <= queue.backlog(1).oldest_pending_us <= now_us()
    with queue.consumer() as consumer:
        first, second, _ = take(consumer)
        assert queue.backlog(1).pending == 6
        consumer.ack([first.id])
        assert queue.backlog(1).pending == 3
        consumer.ack([second.id])
    assert (queue.backlog(1), queue.backlog(2).pending) == (EMPTY, 10)
    assert payloads(abandon(queue)) == [b"c"]


@pytest.mark.parametrize("limit", [{"max_spans": 20}, {"max_bytes": 4}])
def test_a_take_stops_at_either_limit_and_the_next_continues(queue, limit):
    put(queue, b"aa", b"bb", b"cc", spans=10)
    with queue.consumer() as consumer:
        assert [payloads(take(consumer, **limit)) for _ in range(3)] == [[b"aa", b"bb"], [b"cc"], []]


def test_a_batch_over_the_limits_is_still_handed_out(queue):
    put(queue, b"large", b"next", spans=100)
    with queue.consumer() as consumer:
        assert payloads(take(consumer, max_spans=1, max_bytes=1)) == [b"large"]


def test_a_consumer_sees_what_arrives_while_it_works(queue):
    put(queue, b"a")
    with queue.consumer() as consumer:
        consumer.ack([batch.id for batch in take(consumer)])
        put(queue, b"b")
        assert payloads(take(consumer)) == [b"b"]


def test_two_consumers_never_hold_the_same_batch(open_queue):
    put(open_queue(), b"a")
    with open_queue().consumer() as consumer:
        assert payloads(take(consumer)) == [b"a"]
        assert abandon(open_queue()) == []


def test_abandoned_batches_return_in_ever_smaller_groups(queue):
    put(queue, *[b"a"] * 300)
    for attempt, size in enumerate([300, 300, 256, 16, 1, 1], 1):
        with queue.consumer() as consumer:
            batches = consumer.take(max_spans=1000, max_bytes=2**20)
        assert [batch.attempts for batch in batches] == [attempt] * size
    with queue.consumer() as consumer:
        sizes = [len(consumer.take(max_spans=1000, max_bytes=2**20)) for _ in range(33)]
    # Batches 1 to 16 have had at least four attempts, 17 to 256 three, and the last 44 only two.
    assert sizes == [1] * 16 + [16] * 15 + [44, 0]


def test_a_nack_does_not_count_as_an_attempt(queue):
    put(queue, b"a")
    with queue.consumer() as consumer:
        consumer.nack([batch.id for batch in take(consumer)])
    assert [batch.attempts for batch in abandon(queue)] == [1]


def test_a_parked_batch_is_listed_and_not_handed_out(queue, open_queue):
    put(queue, b"a", spans=4)
    accepted_us = queue.backlog(1).oldest_pending_us
    park_all(queue)
    [parked] = open_queue().parked(1)
    assert (parked.span_count, parked.accepted_us, parked.reason) == (4, accepted_us, "无法保存 a")
    assert (abandon(queue), queue.backlog(1), queue.parked(2)) == (
        [],
        Backlog(pending=0, parked=1, oldest_pending_us=None),
        [],
    )


def test_replay_queues_one_batch_or_a_whole_project_and_resets_attempts(queue):
    put(queue, b"a", b"b", b"c")
    put(queue, b"other", project=2)
    park_all(queue)
    second = queue.parked(1)[1].id
    assert [queue.replay(2, second), queue.replay(1, second), queue.replay(1, second)] == [0, 1, 0]
    assert [(batch.payload, batch.attempts) for batch in abandon(queue)] == [(b"b", 1)]
    assert queue.replay(1) == 2
    assert sorted(payloads(abandon(queue))) == [b"a", b"b", b"c"]
    assert (queue.backlog(1).parked, queue.backlog(2).parked) == (0, 1)


def test_a_full_queue_refuses_a_whole_request_until_there_is_room(open_queue):
    queue = open_queue(max_bytes=10)
    put(queue, b"0123456789")
    with pytest.raises(QueueFull):
        put(queue, b"a", b"b")
    with pytest.raises(QueueFull):
        queue.check()
    assert queue.backlog(1).pending == 1
    with queue.consumer() as consumer:
        consumer.ack([batch.id for batch in take(consumer)])
    put(queue, b"c")
    assert payloads(abandon(queue)) == [b"c"]


def test_parked_batches_take_no_room_until_replayed(open_queue):
    queue = open_queue(max_bytes=10)
    put(queue, b"0123456789")
    park_all(queue)
    queue.check()
    queue.replay(1)
    with pytest.raises(QueueFull):
        queue.check()


def test_concurrent_writers_and_a_consumer_lose_and_duplicate_nothing(open_queue):
    sent, received = [b"%03d" % number for number in range(100)], []
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(lambda payload: put(open_queue(), payload), payload) for payload in sent]
        queue = open_queue()
        while not all(write.done() for write in writes) or queue.backlog(1).pending:
            with queue.consumer() as consumer:
                if batches := take(consumer):
                    received += payloads(batches)
                    consumer.ack([batch.id for batch in batches])
    assert sorted(received) == sent


def test_a_dead_workers_batches_are_taken_over(open_queue):
    def take_and_die():
        queue = open_queue()
        queue.lease_ms = 200
        with queue.consumer() as consumer:
            take(consumer)
            os.kill(os.getpid(), signal.SIGKILL)

    put(open_queue(), b"a", b"b")
    worker = multiprocessing.get_context("fork").Process(target=take_and_die)
    worker.start()
    worker.join()
    batches = wait_until(lambda: abandon(open_queue()))
    assert [(batch.payload, batch.attempts) for batch in batches] == [(b"a", 2), (b"b", 2)]


def test_rewriting_reaches_waiting_and_parked_batches_of_one_project(queue):
    put(queue, b"parked", b"parked and gone", spans=3)
    park_all(queue)
    put(queue, b"waiting", b"gone", b"kept", spans=3)
    put(queue, b"other", project=2)

    def edit(payload):
        """Return the new payload and span count. A count of 0 removes the batch, and None leaves it alone."""
        return None if payload == b"kept" else (payload.upper(), 0 if b"gone" in payload else 1)

    assert queue.rewrite(1, edit) == 4
    assert (queue.backlog(1).pending, [batch.span_count for batch in queue.parked(1)]) == (4, [1])
    assert "无法保存" not in queue.parked(1)[0].reason
    queue.replay(1)
    with queue.consumer() as consumer:
        batches = take(consumer)
        consumer.ack([batch.id for batch in batches])
    assert sorted(payloads(batches)) == [b"PARKED", b"WAITING", b"kept", b"other"]
    assert queue.backlog(1) == EMPTY


def test_scrubbing_leaves_no_old_payload_in_the_files(queue, tmp_path, request):
    folder = request.getfixturevalue("redis_server").folder if isinstance(queue, RedisQueue) else tmp_path

    def is_on_disk(marker):
        return any(marker in path.read_bytes() for path in folder.rglob("*") if path.is_file())

    put(queue, os.urandom(100_000) + b"finished-marker")
    with queue.consumer() as consumer:
        consumer.ack([batch.id for batch in take(consumer)])
    put(queue, b"rewritten-marker", b"kept-marker")
    queue.rewrite(1, lambda payload: (b"new", 1) if b"rewritten" in payload else None)
    assert is_on_disk(b"finished-marker")
    wait_until(queue.scrub)
    assert [is_on_disk(b"%s-marker" % word) for word in (b"finished", b"rewritten", b"kept")] == [0, 0, 1]


def test_redis_consumers_share_the_work_and_a_slow_consumer_keeps_its_batch(redis_url):
    queue = RedisQueue(redis_url, max_bytes=100, lease_s=4)
    put(queue, b"a", b"b")
    with queue.consumer() as slow_consumer, queue.consumer() as other_consumer:
        assert payloads(take(slow_consumer, max_spans=1)) == [b"a"]
        # Only a renewal can bring the lease back below an hour.
        lease = f"{PREFIX}lease:{slow_consumer.name}"
        assert queue.redis.expire(lease, 7200)
        wait_until(lambda: 0 < queue.redis.ttl(lease) < 3600)
        assert payloads(take(other_consumer)) == [b"b"]


def test_a_redis_batch_that_two_consumers_acknowledge_is_subtracted_once(open_redis):
    queue = open_redis()
    put(queue, b"a", b"b", spans=5)
    with queue.consumer() as stale_consumer:
        [batch] = take(stale_consumer, max_spans=1)
    with queue.consumer() as consumer:
        consumer.ack([take(consumer, max_spans=1)[0].id])
    stale_consumer.nack([batch.id])
    stale_consumer.park(batch.id, "late")
    stale_consumer.ack([batch.id])
    assert (queue.backlog(1).pending, queue.parked(1), payloads(abandon(queue))) == (5, [], [b"b"])


def test_redis_keeps_what_it_acknowledged_through_a_kill(open_redis, redis_server):
    queue = open_redis()
    put(queue, b"taken", b"parked")
    with queue.consumer() as consumer:
        consumer.park(take(consumer)[1].id, "why")
    put(queue, b"new")
    redis_server.stop()
    with pytest.raises(Unavailable, match="Redis"):
        put(queue, b"refused")
    redis_server.start()
    redis_server.wait()
    assert [(batch.payload, batch.attempts) for batch in abandon(queue)] == [(b"taken", 2), (b"new", 1)]
    assert [batch.reason for batch in queue.parked(1)] == ["why"]


def test_parked_batches_cannot_fill_the_memory_of_redis(open_redis):
    queue = open_redis(max_bytes=10)
    for _ in range(2):
        put(queue, b"0123456789")
        park_all(queue)
    with pytest.raises(QueueFull):
        put(queue, b"a")
    queue.rewrite(1, lambda payload: (b"", 0))
    queue.check()
