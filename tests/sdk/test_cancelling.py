"""A cancelled call is neither a success nor a failure.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params. In a body, `log_run()` adds a word to `skills.logged_runs()`, and
WAIT_FOR_GO_FILE blocks until `skills.create_go_file()`.
"""

import asyncio
import signal
from concurrent.futures import CancelledError

import pytest

import skillops_sdk as ops
from skillops_sdk.agent import Agent, Choice, Session, sequence, step
from tests.support.sdk import WAIT_FOR_GO_FILE, log_run, run_python
from tests.support.server import wait_until

WAIT_FOREVER = "await asyncio.Event().wait()"


def run_and_cancel(coroutine, cancel_when, exit_when=lambda: True):
    """Cancel the coroutine once `cancel_when()` holds, and keep its loop running until `exit_when()`."""

    async def application():
        task = asyncio.create_task(coroutine)
        await asyncio.to_thread(wait_until, cancel_when)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(wait_until, exit_when)

    asyncio.run(application())


def statuses(fake_server):
    return [(span.get("skill") or span["name"], span.get("status")) for span in fake_server.spans()]


def trace_has_ended(fake_server):
    return any(span["kind"] == "agent" for span in fake_server.spans())


def test_a_user_who_leaves_is_no_failure_on_the_real_server(server):
    ops.configure(server.url, (api := server.api("sdk-cancelled")).token)
    starts = []

    @ops.skill
    async def search():
        starts.append(True)
        await asyncio.Event().wait()

    async def request():
        with ops.trace(trace_id="t"):
            await search()

    run_and_cancel(request(), lambda: starts)
    assert ops.flush()
    api.wait_until_stored()
    assert [call["status"] for call in api.read("traces/t")["calls"]] == ["cancelled"]


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (asyncio.CancelledError(), "cancelled"),
        (CancelledError(), "cancelled"),
        (KeyboardInterrupt(), "cancelled"),
        (BaseExceptionGroup("", [asyncio.CancelledError(), KeyboardInterrupt()]), "cancelled"),
        (BaseExceptionGroup("", [asyncio.CancelledError(), ValueError()]), "failed"),
        (type("Cancelled", (Exception,), {})("the order was cancelled"), "failed"),
        (TimeoutError(), "failed"),
    ],
)
def test_every_kind_of_span_records_a_cancellation(fake_server, error, status):
    with pytest.raises(type(error)) as raised, ops.trace(), ops.record_call("a"), ops.model_call("m"):
        raise error
    assert raised.value is error and [span["status"] for span in fake_server.spans()] == [status] * 3


def test_a_stream_that_is_closed_early_is_cancelled_unless_it_had_its_outcome(fake_server):
    def stream(name):
        with ops.record_call(name) as call:
            if name == "done":
                call.set(result="all of it")
            elif name == "broken":
                call.fail(ValueError())
            yield

    async def async_stream():
        with ops.record_call("async"):
            yield

    async def read_one():
        await anext(generator := async_stream())
        await generator.aclose()

    for name in ("early", "done", "broken"):
        next(generator := stream(name))
        generator.close()
    asyncio.run(read_one())
    assert statuses(fake_server) == [
        ("early", "cancelled"),
        ("done", None),
        ("broken", "failed"),
        ("async", "cancelled"),
    ]


