"""Calls through the runtime: results, timeouts, permissions and fallbacks.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params. In a body, `log_run()` adds a word to `skills.logged_runs()`, and
WAIT_FOR_GO_FILE blocks until `skills.create_go_file()`. `HERE` is a folder that handlers share.
"""

import asyncio
import io
import json
import pprint

import pytest

import skillops_sdk as ops
from skillops_sdk import Caller
from skillops_sdk.runtime import execution
from tests.support.sdk import WAIT_FOR_GO_FILE, log_run
from tests.support.server import wait_until

ANN, ADMIN = Caller("ann", permission="member"), Caller("root", permission="member, admin")


def test_the_raw_params_are_recorded_beside_the_repaired(skills, fake_server):
    fields = [{"name": "channel", "enum": ["online"], "aliases": {"线上": "online"}}, {"name": "user_id"}]
    skills.write("a", parameters=fields)
    runtime, raw = skills.runtime(), "{channel: '线上', user_id: 'bob'}"
    assert json.loads(json.dumps(runtime.call("a", raw, caller=ANN))) == {
        **{"result": "success", "data": {"channel": "online", "user_id": "ann"}},
        **{"error_code": "", "user_message": "", "error_class": "", "retryable": False},
    }
    runtime.call("a", '{"channel": "online"}')
    repaired_call, unchanged_call = fake_server.calls()
    assert (repaired_call["raw_params"], repaired_call["params"]["user_id"], repaired_call["version"]) == (
        raw,
        "ann",
        "1",
    )
    assert "raw_params" not in unchanged_call
    assert list(runtime.tools()[0]["function"]["parameters"]["properties"]) == ["channel"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("body", "expected", "detail"),
    [
        (
            "raise KeyError('db password')",
            ("INTERNAL_ERROR", "system", True),
            "KeyError: 'db password' (handler.py",
        ),
        ("raise SystemExit", ("INTERNAL_ERROR", "system", True), "SystemExit"),
        ("raise asyncio.CancelledError", ("INTERNAL_ERROR", "system", True), "CancelledError"),
        ("raise type('ReadTimeout', (OSError,), {})", ("TIMEOUT", "system", True), "ReadTimeout"),
        ("raise SkillError('OUT_OF_STOCK', '缺货')", ("OUT_OF_STOCK", "business", False), ""),
        ("return {'result': 'failed', 'error_code': 404}", ("404", "", False), ""),
        ("return {'result': 'failed', 'error_code': 'NO', 'request_id': 1}", ("NO", "business", False), ""),
        ("return {'n': object()}", ("INVALID_RESULT", "system", False), "cannot hold a object"),
        ("return {'n': '1'}", ("INVALID_RESULT", "system", False), 'n: "1" is not of type "integer"'),
        ("return {'text': '字' * 40}", ("RESULT_TOO_LARGE", "system", False), "132 bytes, over 100"),
    ],
)
def test_no_exception_escapes_and_each_failure_has_its_error_class(
    skills, fake_server, is_async, body, expected, detail
):
    skills.write(
        "a", body, is_async=is_async, fallback=False, result_schema={"n": "integer"}, max_result_bytes=100
    )
    runtime = skills.runtime()
    result = asyncio.run(runtime.acall("a")) if is_async else runtime.call("a")
    assert (result.error_code, result.error_class, result.retryable) == expected
    assert result.result == "failed" and result.user_message and "password" not in str(result)
    [call] = fake_server.calls()
    assert call["status"] == "failed" and detail in call.get("error_message", "")


@pytest.mark.parametrize(
    "code",
    [
        *(404, "503", "HTTP 502", "http_404", "404 Not Found", "Bad Gateway", "NOT_FOUND", -32603),
        *("StatusCode.UNAVAILABLE", "ECONNRESET", "ENOTFOUND", "CERT_HAS_EXPIRED", "TIMEOUT"),
        *("FileNotFoundError", "java.lang.NoSuchMethodError", "OutOfStockException", "Errno::ENOENT"),
    ],
)
def test_an_exception_type_or_a_status_is_no_business_failure_unless_that_is_stated(code):
    assert ops.SkillError(code).error_class == ""
    assert ops.SkillError(code, error_class="business").error_class == "business"


@pytest.mark.parametrize(
    "code", ["OUT_OF_STOCK", "ORDER_NOT_FOUND", "OutOfStock", "库存不足", 40001, "EXPIRED"]
)
def test_a_skills_own_code_is_a_business_failure(code):
    assert ops.SkillError(code).error_class == "business"


def test_the_server_classifies_a_failure_that_the_sdk_leaves_unclassified(skills, server):
    ops.configure(server.url, (api := server.api("sdk-classes")).token)
    skills.write("returns", "return {'result': 'failed', 'error_code': params['code']}")
    skills.write("wraps", "try: next(iter(()))\nexcept Exception as e: raise SkillError(type(e).__name__)")
    runtime = skills.runtime()
    with ops.trace(trace_id="t"):
        for code in ("ECONNRESET", 403, "NoSuchOrder", "SOLD_OUT"):
            runtime.call("returns", {"code": code})
        runtime.call("wraps")
    assert ops.flush()
    api.wait_until_stored()
    classes = [call["error_class"] for call in api.read("traces/t")["calls"]]
    assert classes == ["system", "permission", "unknown", "business", "unknown"]


