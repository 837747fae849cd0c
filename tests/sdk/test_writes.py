"""Writes: idempotency keys, and the lock that runs a user's writes one at a time.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params. In a body, `log_run()` adds a word to `skills.logged_runs()`, and
WAIT_FOR_GO_FILE blocks until `skills.create_go_file()`. `HERE` is a folder that handlers share.
"""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillops_sdk import Caller
from skillops_sdk.runtime import execution
from tests.support.sdk import WAIT_FOR_GO_FILE, log_run, run_python
from tests.support.server import wait_until

ANN, BOB = Caller("ann"), Caller("bob")
PAY_BODY = f"{log_run()}return os.urandom(8).hex()"  # a different result at each run


def test_a_repeat_returns_the_first_result_and_is_not_recorded_as_a_call(skills, fake_server):
    skills.write("pay", PAY_BODY, idempotency="key", parameters={"amount": "number"})
    runtime = skills.runtime()
    first = runtime.call("pay", {"amount": 5}, caller=ANN, key="k")
    fields = {"amount": "number", "currency": {"type": "string", "default": "CNY"}}
    skills.write("pay", PAY_BODY, idempotency="key", parameters=fields, version="2")
    assert skills.runtime().call("pay", "{amount: '5'}", caller=ANN, key="k") == first
    assert [span.get("skill") or span["name"] for span in fake_server.spans()][1::2] == ["pay", "repeat: pay"]
    assert runtime.call("pay", {"amount": 6}, caller=ANN, key="k").error_code == "KEY_REUSED"
    assert runtime.call("pay", {"amount": 5}, caller=ANN).error_code == "KEY_REQUIRED"
    assert len(skills.logged_runs()) == 1
    assert runtime.call("pay", {"amount": 5}, caller=BOB, key="k").data not in (None, first.data)


