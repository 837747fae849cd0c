"""Idempotency keys across replicas, on a real server. A runtime with its own state folder is a replica."""

import asyncio
import json
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import skillops_sdk as ops
from skillops_sdk import Caller, files
from skillops_sdk.runtime import idempotency
from tests.support.sdk import WAIT_FOR_GO_FILE, log_run, run_python
from tests.support.server import wait_until

ANN = Caller("ann@example.com")
PAY = f"{log_run()}return 'receipt-7'"


@pytest.fixture
def replica(skills, tmp_path, monkeypatch):
    monkeypatch.setattr(idempotency, "REPORT_EVERY_S", 0.05)
    monkeypatch.setattr(idempotency, "SERVER_TIMEOUT_S", 30)  # or a busy machine would pass for an outage
    return lambda name: skills.runtime(state_dir=tmp_path / name)


class Link:
    """The way to the real server for claims. `fault(forward)` may answer in its place."""

    def __init__(self, api):
        self.api, self.fault = api, None

    def __call__(self, body):
        if b'"reports"' not in body:
            return None  # events stay with the fake server, where the test reads them
        return self.fault(lambda: self.forward(body)) if self.fault else self.forward(body)

    def forward(self, body):
        response = self.api.post("/api/v1/idempotency-keys", json=json.loads(body))
        return response.status_code, response.content


@pytest.fixture
def link(server, fake_server):
    fake_server.override = Link(server.api(f"keys-{os.urandom(4).hex()}", role="runtime", user="replica"))
    return fake_server.override


def test_replicas_that_race_run_each_key_once_and_send_only_digests(link, replica, skills, fake_server):
    skills.write("pay", PAY, idempotency="key")
    runtimes, keys = [replica(name) for name in "abcd"], [f"order-{n}" for n in range(6)]
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(r.call, "pay", caller=ANN, key=key) for key in keys for r in runtimes]
    codes = [call.result().error_code for call in calls]
    assert [sorted(codes[n : n + 4]) for n in range(0, len(codes), 4)] == [
        ["", *["ALREADY_STARTED"] * 3]
    ] * len(keys)
    assert len(skills.logged_runs()) == len(keys)
    sent = b"".join(body for path, _, body in fake_server.requests if path.endswith("keys"))
    assert b"finished" in sent and not any(word in sent for word in (b"ann@", b"order-", b"receipt", b"pay"))
    assert len(fake_server.calls()) == 6 and not any("idempotency_scope" in c for c in fake_server.calls())


def test_the_other_replica_is_told_not_to_retry_and_has_no_fallback(link, replica, skills):
    body = f"{log_run()}{WAIT_FOR_GO_FILE}return 'paid'"
    skills.write(
        "pay", body, idempotency="key", parameters={"amount": "number"}, fallback={"alternate": ["look"]}
    )
    skills.write("look", log_run("'alternate'"), parameters={"amount": "number"})
    first, second = replica("a"), replica("b")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(first.call, "pay", {"amount": 5}, key="k")
        wait_until(skills.logged_runs)
        refused = second.call("pay", {"amount": 5}, key="k")
        skills.create_go_file()
    assert (refused.error_code, refused.retryable) == ("ALREADY_STARTED", False)
    assert "will not be repeated" in refused.user_message
    assert second.call("pay", {"amount": 5}, key="k") == refused
    assert second.call("pay", {"amount": 6}, key="k").error_code == "KEY_REUSED"
    assert first.call("pay", {"amount": 5}, key="k") == running.result() and skills.logged_runs() == ["ran"]


def test_a_key_that_the_server_refused_stays_refused_while_it_is_away(link, replica, skills):
    skills.write("pay", PAY, idempotency="key", parameters={"amount": "number"})
    first, second = replica("a"), replica("b")
    assert first.call("pay", {"amount": 5}, key="k").ok
    assert second.call("pay", {"amount": 5}, key="k").error_code == "ALREADY_STARTED"
    link.fault = lambda forward: (503, {})
    assert [second.call("pay", {"amount": n}, key="k").error_code for n in (5, 6)] == ["ALREADY_STARTED"] * 2
    assert skills.logged_runs() == ["ran"]


def test_a_call_that_changed_nothing_frees_the_key_for_its_retry_and_for_other_replicas(
    link, replica, skills
):
    no_line = "raise SkillError('NO_LINE', error_class='system', retryable=True)"
    skills.write("pay", f"{log_run()}if not (HERE / 'go').exists(): {no_line}", idempotency="key")
    first, second = replica("a"), replica("b")
    assert first.call("pay", key="k").error_code == "NO_LINE" and len(skills.logged_runs()) == 2
    skills.create_go_file()
    assert second.call("pay", key="k").ok and first.call("pay", key="k").error_code == "ALREADY_STARTED"