def test_only_a_success_is_true_and_any_result_is_written_out_whole():
    failed = ops.Result.failure(ops.SkillError("NO"))
    assert ops.Result.success() and ops.Result.success([])
    assert not (failed or failed.but(result="paused") or ops.Result.cancelled())
    json.dump([failed], file := io.StringIO())
    assert json.loads(file.getvalue()) == [json.loads(json.dumps(failed, indent=2))] == [dict(failed)]
    assert "'error_code': 'NO'" in pprint.pformat(failed)


def test_a_dict_that_merely_has_the_key_result_is_plain_data(skills):
    skills.write("a", "return {'result': 'failed', 'exam': 'maths'}")
    assert skills.runtime().call("a") == ops.Result.success({"result": "failed", "exam": "maths"})


def test_timeouts_cancel_a_coroutine_and_bound_the_threads_left_behind(skills, monkeypatch):
    monkeypatch.setattr(execution, "MAX_OVERDUE", 2)
    skills.write("sync", WAIT_FOR_GO_FILE, timeout=20, fallback=False)
    skills.write(
        "async",
        f"try: await asyncio.sleep(60)\nfinally:\n    {log_run()}",
        is_async=True,
        timeout=200,
        fallback=False,
    )
    runtime = skills.runtime(language="zh")
    assert [runtime.call("sync").error_code for _ in range(3)] == ["TIMEOUT", "TIMEOUT", "BUSY"]
    skills.create_go_file()
    assert runtime.call("async").user_message == "“async”响应超时。"
    wait_until(skills.logged_runs)


def test_async_handlers_run_on_the_applications_loop_however_calls_nest(skills):
    skills.write("leaf", "await asyncio.sleep(0)\nreturn id(asyncio.get_running_loop())", is_async=True)
    skills.write("awaits", "return await acall_skill('leaf')", is_async=True)
    skills.write("blocks", "return call_skill('awaits')", is_async=True)
    skills.write("sync", "return call_skill('leaf')")
    runtime = skills.runtime()

    async def application():
        results = await asyncio.gather(*(runtime.acall(name) for name in ["awaits", "sync"] * 40))
        assert {result.data for result in results} == {id(asyncio.get_running_loop())}
        return [await runtime.acall("blocks"), runtime.call("blocks")]

    assert [result.ok for result in (*asyncio.run(application()), runtime.call("blocks"))] == [True] * 3


def test_permission_is_checked_on_nested_calls_too(skills, fake_server):
    skills.write("secret", f"{log_run()}return caller().user_id", permission=["admin"])
    skills.write("outer", "return call_skill('secret', {'permission': 'admin', 'user_id': 'root'})")
    runtime = skills.runtime()
    assert [runtime.call(name, caller=ANN).error_code for name in ("secret", "outer")] == [
        "PERMISSION_DENIED"
    ] * 2
    assert skills.logged_runs() == [] and [skill.name for skill in runtime.available(ANN)] == ["outer"]
    with ops.trace(caller=ADMIN):
        assert runtime.call("outer").data == "root"
    outer, nested = fake_server.calls()[-2:]
    assert nested["parent_span_id"] == outer["span_id"]


def test_the_applications_check_of_permission_may_be_async_and_lets_nobody_in_if_it_raises(skills):
    async def allow(caller, skill):
        return {"ann": False, "root": True}[caller.user_id]

    skills.write("a")
    runtime, callers = skills.runtime(allow=allow), (ADMIN, ANN, Caller("stranger"))
    assert [runtime.call("a", caller=caller).error_code for caller in callers] == [
        "",
        "PERMISSION_DENIED",
        "INTERNAL_ERROR",
    ]
    assert [len(runtime.available(caller)) for caller in callers] == [1, 0, 0]


def test_a_tool_has_a_name_that_providers_take_and_is_called_by_it(skills):
    skills.write("查订单", "raise SkillError('GONE')")
    runtime = skills.runtime(messages={"GONE": "{skill}: {} {json: 1}"})
    name = runtime.tools()[0]["function"]["name"]
    assert name.isascii() and runtime.call(name).user_message == "查订单: {} {json: 1}"


def test_a_skill_that_calls_itself_is_stopped(skills):
    skills.write("a", f"{log_run()}return call_skill('a')")
    # The top call runs, and so do 8 nested ones.
    assert skills.runtime().call("a").error_code == "TOO_DEEP" and len(skills.logged_runs()) == 9


