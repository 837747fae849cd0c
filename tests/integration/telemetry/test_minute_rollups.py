"""A busy hour, which is rolled up by the minute, gives the same answers as a quiet one."""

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
def pair(member, make_project, monkeypatch):
    """Two projects with the same traffic, late spans included. Only the second finds its hours busy."""
    events = list(traffic(150))
    random.Random(1).shuffle(events)
    admins = [member("admin", name, make_project()) for name in ("quiet", "busy")]
    for admin, threshold in zip(admins, (10**6, 80), strict=True):
        monkeypatch.setattr(busy_hours, "MIN_SPANS", threshold)
        for events_at in (slice(0, 100), slice(100, 430), slice(430, None)):
            admin.send(*events[events_at])
    monkeypatch.setattr(busy_hours, "MIN_SPANS", 10**6)
    busy_hours._cached_with_minutes.cache_clear()
    assert [len(busy_hours.with_minutes(admin.project.id)) for admin in admins] == [0, 2]
    return admins


def differences(pair, *windows):
    found = []
    for window in windows:
        start, end = ((T0 + timedelta(seconds=at)).isoformat() for at in window)
        for route in ROUTES:
            answers = [admin.get(route, **{"from": start, "to": end}) for admin in pair]
            found += upgrades.differences(*answers, f"{window} {route}")
    return found


def test_any_window_gives_the_same_answers_also_after_erasure_and_expiry(pair, in_process):  # noqa: F811
    assert differences(pair, (0, 10800), (1234.5, 9000.25), (600, 1800), (7210, 7250)) == []
    assert pair[0].trace("t1") == pair[1].trace("t1")

    for admin in pair:
        assert admin.post("erasures", {"user_id": "u3"}).status_code == 202
        finish(admin.project)
    assert differences(pair, (1234.5, 10800)) == []
    sql = "SELECT sum(arraySum(cell.calls)) FROM skill_minutes FINAL WHERE project = %(project)s"
    assert client.select(pair[1].project.id, sql) == [
        (2 * sum(n % 7 != 3 and n % 20 > 0 for n in range(150)),)
    ]

    for admin in pair:
        assert admin.post("retention", {"trace_days": 1}, "patch").status_code == 200
        wait_until(lambda admin=admin: sweep() or not admin.get("retention")["deleting"])
    assert differences(pair, (1234.5, 10800)) == []
    assert [table for table, rows in stored(pair[1].project).items() if rows and "_hours" not in table] == []