def test_processes_and_threads_that_race_for_a_key_run_it_once(skills):
    skills.write("pay", f"time.sleep(0.05)\n{PAY_BODY}", idempotency="key")
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        from skillops_sdk.runtime import Runtime
        runtime = Runtime({str(skills.root)!r})
        print(*ThreadPoolExecutor(8).map(lambda n: runtime.call("pay", key=f"k{{n // 2}}").data, range(40)))
    """
    with ThreadPoolExecutor() as pool:
        first_results, second_results = (
            process.stdout.split() for process in pool.map(run_python, [code] * 2)
        )
    assert (
        first_results == second_results
        and first_results[::2] == first_results[1::2]
        and len(set(first_results)) == len(skills.logged_runs()) == 20
    )


def test_a_write_that_timed_out_is_not_run_again_and_its_late_result_is_kept(skills):
    alternate = {"alternate": ["look"]}
    skills.write(
        "pay",
        f"{log_run()}{WAIT_FOR_GO_FILE}return 'paid'",
        idempotency="key",
        timeout=50,
        retry_on_timeout=True,
        fallback=alternate,
    )
    skills.write("look")
    runtime = skills.runtime()
    for _ in range(2):
        result = runtime.call("pay", key="k")
        assert (result.error_code, result.retryable) == ("OUTCOME_UNKNOWN", False)
    skills.create_go_file()
    wait_until(lambda: runtime.call("pay", key="k").data == "paid")
    assert len(skills.logged_runs()) == 1


def test_a_write_whose_process_died_is_not_run_again(skills):
    skills.write("pay", f"{log_run()}os._exit(9)", idempotency="key", timeout=300)
    process = run_python(f"""
        import threading
        from skillops_sdk.runtime import Runtime
        Runtime({str(skills.root)!r}).call("pay", key="k")
        threading.Event().wait()
    """)
    assert process.returncode == 9
    assert (
        skills.runtime().call("pay", key="k").error_code == "OUTCOME_UNKNOWN"
        and len(skills.logged_runs()) == 1
    )


# `runs` counts the handler's runs in two calls with one key. It is 4 where each call is also retried.
@pytest.mark.parametrize(
    ("idempotency", "body", "runs"),
    [
        ("key", "raise ConnectionError", 1),
        ("key", "raise TimeoutError", 1),
        ("key", "raise SkillError('DECLINED')", 1),
        ("key", "return object()", 1),
        ("key", "return call_skill('down').but(user_message='短信失败')", 1),
        ("key", "raise SkillError('NO_LINE', error_class='system', retryable=True)", 4),
        ("idempotent", "raise TimeoutError", 4),
        ("idempotent", "return 1", 1),
        ("read_only", "return 1", 2),
    ],
)
def test_a_failed_write_runs_again_only_if_that_is_safe(skills, idempotency, body, runs):
    skills.write("pay", log_run() + body, idempotency=idempotency)
    skills.write("down", "raise ConnectionError", fallback=False)
    runtime = skills.runtime()
    assert runtime.call("pay", key="k").error_code == runtime.call("pay", key="k").error_code
    assert len(skills.logged_runs()) == runs


def test_nested_writes_get_keys_from_the_outer_call(skills):
    skills.write("pay", log_run("idempotency_key()"), idempotency="key")
    skills.write(
        "both", "call_skill('pay'); call_skill('pay'); raise ConnectionError", idempotency="idempotent"
    )
    skills.runtime().call("both", key="k")
    assert len(skills.logged_runs()) == len(set(skills.logged_runs())) == 2


def test_a_write_does_not_run_if_its_key_cannot_be_stored(skills, state_dir):
    skills.write("pay", PAY_BODY, idempotency="key")
    runtime = skills.runtime()
    # Mark the database of keys as a newer SDK's, which this one refuses to write.
    sqlite3.connect(state_dir / "keys.sqlite3").execute("PRAGMA user_version = 2").connection.close()
    assert runtime.call("pay", key="k").error_code == "INTERNAL_ERROR" and skills.logged_runs() == []


def test_one_users_writes_run_one_at_a_time(skills, monkeypatch):
    serial = {"serial": True, "idempotency": "none", "fallback": False}
    skills.write("slow", f"{log_run()}{WAIT_FOR_GO_FILE}", timeout=50, **serial)
    skills.write("quick", "return 1", **serial)
    skills.write("outer", "return call_skill('quick')", **serial)
    increment_body = (
        "n = int((path := HERE / 'n').read_text())\ntime.sleep(0.002)\npath.write_text(str(n + 1))"
    )
    skills.write("count", increment_body, **serial)
    runtime, other_runtime = skills.runtime(), skills.runtime()
    (counter := skills.root.parent / "n").write_text("0")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda instance: instance.call("count", caller=ANN), [runtime, other_runtime] * 10))
    assert counter.read_text() == "20" and runtime.call("outer", caller=ANN).data == 1

    monkeypatch.setattr(execution, "USER_LOCK_WAIT_S", 0.05)
    assert runtime.call("slow", caller=ANN).error_code == "OUTCOME_UNKNOWN"
    assert (
        other_runtime.call("quick", caller=ANN, key="k").error_code == "BUSY"
        and other_runtime.call("quick", caller=BOB).ok
    )
    skills.create_go_file()
    wait_until(lambda: other_runtime.call("quick", caller=ANN, key="k").ok)


def test_writes_inside_a_serial_skill_run_one_at_a_time_and_hold_the_lock_until_they_end(skills, monkeypatch):
    serial = {"serial": True, "idempotency": "none", "fallback": False}
    skills.write("one", f"{log_run(1)}time.sleep(0.02)\n{log_run(2)}", **serial)
    skills.write(
        "both", "await asyncio.gather(acall_skill('one'), acall_skill('one'))", is_async=True, **serial
    )
    skills.write("slow", WAIT_FOR_GO_FILE, timeout=20, **serial)
    skills.write("outer", "call_skill('slow')", **serial)
    runtime = skills.runtime()
    assert runtime.call("both").ok and skills.logged_runs() == ["1", "2", "1", "2"]
    monkeypatch.setattr(execution, "USER_LOCK_WAIT_S", 0.05)
    assert runtime.call("outer").ok and runtime.call("one").error_code == "BUSY"
    skills.create_go_file()
    wait_until(lambda: runtime.call("one").ok)
