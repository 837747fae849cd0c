"""Retention and erasure as seen by senders, on pages, and in a running server's files."""

import secrets
from datetime import timedelta
from pathlib import Path

import pytest

from skillops.core import times
from tests.support.members import T0, event
from tests.support.retention import fast_clickhouse_cleanup, files_with, finish, in_process, old_parts_last  # noqa: F401
from tests.support.server import wait_until

pytestmark = pytest.mark.slow


def test_an_expired_time_is_refused_and_pages_say_what_has_expired(admin, in_process):  # noqa: F811
    admin.send(event(trace_id="t1", start_time=(T0 - timedelta(days=9)).isoformat()))
    admin.post("retention", {"trace_days": 1}, "patch")
    finish(admin.project)
    assert "may have expired" in admin.browser.get(admin.url("traces/t1")).content.decode()
    assert 'id="expired"' in admin.page() and 'id="expired"' not in admin.page(period="1h")

    admin.post("retention", {"trace_days": None}, "patch")
    # The first event is from two days ago, which stays expired. The second is from now.
    answer = admin.post("events", [event(), event("s2", at=2 * 86400)]).json()
    assert (answer["accepted"], answer["rejected"][0]["field"]) == (1, "start_time")
    assert "retention has expired that time" in answer["rejected"][0]["message"]
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "startTimeUnixNano": str(times.to_us(T0) * 1000)}
    answer = admin.export({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).json()
    assert "retention has expired that time" in answer["partialSuccess"]["errorMessage"]


def test_no_file_holds_the_user_once_the_erasure_is_done(server):
    api, folder = server.api("erasing"), server.folder / "data"
    # Letters only, so that nothing is masked. Random, so that compression leaves the markers readable.
    marker, other_marker = (
        "".join(secrets.SystemRandom().choices("ghijklmnopqrstuvwxyz", k=24)) for _ in range(2)
    )

    def send(name, span_id="s1"):
        fields = {"trace_id": f"t-{name}", "context": f"I am {name}", "error_message": f"No {name} here"}
        body = event(span_id, "weather", status="failed", user_id=name, **fields)
        api.post("/api/v1/events", json=body).raise_for_status()
        body = {"trace_id": f"t-{name}", "score": -1, "comment": name}
        api.post("/api/v1/feedback", json=body).raise_for_status()
        api.wait_until_stored()

    send(other_marker)
    send(marker)
    case = {"request": f"I am {marker}", "expected_skill": "weather", "user_id": marker}
    api.post("/api/v1/cases", json=case).raise_for_status()
    stores_with_marker = {
        path.relative_to(folder).parts[0].partition(".")[0] for path in files_with(folder, marker.encode())
    }
    assert stores_with_marker == {"clickhouse", "queue", "skillops"}
    parts = server.sql(f"SELECT DISTINCT _part FROM spans WHERE user_id = '{marker}'")
    [(table_path,)] = server.sql(
        "SELECT data_paths[1] FROM system.tables WHERE database = currentDatabase() AND name = 'spans'"
    )
    assert all(Path(table_path, part).exists() for (part,) in parts)

    old_parts_last(0, server.sql)  # ClickHouse removes replaced files at once
    try:
        job = api.post("/api/v1/erasures", json={"user_id": marker}).json()
        wait_until(lambda: api.read(f"erasures/{job['id']}")["state"] == "done")
    finally:
        old_parts_last(30, server.sql)  # the usual setting
    assert files_with(folder, marker.encode()) == []
    assert not any(Path(table_path, part).exists() for (part,) in parts)
    assert files_with(folder / "clickhouse", other_marker.encode())

    send(marker, span_id="late")
    assert files_with(folder, marker.encode()) == []
    assert marker not in server.output
    assert api.read("metrics/skills")["results"][0]["calls"] == 1