@pytest.mark.parametrize("loop_goes_on", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
def test_a_cancelled_look_up_ends_at_once_with_no_fallback(skills, fake_server, is_async, loop_goes_on):
    skills.write("a", log_run() + (WAIT_FOREVER if is_async else WAIT_FOR_GO_FILE), is_async=is_async)
    run_and_cancel(
        skills.runtime().acall("a"),
        skills.logged_runs,
        lambda: not loop_goes_on or trace_has_ended(fake_server),
    )
    wait_until(lambda: trace_has_ended(fake_server))
    skills.create_go_file()
    assert (
        statuses(fake_server) == [("request", "cancelled"), ("a", "cancelled")]
        and len(skills.logged_runs()) == 1
    )


def test_an_async_look_up_is_stopped_with_its_nested_calls(skills, fake_server):
    skills.write("outer", "await acall_skill('inner')", is_async=True)
    skills.write("inner", f"{log_run()}try: {WAIT_FOREVER}\nfinally:\n    {log_run()}", is_async=True)
    run_and_cancel(
        skills.runtime().acall("outer"),
        skills.logged_runs,
        lambda: len(skills.logged_runs()) + len(fake_server.spans()) == 2 + 3,  # words and spans
    )
    assert {status for _, status in statuses(fake_server)} == {"cancelled"}


@pytest.mark.parametrize(("ending", "status"), [("pass", "success"), ("raise ConnectionError", "failed")])
def test_a_write_goes_on_with_its_nested_calls_and_keeps_its_real_outcome(
    skills, fake_server, ending, status
):
    skills.write(
        "pay", f"{log_run()}{WAIT_FOR_GO_FILE}call_skill('look')\n{ending}", idempotency="idempotent"
    )
    skills.write("look")
    run_and_cancel(skills.runtime().acall("pay"), skills.logged_runs)
    skills.create_go_file()
    wait_until(lambda: trace_has_ended(fake_server))
    assert statuses(fake_server) == [("request", "cancelled"), ("pay", status), ("look", "success")]


def test_a_write_whose_event_loop_closes_is_cancelled_and_not_repeated(skills, fake_server):
    skills.write("pay", log_run() + WAIT_FOREVER, is_async=True, idempotency="key")
    run_and_cancel((runtime := skills.runtime()).acall("pay", key="k"), skills.logged_runs)
    wait_until(lambda: trace_has_ended(fake_server))
    assert statuses(fake_server)[1:] == [("pay", "cancelled")]
    assert runtime.call("pay", key="k").error_code == "OUTCOME_UNKNOWN" and len(skills.logged_runs()) == 1


def test_a_timeout_fails_the_call_and_the_nested_spans_that_it_interrupts(skills, fake_server):
    skills.write("a", f"with record_call('inner'): {WAIT_FOREVER}", is_async=True, timeout=20, fallback=False)
    assert asyncio.run(skills.runtime().acall("a")).error_code == "TIMEOUT"
    skills.runtimes[0].call("a")  # on the runtime's loop, which outlasts the call
    wait_until(lambda: "inner" in dict(statuses(fake_server)))
    assert {call["status"] for call in fake_server.calls()} == {"failed"}


def test_an_agents_cancelled_requests_do_not_lead_to_a_hand_off(skills, fake_server):
    skills.write("a", log_run() + WAIT_FOREVER, is_async=True)
    agent, session = (
        Agent(skills.runtime(), flows={"f": sequence(step("a"), step("a"))}),
        Session(ops.Caller("ann")),
    )
    run_and_cancel(
        agent.arun("x", session, flow="f"), skills.logged_runs, lambda: trace_has_ended(fake_server)
    )
    # An agent treats a cancellation as running out of time, so it stops at that gate.
    assert statuses(fake_server) == [("request", "cancelled"), ("a", "cancelled"), ("gate: time_limit", None)]
    assert session.failures == 0


def test_an_async_router_is_cancelled_with_its_request(skills, fake_server):
    starts = []

    class Slow:
        async def route(self, situation):
            starts.append(True)
            await asyncio.Event().wait()
            return Choice()

    agent = Agent(skills.runtime(), Slow())
    run_and_cancel(
        agent.arun("x", Session(ops.Caller("ann"))), lambda: starts, lambda: trace_has_ended(fake_server)
    )
    assert statuses(fake_server)[:2] == [("request", "cancelled"), ("Slow", "cancelled")]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_stopping_the_process_cancels_the_call_that_it_was_waiting_for(skills, start_fake_server, name):
    skills.write("a", f"os.kill(os.getpid(), {getattr(signal, name)})\ntime.sleep(600)")
    process = run_python(f"""
        import signal, sys
        import skillops_sdk as ops
        from skillops_sdk.runtime import Runtime
        ops.configure({(fake_server := start_fake_server()).url!r})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        ops.decide("call_skill")
        Runtime({str(skills.root)!r}, governed=False).call("a")
    """)
    assert [event["status"] for event in fake_server.events[1:]] == ["cancelled"] * 2, process.stderr
