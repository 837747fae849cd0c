"""Request bodies recorded from unmodified frameworks, replayed against a running server.

In each capture, an agent calls `weather_query`, then `order_query`, which fails and is retried. Its
`expected.json` holds the true figures, and lists under `not_in_spans` the facts that the framework omits.
"""

import base64
import gzip
import json

import pytest

from tests.support.paths import CAPTURES

CAPTURE_FOLDERS = sorted(path.parent for path in CAPTURES.glob("*/expected.json"))
REQUEST = "北京明天会下雨吗？顺便查一下订单 A1001"
ANSWER = "北京明天有小雨，记得带伞。订单 A1001 已发货。"
CAPTURES_WITHOUT_CONTENT = {"fastmcp", "mcp-python", "google-adk"}


def replay(api, folder, request):
    body, headers = (folder / request["file"]).read_bytes(), dict(request["headers"])
    if "authorization" in headers:
        headers["authorization"] = "Basic " + base64.b64encode(f"pk-lf-any:{api.token}".encode()).decode()
    if headers.get("content-encoding") == "gzip":
        body = gzip.compress(body)
    chunked = headers.pop("transfer-encoding", None)
    response = api.post(request["path"], content=iter([body]) if chunked else body, headers=headers)
    assert response.status_code == 200
    assert response.headers["content-type"] == headers["content-type"]
    assert response.content in (b"", b"{}")


@pytest.fixture(scope="module", params=CAPTURE_FOLDERS, ids=lambda folder: folder.name)
def capture(request, server):
    """Replay one framework's capture. Return its name, its expected values, an API client and the trace."""
    folder = request.param
    expected = json.loads((folder / "expected.json").read_text())
    api = server.api(project=folder.name)
    for recorded_request in expected["requests"]:
        replay(api, folder, recorded_request)
        api.wait_until_stored()
    return folder.name, expected, api, api.read(f"traces/{expected['main_trace_id']}")


def test_counts_are_those_of_the_frameworks_own_logs(capture):
    _, expected, api, trace = capture
    not_in_spans = expected["not_in_spans"]
    metrics = api.read("metrics/skills", **{"from": "2026-01-01"})["results"]
    assert {row["skill"]: {"calls": row["calls"], "failed": row["failed"]} for row in metrics} == {
        skill: counts | ({"failed": 0} if "failed" in not_in_spans else {})
        for skill, counts in expected["skill_calls"].items()
    }
    for name in ("llm_calls", "input_tokens", "output_tokens", "cached_input_tokens"):
        assert trace["usage"][name] == expected[name]
    assert trace["usage"]["models"] == ([expected["model"]] if expected["model"] else [])
    assert trace["session_id"] == expected["session_id"]
    assert trace["user_id"] == (None if "user_id" in not_in_spans else expected["user_id"])
    assert {call["caller"]["session_id"] for call in trace["calls"]} == {expected["session_id"]}
    assert (
        sum(api.read(f"traces/{id_}")["span_count"] for id_ in expected["trace_ids"])
        == expected["span_count"]
    )


def test_the_failure_and_its_retry_are_linked(capture):
    _, expected, _, trace = capture
    _, failure, retry = trace["calls"]
    if "failed" in expected["not_in_spans"]:
        assert retry["fallback"] is None
        return
    assert (failure["status"], failure["outcome"]) == ("failed", "retry")
    assert (retry["fallback"], retry["fallback_of"], retry["fallback_inferred"]) == (
        "retry",
        failure["span_id"],
        True,
    )
    if "error_message" not in expected["not_in_spans"]:
        assert failure["error_message"].endswith("订单服务暂时不可用")


def test_the_five_facts_come_from_the_model_calls_around_each_tool(capture):
    name, _, _, trace = capture
    weather, failure, retry = trace["calls"]
    if name in CAPTURES_WITHOUT_CONTENT:
        assert (weather["context"], weather["params"], weather["result"]) == (None, None, None)
        return
    assert [call["context"] for call in trace["calls"]] == [REQUEST] * 3
    assert weather["params"] in ({"location": "北京"}, "北京")
    assert weather["result"] == {"location": "北京", "forecast": "小雨", "rain_probability": 0.8}
    assert weather["next_decision"] == {"action": "call_skill", "skill": "order_query"}
    assert failure["next_decision"] == {"action": "retry", "skill": "order_query"}
    assert retry["next_decision"] == {"action": "respond", "text": ANSWER}


def test_each_call_pays_for_the_model_call_that_chose_it(capture):
    _, expected, _, trace = capture
    if not expected["llm_calls"]:
        assert trace["usage"]["cost_usd"] == 0
        return
    # gpt-4o-mini, in dollars per million tokens: 0.15 in, 0.075 cached, 0.60 out.
    assert trace["usage"]["cost_usd"] == pytest.approx((4186 * 0.15 + 1024 * 0.075 + 129 * 0.6) / 1e6)
    assert trace["calls"][0]["routing_cost_usd"] == pytest.approx((1100 * 0.15 + 21 * 0.6) / 1e6)
    answering_cost = (1510 * 0.15 + 58 * 0.6) / 1e6
    routing_cost = sum(call["routing_cost_usd"] for call in trace["calls"])
    assert routing_cost + answering_cost == pytest.approx(trace["usage"]["cost_usd"])