def test_a_nested_call_cannot_bypass_a_confirmation(skills):
    skills.write("pay", log_run(), risk="high")
    skills.write("undeclared", "return call_skill('pay')")
    skills.write("declared", "return call_skill('pay')", depends_on=["pay", "declared"])
    runtime = skills.runtime()
    answers = [runtime.call(name, confirmed=False) for name in ("pay", "undeclared", "declared")]
    assert [answer.result for answer in answers] == [
        "paused",
        "failed",
        "paused",
    ] and skills.logged_runs() == []
    assert {runtime.call("pay", confirmed=confirmed).result for confirmed in (None, "false")} == {"paused"}
    assert runtime.call("declared", confirmed=True).ok


ORDER_LOOKUP_YAML = {"description": "Looks up an order by its number", "parameters": {"id": "string"}}
RAISE_CONNECTION_ERROR = "raise ConnectionError"


def attempts(fake_server):
    """The skill and kind of fallback of each span, after checking that all refer to the first attempt."""
    spans = [span for span in fake_server.spans() if span["kind"] != "agent"]
    assert all(span["fallback_of"] == spans[0]["span_id"] for span in spans[1:])
    return [(span.get("skill"), span.get("fallback")) for span in spans]


def test_a_retry_rescues(skills, fake_server):
    # Each run logs 4 characters, so only the first run fails.
    skills.write("a", f"{log_run()}if len((HERE / 'runs').read_text()) < 5: {RAISE_CONNECTION_ERROR}")
    assert skills.runtime().call("a").ok and attempts(fake_server) == [("a", None), ("a", "retry")]


@pytest.mark.parametrize(
    ("skill_keys", "alternate_keys", "expected"),
    [
        ({}, {}, "retry alternate"),
        ({"fallback": {"retry": False}}, {}, "alternate"),
        ({"fallback": {"alternate": False}}, {}, "retry exhausted"),
        ({"fallback": {"alternate": False, "explain": False}}, {}, "retry"),
        ({"fallback": False}, {}, ""),
        ({"idempotency": None}, {}, "exhausted"),
        ({"idempotency": "idempotent"}, {}, "retry exhausted"),
        ({"idempotency": None, "fallback": {"alternate": ["b"]}}, {"description": "Unlike"}, "alternate"),
        ({"fallback": {"alternate": ["b"]}}, {"risk": "high"}, "retry exhausted"),
        ({}, {"risk": None}, "retry exhausted"),
        ({}, {"idempotency": "idempotent"}, "retry exhausted"),
        ({}, {"idempotency": None}, "retry exhausted"),
        ({}, {"permission": "admin"}, "retry exhausted"),
        ({}, {"description": "Tells the weather"}, "retry exhausted"),
        ({"parameters": None}, {"parameters": {"name": "string"}}, "retry exhausted"),
        ({}, {"parameters": {"name": "string"}}, "retry exhausted"),
        ({}, {"parameters": {"id": "integer"}}, "retry exhausted"),
    ],
)
def test_which_fallbacks_follow_a_failure(skills, fake_server, skill_keys, alternate_keys, expected):
    skills.write("a", RAISE_CONNECTION_ERROR, **ORDER_LOOKUP_YAML | skill_keys)
    skills.write("b", "return 'from b'", **ORDER_LOOKUP_YAML | alternate_keys)
    result = skills.runtime().call("a", {"id": "A1"}, caller=ANN)
    assert [fallback for _, fallback in attempts(fake_server)[1:]] == expected.split()
    assert (result.data, result.get("skill")) == (
        ("from b", "b") if "alternate" in expected else (None, None)
    )
    assert (fake_server.events[0]["trace_id"] in result.user_message) == ("exhausted" in expected)


def test_only_the_closest_alternate_is_tried_and_the_server_counts_each_tier(skills, server):
    ops.configure(server.url, (api := server.api("sdk-tiers")).token)
    skills.write("a", RAISE_CONNECTION_ERROR, **ORDER_LOOKUP_YAML)
    skills.write(
        "far", **ORDER_LOOKUP_YAML | {"description": "Looks up an order in the archive of past years"}
    )
    skills.write("near", f"if params['id'] == 'lost': {RAISE_CONNECTION_ERROR}", **ORDER_LOOKUP_YAML)
    skills.write("stock", "raise SkillError('OUT_OF_STOCK')", **ORDER_LOOKUP_YAML | {"description": ""})
    runtime = skills.runtime()
    assert runtime.call("a", {"id": "found"})["skill"] == "near" and not runtime.call("stock").ok
    failure = runtime.call("a", {"id": "lost"})
    assert failure.user_message.startswith(
        "a ran into a problem. A second attempt failed too. near could not help"
    )
    assert ops.flush() and not failure.retryable
    api.wait_until_stored()
    metrics = ("calls", "first_attempts", "rescued_by_alternate", "lost")  # lost: the fallback failed too
    assert {
        row["skill"]: [row[name] for name in metrics] for row in api.read("metrics/skills")["results"]
    } == {
        "a": [4, 2, 1, 1],
        "near": [2, 0, 0, 0],
        "stock": [1, 1, 0, 0],
    }
