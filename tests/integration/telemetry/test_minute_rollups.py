"""A busy hour, which is rolled up by the minute, gives the same answers as a quiet hour."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from skillops.storage.clickhouse import client
from skillops.telemetry.rollups import busy_hours
from tests import upgrades
from tests.support.retention import fast_clickhouse_cleanup, finish, in_process, stored, sweep  # noqa: F401
from tests.support.server import wait_until

pytestmark = pytest.mark.slow

T0 = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(days=3)
ROUTES = (
    "metrics/skills",
    "metrics/series",
    "metrics/errors",
    "metrics/latest-failures",
    "lineage",
    "costs/models",
    "costs/days",
)


def traffic(count):
    """Two hours that become busy and, between them, one that stays quiet."""
    rng = random.Random(0)
    for number in range(count):
        hour = 1 if number % 20 == 0 else rng.choice([0, 2])
        at = T0 + timedelta(hours=hour, seconds=rng.uniform(0, 3600))
        trace = {
            "trace_id": f"t{number}",
            "start_time": at.isoformat(),
            "caller": {"user_id": f"u{number % 7}"},
        }
        usage = {"model": "gpt-4o-mini", "input_tokens": rng.randrange(900), "output_tokens": 9}
        yield trace | {"span_id": "reply", "kind": "llm", "usage": usage}
        for span, parent in (("outer", ""), ("inner", "outer")):
            failure = {"status": "failed", "error_message": "超时"} if rng.random() < 0.3 else {}
            call = {"skill": f"{span}-{rng.randrange(2)}", "duration_ms": rng.uniform(1, 900), "usage": usage}
            yield trace | call | failure | {"span_id": span, "parent_span_id": parent}


@pytest.fixture
def both_admins(member, make_project, monkeypatch):
    """The admins of two projects with the same traffic, some of it late. Only the second has busy hours."""
    events = list(traffic(150))
    random.Random(1).shuffle(events)
    admins = [member("admin", name, make_project()) for name in ("quiet", "busy")]
    for admin, threshold in zip(admins, (10**6, 80), strict=True):
        monkeypatch.setattr(busy_hours, "MIN_SPANS", threshold)
        for chunk in (slice(0, 100), slice(100, 430), slice(430, None)):
            admin.send(*events[chunk])
    monkeypatch.setattr(busy_hours, "MIN_SPANS", 10**6)
    busy_hours._cached_with_minutes.cache_clear()
    assert [len(busy_hours.with_minutes(admin.project.id)) for admin in admins] == [0, 2]
    return admins


def differences(both_admins, *windows):
    """How the two projects' answers differ, in each window of (start, end) seconds after T0."""
    mismatches = []
    for window in windows:
        start, end = ((T0 + timedelta(seconds=at)).isoformat() for at in window)
        for route in ROUTES:
            answers = [admin.get(route, **{"from": start, "to": end}) for admin in both_admins]
            mismatches += upgrades.differences(*answers, f"{window} {route}")
    return mismatches


def test_any_window_gives_the_same_answers_also_after_erasure_and_expiry(both_admins, in_process):  # noqa: F811
    assert differences(both_admins, (0, 10800), (1234.5, 9000.25), (600, 1800), (7210, 7250)) == []
    assert both_admins[0].trace("t1") == both_admins[1].trace("t1")

    for admin in both_admins:
        assert admin.post("erasures", {"user_id": "u3"}).status_code == 202
        finish(admin.project)
    assert differences(both_admins, (1234.5, 10800)) == []
    # Each trace has two calls. The erased user's traces are gone, and the quiet hour's have no minute rollup.
    sql = "SELECT sum(arraySum(cell.calls)) FROM skill_minutes FINAL WHERE project = %(project)s"
    assert client.select(both_admins[1].project.id, sql) == [
        (2 * sum(n % 7 != 3 and n % 20 > 0 for n in range(150)),)
    ]

    for admin in both_admins:
        assert admin.post("retention", {"trace_days": 1}, "patch").status_code == 200
        # `sweep` runs one step of expiry.
        wait_until(lambda admin=admin: sweep() or not admin.get("retention")["deleting"])
    assert differences(both_admins, (1234.5, 10800)) == []
    # Of all ClickHouse's tables, only those kept by the hour still have rows.
    assert [
        table for table, rows in stored(both_admins[1].project).items() if rows and "_hours" not in table
    ] == []
