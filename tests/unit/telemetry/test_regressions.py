"""Finding the skills that got worse, on made-up counts."""

import random

from skillops.telemetry.queries import regressions
from skillops.telemetry.queries.metrics import Stats, combine

WINDOWS = [(n, n + 1) for n in range(28)]  # each bucket's start and end, so that a time is a bucket's number


def bucket(calls, failed=0, **fields):
    """The stats of one time bucket: `bucket(100, 2)` has 100 calls, of which 2 failed."""
    return Stats(calls=calls, succeeded=calls - failed, failed=failed, first_attempts=calls, **fields)


def find(previous, *series):
    """Return the regressions for one skill per series of buckets, each with the same `previous` stats."""
    buckets = {str(n): skill_buckets for n, skill_buckets in enumerate(series)}
    current = {skill: combine(skill_buckets) for skill, skill_buckets in buckets.items()}
    return regressions.find(
        current=current, previous=dict.fromkeys(current, previous), buckets=buckets, windows=WINDOWS
    )


def test_a_short_outage_is_found_with_its_times_though_the_week_looks_fine():
    week = [bucket(100, 2)] * 10 + [bucket(100, 40)] + [bucket(100, 2)] * 17
    (regression,) = find(bucket(2800, 90), week)
    assert (regression.start_us, regression.end_us, regression.after, regression.ongoing) == (
        10,
        11,
        0.6,
        False,
    )


def test_two_good_calls_do_not_end_an_outage():
    (regression,) = find(Stats(), [bucket(100, 2)] * 26 + [bucket(100, 40), bucket(2)])
    assert (regression.start_us, regression.ongoing) == (26, True)


def test_a_small_steady_rise_is_found_against_the_period_before():
    (regression,) = find(bucket(28_000, 560), [bucket(1000, 35)] * 28)
    assert (regression.start_us, regression.end_us, regression.before, regression.after) == (
        0,
        28,
        0.98,
        0.965,
    )


def test_few_calls_tiny_changes_and_business_failures_are_left_out():
    assert find(bucket(10), [bucket(0)] * 27 + [bucket(3, 2)]) == []
    assert find(bucket(10**8, 10**6), [bucket(10**7, 110_000)] * 28) == []
    assert find(bucket(2800), [bucket(100, 50, failed_business=50)] * 28) == []


def test_a_slower_tail_is_found():
    def timed_bucket(fast, slow):
        """Calls of about 100 ms and of about 1 s, which fall in the histogram's bins 156 and 234."""
        return bucket(
            fast + slow, timed=fast + slow, histogram={156: fast, 234: slow}, min_ms=99, max_ms=1010
        )

    (regression,) = find(timed_bucket(2790, 10), [timed_bucket(85, 15)] * 28)
    assert (regression.metric, round(regression.before, -1), round(regression.after, -1)) == (
        "p95_ms",
        100,
        990,
    )


def test_steady_skills_with_retries_rarely_raise_a_false_alarm():
    rng = random.Random(1)

    def steady_bucket():
        retries = sum(rng.random() < 0.05 for _ in range(20))
        return bucket(20 + retries, retries + sum(rng.random() < 0.7 for _ in range(retries)))

    alarms = sum(
        bool(
            find(
                combine(steady_bucket() for _ in WINDOWS),
                *([steady_bucket() for _ in WINDOWS] for _ in range(5)),
            )
        )
        for _ in range(100)
    )
    assert alarms <= 5
