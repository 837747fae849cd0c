"""Plant a marker wherever a user's words can go, erase the user, and search every store for it.

`GONE` marks the user who is erased, `KEPT` a user who stays, and `EARLIER` a user erased before an upgrade.
`SHARED` lists requests that the first two both made. `plant` stores the data that these tests expect.
"""

import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest

from tests.support.erasure_markers import BACKUPS, EARLIER, GONE, KEPT, SHARED, USER, plant, send
from tests.support.model_server import Model
from tests.support.retention import files_with, old_parts_last
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.slow

EXPORTS = "cases.csv cases.jsonl calls.csv calls.jsonl registry/export review/report/markdown"
# A script for `server.shell`. It parks one batch and queues another, each with a span of both users.
QUEUE_SCRIPT = f"""
from ingest.receive import batches
from skillops.accounts import projects
from skillops.storage import queue
from skillops.telemetry.spans import Span
project = projects.named("default").id
def spans(name):
    markers = ("{GONE}", "{KEPT}")
    return [Span(f"{{tag}}-{{name}}", "1", 1_767_225_600_000_000, user_id=f"user-{{tag}}") for tag in markers]
batches.enqueue(project, spans("parked"))
with queue.get().consumer() as consumer:
    consumer.park(consumer.take(max_spans=2, max_bytes=10_000)[0].id, "for the test")
batches.enqueue(project, spans("queued"))
"""


def stores(server, api):
    """Yield the name and content of every table and export. Each database lists its own tables."""
    for path in server.data.glob("*.sqlite3"):
        with closing(sqlite3.connect(path)) as db:
            for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                yield table, str(db.execute(f"SELECT * FROM {table}").fetchall())
    for (table,) in server.sql("SHOW TABLES"):
        yield table, str(server.sql(f"SELECT toString(tuple(*)) FROM {table}"))
    for path in EXPORTS.split():
        period = {"from": "2026-01-01"} if path.startswith("calls") else {}
        yield path, api.get(f"/api/v1/{path}", params=period).raise_for_status().text


def stores_with(marker, contents):
    """The names of the (name, content) pairs whose content has the marker."""
    return {name for name, content in contents if marker in content.lower()}


def check_erasure(server):
    """Erase the user marked `GONE`. Check that no store has that marker, and that `KEPT` lost nothing."""
    api = server.api()
    assert stores_with(GONE, stores(server, api)) >= {
        *("spans", "calls", "turns", "charges", "findings", "error_hours", "payloads", "cases.jsonl"),
        *("accounts_auditentry", "findings_mute", "review_verdict", "suspects_suspect", "suspects_feedback"),
        *(f"evals_{name}" for name in ("case", "contribution", "snapshot", "run", "outcome", "answer")),
    }
    old_parts_last(0, server.sql)  # ClickHouse removes replaced files at once
    job = send(api, "erasures", {"user_id": f"{USER} "})
    wait_until(lambda: api.read(f"erasures/{job['id']}")["state"] == "done")

    remaining = list(stores(server, api))
    assert stores_with(GONE, remaining) == set()
    assert files_with(server.data, f"(?i){GONE}".encode()) == []
    assert GONE not in server.output
    server.run("backup", server.folder / "after.zip")
    with ZipFile(server.folder / "after.zip") as backup:
        members = [(name, str(backup.read(name))) for name in backup.namelist()]
    assert stores_with(GONE, members) == set() and stores_with(KEPT, members)

    # The other user has lost nothing, and the shared cases are theirs.
    assert stores_with(KEPT, remaining) >= {"spans", "payloads", "accounts_auditentry", "findings_mute"}
    cases = {case["request"]: case for case in api.read("cases")["results"]}
    assert cases.keys() == {*SHARED, "what did I pay", "track it too", "track anything"}
    for number, request in enumerate(SHARED):
        values = [cases[request][name] for name in ("user_id", "trace_id", "expected_params", "note")]
        assert values == [f"user-{KEPT}", f"{KEPT}-{number}", {"id": KEPT}, f"from {KEPT}"]

    model = Model()
    try:
        send(api, "router", {"kind": "openai", "url": model.url, "model": "m"}, "PATCH")
        for run in api.read("evals")["results"]:
            send(api, f"evals/{run['id']}/repeat", {"fresh": True})
        wait_until(lambda: api.read("status")["pending"] == 0)
    finally:
        model.shutdown()
        model.server_close()
    assert GONE not in str(model.seen).lower()
    assert '"…", "track it too".' in str(model.seen) and "as in …!" in str(model.seen)


def test_nothing_is_left_of_an_erased_user(tmp_path):
    with Server(tmp_path) as server:
        plant(server.api())
    server.shell(QUEUE_SCRIPT)
    with server:
        check_erasure(server)


@pytest.fixture(params=sorted(BACKUPS.glob("*.zip")), ids=lambda path: path.name)
def upgraded(request, tmp_path):
    """A stopped server, restored from a backup that an earlier release made."""
    server = Server(tmp_path)
    server.run("restore", request.param)
    return server


def test_nothing_is_left_of_a_user_whose_data_an_earlier_release_stored(upgraded):
    upgraded.shell(QUEUE_SCRIPT)
    with upgraded:
        check_erasure(upgraded)


def test_an_upgrade_works_out_who_added_what_to_each_case(upgraded):
    with upgraded as server:
        api = server.api("earlier")
        assert stores_with(EARLIER, stores(server, api)) == {"accounts_auditentry", "evals_snapshot"}
        # In the backup, each request says what happened to its case after ann's verdict. Undo her verdicts.
        for request in ("untouched", "edited", "agreed", "corrected"):
            [verdict] = api.read("verdicts", trace_id=f"ann-{request}")["results"]
            send(api, f"verdicts/{verdict['batch']}", method="DELETE")
        fields = ("expected_skill", "expected_params", "user_id", "note")
        assert {
            case["request"]: [case[name] for name in fields] for case in api.read("cases")["results"]
        } == {
            "edited": ["parcel", None, "user-ann", "keep"],
            "agreed": ["parcel", None, "user-bob", ""],
            "corrected": ["orders", {"id": 0}, None, ""],
            "outlived": ["parcel", {"id": "bob"}, "user-bob", ""],
        }

        # Repeating an erasure from before the upgrade removes the rest.
        old_parts_last(0, server.sql)
        send(api, "erasures", {"user_id": f"user-{EARLIER}"})
        api.wait_until_stored()
        assert stores_with(EARLIER, stores(server, api)) == set()