def test_an_idempotent_skill_that_timed_out_is_retried(link, replica, skills):
    skills.write("set", log_run() + WAIT_FOR_GO_FILE, idempotency="idempotent", timeout=200)
    assert replica("a").call("set", key="k").error_code == "TIMEOUT"
    wait_until(lambda: len(skills.logged_runs()) == 2)
    skills.create_go_file()


def test_the_write_of_a_replica_that_died_is_not_run_again(link, replica, skills, fake_server):
    skills.write("pay", f"{log_run()}os._exit(9)", idempotency="key", timeout=300)
    code = f"""
        import threading
        from skillops_sdk.runtime import Runtime
        Runtime({str(skills.root)!r}, governed=False).call("pay", key="k")
        threading.Event().wait()
    """
    assert run_python(code, env=os.environ | {"SKILLOPS_URL": fake_server.url}).returncode == 9
    skills.write("pay", PAY, idempotency="key")
    other = replica("b")
    wait_until(lambda: other.call("pay", key="k").error_code == "OUTCOME_UNKNOWN", pause=0.3)
    assert len(skills.logged_runs()) == 1


def test_a_claim_whose_answer_was_lost_is_asked_again(link, replica, skills, fake_server):
    def lose_one_answer(forward):
        link.fault = None
        return forward() and (502, b"Bad gateway")

    skills.write("pay", PAY, idempotency="key")
    for name, code in (("a", ""), ("b", "ALREADY_STARTED")):
        link.fault = lose_one_answer
        assert replica(name).call("pay", key="k").error_code == code
    [call] = fake_server.calls()
    assert "idempotency_scope" not in call and len(skills.logged_runs()) == 1


def test_a_key_that_was_granted_unheard_is_freed_later(link, replica, skills):
    skills.write(
        "pay", "if not (HERE / 'go').exists(): raise SkillError('NO', retryable=True)", idempotency="key"
    )
    link.fault = lambda forward: forward() and (502, b"Bad gateway")
    assert replica("a").call("pay", key="k").error_code == "NO"
    link.fault, other = None, replica("b")
    skills.create_go_file()
    wait_until(lambda: other.call("pay", key="k").ok, timeout=20)


def waiting_reports(folder):
    with closing(sqlite3.connect(folder / "keys.sqlite3")) as db:
        return db.execute("SELECT count() FROM outbox").fetchone()[0]


def test_calls_during_an_outage_are_marked_and_a_later_process_reports_them(
    link, replica, skills, fake_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(idempotency, "MAX_REPORTS", 2)
    skills.write("pay", PAY, idempotency="key")
    link.fault, first = lambda forward: (503, {}), replica("a")
    assert all(first.call("pay", key=key).ok for key in "klmk") and len(skills.logged_runs()) == 3
    assert [call["idempotency_scope"] for call in fake_server.calls()] == ["local"] * 3
    first.close()
    link.fault = None
    replica("a")
    wait_until(lambda: not waiting_reports(tmp_path / "a"))
    assert {replica("b").call("pay", key=key).error_code for key in "klm"} == {"ALREADY_STARTED"}


def test_a_server_that_hangs_delays_neither_a_call_for_long_nor_the_event_loop(
    replica, skills, fake_server, monkeypatch
):
    monkeypatch.setattr(idempotency, "SERVER_TIMEOUT_S", 0.2)
    asked, done = threading.Event(), threading.Event()
    fake_server.override = lambda body: b'"reports"' in body and (asked.set(), done.wait()) and (503, {})
    skills.write("pay", PAY, idempotency="key")

    async def main():
        call = asyncio.ensure_future(replica("a").acall("pay", key="k"))
        while not asked.is_set():
            await asyncio.sleep(0)
        assert not call.done()
        return await asyncio.wait_for(call, 20)

    try:
        assert asyncio.run(main()).ok and fake_server.calls()[0]["idempotency_scope"] == "local"
    finally:
        done.set()


def test_environments_that_share_a_state_folder_are_apart(link, replica, skills, fake_server):
    skills.write("pay", PAY, idempotency="key")
    runtime = replica("a")
    for environment in ("", "staging", "staging", ""):
        ops.configure(fake_server.url, "token", environment=environment)
        assert runtime.call("pay", key="k").ok
    assert len(skills.logged_runs()) == 2


def test_a_key_that_the_last_release_stored_still_holds(replica, skills, fake_server, tmp_path):
    skills.write("pay", PAY, idempotency="key")
    runtime = replica("a")
    with closing(sqlite3.connect(tmp_path / "a" / "keys.sqlite3")) as db, db:
        db.execute(
            "CREATE TABLE IF NOT EXISTS keys (id TEXT PRIMARY KEY, params TEXT, due REAL, result TEXT)"
        )
        row = [
            files.hashed_name("pay", "", "k"),
            files.hashed_name("{}"),
            json.dumps(ops.Result.success("old")),
        ]
        db.execute("INSERT INTO keys VALUES (?, ?, unixepoch(), ?)", row)
        db.execute("PRAGMA user_version = 1")
    assert runtime.call("pay", key="k").data == "old" and skills.logged_runs() == []
