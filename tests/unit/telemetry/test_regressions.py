"""Finding the skills that got worse, on made-up counts."""

import random

from skillops.telemetry.queries import regressions
from skillops.telemetry.queries.metrics import Stats, combine

WINDOWS = [(n, n + 1) for n in range(28)]


def bucket(calls, failed=0, **more):
    return Stats(calls=calls, succeeded=calls - failed, failed=failed, first_attempts=calls, **more)


def find(before, *series):
    buckets = {str(n): one for n, one in enumerate(series)}
    now = {skill: combine(one) for skill, one in buckets.items()}
    return regressions.find(
        current=now, previous=dict.fromkeys(now, before), buckets=buckets, windows=WINDOWS
    )


def test_a_short_outage_is_found_with_its_times_though_the_week_looks_fine():
    week = [bucket(100, 2)] * 10 + [bucket(100, 40)] + [bucket(100, 2)] * 17
    (found,) = find(bucket(2800, 90), week)
    assert (found.start_us, found.end_us, found.after, found.ongoing) == (10, 11, 0.6, False)


def test_two_good_calls_do_not_end_an_outage():
    (found,) = find(Stats(), [bucket(100, 2)] * 26 + [bucket(100, 40), bucket(2)])
    assert (found.start_us, found.ongoing) == (26, True)


def test_a_small_steady_rise_is_found_against_the_period_before():
    (found,) = find(bucket(28_000, 560), [bucket(1000, 35)] * 28)
    assert (found.start_us, found.end_us, found.before, found.after) == (0, 28, 0.98, 0.965)


def test_few_calls_tiny_changes_and_business_failures_are_left_out():
    assert find(bucket(10), [bucket(0)] * 27 + [bucket(3, 2)]) == []
    assert find(bucket(10**8, 10**6), [bucket(10**7, 110_000)] * 28) == []
    assert find(bucket(2800), [bucket(100, 50, failed_business=50)] * 28) == []


def test_a_slower_tail_is_found():
    def timed(fast, slow):
        return bucket(
            fast + slow, timed=fast + slow, histogram={156: fast, 234: slow}, min_ms=99, max_ms=1010
        )

    (found,) = find(timed(2790, 10), [timed(85, 15)] * 28)
    assert (found.metric, round(found.before, -1), round(found.after, -1)) == ("p95_ms", 100, 990)


def test_steady_skills_with_retries_rarely_raise_a_false_alarm():
    chance = random.Random(1)

    def steady():
        first = sum(chance.random() < 0.05 for _ in range(20))
        return bucket(20 + first, first + sum(chance.random() < 0.7 for _ in range(first)))

    alarms = sum(
        bool(find(combine(steady() for _ in WINDOWS), *([steady() for _ in WINDOWS] for _ in range(5))))
        for _ in range(100)
    )
    assert alarms <= 5
