"""A cancelled call is neither a success nor a failure."""

import asyncio
import signal
from concurrent.futures import CancelledError

import pytest

import skillops_sdk as ops
from skillops_sdk.agent import Agent, Choice, Session, sequence, step
from tests.support.sdk import WAIT_FOR_GO, note, python
from tests.support.server import wait_until

FOREVER = "await asyncio.Event().wait()"


def leave(coroutine, once, then=lambda: True):
    """Cancel the work once the first condition holds, and keep its loop running until the second does."""

    async def application():
        running = asyncio.create_task(coroutine)
        await asyncio.to_thread(wait_until, once)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        await asyncio.to_thread(wait_until, then)

    asyncio.run(application())


def statuses(backend):
    return [(span.get("skill") or span["name"], span.get("status")) for span in backend.spans()]


def ended(backend):
    return any(span["kind"] == "agent" for span in backend.spans())


def test_a_user_who_leaves_is_no_failure_on_the_real_server(server):
    ops.configure(server.url, (api := server.api("sdk-cancelled")).token)
    began = []

    @ops.skill
    async def search():
        began.append(True)
        await asyncio.Event().wait()

    async def request():
        with ops.trace(trace_id="t"):
            await search()

    leave(request(), lambda: began)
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
def test_every_kind_of_span_records_a_cancellation(backend, error, status):
    with pytest.raises(type(error)) as raised, ops.trace(), ops.record_call("a"), ops.model_call("m"):
        raise error
    assert raised.value is error and [span["status"] for span in backend.spans()] == [status] * 3


def test_a_stream_that_is_closed_early_is_cancelled_unless_it_had_its_outcome(backend):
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
        await anext(streaming := async_stream())
        await streaming.aclose()

    for name in ("early", "done", "broken"):
        next(streaming := stream(name))
        streaming.close()
    asyncio.run(read_one())
    assert statuses(backend) == [
        ("early", "cancelled"),
        ("done", None),
        ("broken", "failed"),
        ("async", "cancelled"),
    ]


@pytest.mark.parametrize("loop_goes_on", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
def test_a_cancelled_look_up_ends_at_once_with_no_fallback(skills, backend, is_async, loop_goes_on):
    skills.write("a", note() + (FOREVER if is_async else WAIT_FOR_GO), is_async=is_async)
    leave(skills.runtime().acall("a"), skills.noted, lambda: not loop_goes_on or ended(backend))
    wait_until(lambda: ended(backend))
    (skills.root.parent / "go").touch()
    assert statuses(backend) == [("request", "cancelled"), ("a", "cancelled")] and len(skills.noted()) == 1


def test_an_async_look_up_is_stopped_with_its_nested_calls(skills, backend):
    skills.write("outer", "await acall_skill('inner')", is_async=True)
    skills.write("inner", f"{note()}try: {FOREVER}\nfinally:\n    {note()}", is_async=True)
    leave(
        skills.runtime().acall("outer"), skills.noted, lambda: len(skills.noted()) + len(backend.spans()) == 5
    )
    assert {status for _, status in statuses(backend)} == {"cancelled"}


@pytest.mark.parametrize(("ending", "status"), [("pass", "success"), ("raise ConnectionError", "failed")])
def test_a_write_goes_on_with_its_nested_calls_and_keeps_its_real_outcome(skills, backend, ending, status):
    skills.write("pay", f"{note()}{WAIT_FOR_GO}call_skill('look')\n{ending}", idempotency="idempotent")
    skills.write("look")
    leave(skills.runtime().acall("pay"), skills.noted)
    (skills.root.parent / "go").touch()
    wait_until(lambda: ended(backend))
    assert statuses(backend) == [("request", "cancelled"), ("pay", status), ("look", "success")]


def test_a_write_whose_event_loop_closes_is_cancelled_and_not_repeated(skills, backend):
    skills.write("pay", note() + FOREVER, is_async=True, idempotency="key")
    leave((runtime := skills.runtime()).acall("pay", key="k"), skills.noted)
    wait_until(lambda: ended(backend))
    assert statuses(backend)[1:] == [("pay", "cancelled")]
    assert runtime.call("pay", key="k").error_code == "OUTCOME_UNKNOWN" and len(skills.noted()) == 1


def test_the_runtimes_own_timeout_is_a_failure_also_of_what_it_cuts_short(skills, backend):
    skills.write("a", f"with record_call('inner'): {FOREVER}", is_async=True, timeout=20, fallback=False)
    assert asyncio.run(skills.runtime().acall("a")).error_code == "TIMEOUT"
    skills.runtimes[0].call("a")  # on the runtime's loop, which outlasts the call
    wait_until(lambda: "inner" in dict(statuses(backend)))
    assert {call["status"] for call in backend.calls()} == {"failed"}


def test_an_agents_cancelled_requests_do_not_lead_to_a_hand_off(skills, backend):
    skills.write("a", note() + FOREVER, is_async=True)
    agent, session = (
        Agent(skills.runtime(), flows={"f": sequence(step("a"), step("a"))}),
        Session(ops.Caller("ann")),
    )
    leave(agent.arun("x", session, flow="f"), skills.noted, lambda: ended(backend))
    assert statuses(backend) == [("request", "cancelled"), ("a", "cancelled"), ("gate: time_limit", None)]
    assert session.failures == 0


def test_an_async_router_is_cancelled_with_its_request(skills, backend):
    began = []

    class Slow:
        async def route(self, situation):
            began.append(True)
            await asyncio.Event().wait()
            return Choice()

    agent = Agent(skills.runtime(), Slow())
    leave(agent.arun("x", Session(ops.Caller("ann"))), lambda: began, lambda: ended(backend))
    assert statuses(backend)[:2] == [("request", "cancelled"), ("Slow", "cancelled")]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_stopping_the_process_cancels_the_call_that_it_was_waiting_for(skills, listen, name):
    skills.write("a", f"os.kill(os.getpid(), {getattr(signal, name)})\ntime.sleep(600)")
    done = python(f"""
        import signal, sys
        import skillops_sdk as ops
        from skillops_sdk.runtime import Runtime
        ops.configure({(listener := listen()).url!r})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        ops.decide("call_skill")
        Runtime({str(skills.root)!r}, governed=False).call("a")
    """)
    assert [event["status"] for event in listener.events[1:]] == ["cancelled"] * 2, done.stderr
