"""The fields of an event, one by one.

`event(span_id="s1", skill="weather")` is a call in the trace "t1", `at` seconds after T0. `admin.trace()` and
`admin.calls()` read that trace unless they are given another id.
"""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.members import T0, event

FULL_EVENT = {
    "trace_id": "req-8f3a",
    "span_id": "s2",
    "parent_span_id": "s1",
    "duration_ms": 480,
    "context": "北京明天会下雨吗",
    "skill": "weather_query",
    "version": "1.2.0",
    "confidence": 0.93,
    "candidates": ["weather_query", "air_quality"],
    "params": {"location": "北京"},
    "raw_params": "{location: 北京",
    "confirmed": False,
    "result": {"result": "success", "data": {"rain": True}, "error_code": "", "user_message": ""},
    "next_decision": {"action": "respond", "text": "明天有雨，记得带伞。"},
    "external_ms": 310,
    "caller": {"user_id": "u42", "session_id": "c7", "permission": "member", "channel": "app"},
    "environment": "production",
    "attributes": {"region": "north"},
}


def stored_calls(admin, variants):
    """Send one event for each set of fields, all in one trace, and return their calls in that order."""
    admin.send(*(event(f"s{n}", f"skill{n}", at=n, **fields) for n, fields in enumerate(variants)))
    return admin.trace()["calls"]


def rejections(admin, *events):
    response = admin.post("events", [*events, event("good")])
    assert (response.status_code, response.json()["accepted"]) == (202, 1), response.json()
    return [(rejection["field"], rejection["message"]) for rejection in response.json()["rejected"]]


def test_a_full_event_comes_back_under_the_same_names(admin):
    usage = {"model": "gpt-4o-mini", "input_tokens": 300, "output_tokens": 20, "cached_input_tokens": 0}
    admin.send({**FULL_EVENT, "start_time": "2025-12-25T09:30:00.120+08:00", "usage": usage})

    trace = admin.trace("req-8f3a")
    [call] = trace["calls"]
    assert {name: call[name] for name in FULL_EVENT} == FULL_EVENT
    assert (call["start_time"], call["status"]) == ("2025-12-25T01:30:00.120000Z", "success")
    assert call["usage"] == {**usage, "cost_usd": pytest.approx((300 * 0.15 + 20 * 0.6) / 1e6)}  # list price
    assert (trace["session_id"], trace["user_id"], trace["span_count"]) == ("c7", "u42", 1)


def test_absent_means_unknown_and_zero_means_zero(admin):
    optional_fields = [
        name for name in FULL_EVENT if name not in ("trace_id", "span_id", "skill", "caller", "attributes")
    ]
    optional_fields += ["usage", "retryable", "fallback", "error_class"]
    zeros = {"duration_ms": 0, "confidence": 0, "external_ms": 0, "params": 0, "result": ""}

    absent, null, zero = stored_calls(
        admin, [{}, dict.fromkeys([*optional_fields, "caller", "attributes"]), zeros]
    )

    for call in (absent, null):
        assert {name: call[name] for name in optional_fields} == dict.fromkeys(optional_fields)
        assert call["attributes"] == {}
    assert {name: zero[name] for name in zeros} == zeros


def test_required_fields(admin):
    names = ["trace_id", "span_id", "start_time", "skill"]
    with_field_missing = [{key: value for key, value in event().items() if key != name} for name in names]
    with_field_empty = [event() | {name: ""} for name in names]

    errors = rejections(admin, *with_field_missing, *with_field_empty)

    assert [field for field, _ in errors] == names * 2
    assert all(message.startswith(f"{field} is required") for field, message in errors)


def test_a_value_of_the_wrong_kind_is_rejected_by_its_field(admin):
    bad_values = [
        ("trace_id", {"trace_id": "x" * 129}, "129 characters; the limit is 128"),
        ("trace_id", {"trace_id": 1.5}, "a string or a whole number"),
        ("trace_id", {"trace_id": True}, "a string"),
        ("parent_span_id", {"parent_span_id": ["s0"]}, "a string, not list"),
        ("start_time", {"start_time": "12/25/2025"}, "ISO 8601"),
        ("start_time", {"start_time": "2025-02-30T00:00:00"}, "ISO 8601"),
        ("start_time", {"start_time": -5}, "ISO 8601"),
        ("duration_ms", {"duration_ms": -1}, "a number from 0"),
        ("duration_ms", {"duration_ms": "fast"}, 'not "fast"'),
        ("duration_ms", {"duration_ms": float("inf")}, "Infinity"),
        ("confidence", {"confidence": 93}, "from 0 to 1, not 93"),
        ("kind", {"kind": "tool"}, "skill, llm, agent, route, other"),
        ("status", {"status": "ok"}, "success, failed, paused"),
        ("error_class", {"error_class": "oops"}, "param, permission, business, system"),
        ("retryable", {"retryable": "maybe"}, "true or false"),
        ("confirmed", {"confirmed": 2}, "true or false"),
        ("fallback", {"fallback": "cache"}, "retry, alternate, exhausted"),
        ("candidates", {"candidates": "weather"}, "a list"),
        ("next_decision.action", {"next_decision": {"action": "dance"}}, "respond, call_skill"),
        ("usage", {"usage": 30}, "an object"),
        ("usage.input_tokens", {"usage": {"input_tokens": 1.5}}, "a whole number"),
        ("usage.output_tokens", {"usage": {"output_tokens": 2**32}}, "a whole number"),
        ("usage.cost_usd", {"usage": {"cost_usd": -1}}, "a number from 0"),
        ("caller.user_id", {"caller": {"user_id": "u" * 129}}, "the limit is 128"),
        ("skill", {"skill": {"name": "weather"}}, "a string"),
        ("skill", {"skill": "s" * 257}, "the limit is 256"),
    ]

    errors = rejections(admin, *(event() | fields for _, fields, _ in bad_values))

    for (field, message), (expected, _, reason) in zip(errors, bad_values, strict=True):
        assert field == expected
        assert message.startswith(field) and reason in message


def test_numbers_and_flags_may_be_written_as_text(admin):
    usage = {"input_tokens": "25", "output_tokens": 5.0}
    [call] = stored_calls(
        admin, [{"duration_ms": "12.5", "confirmed": "True", "status": "Paused", "usage": usage}]
    )

    assert (call["duration_ms"], call["confirmed"], call["status"]) == (12.5, True, "paused")
    assert (call["usage"]["input_tokens"], call["usage"]["output_tokens"]) == (25, 5)


def test_an_id_is_any_string_of_up_to_128_characters(admin):
    ids = ["订" * 128, "a/b?c=d#e", "100%s %(project)s", 'it\'s \\ "x"', " padded ", "Req-A", "req-a", "0"]
    admin.send(*(event(trace_id, trace_id=trace_id) for trace_id in ids))

    assert [list(admin.calls(trace_id)) for trace_id in ids] == [[trace_id] for trace_id in ids]


def test_an_integer_id_equals_its_digits(admin):
    admin.send(
        event(0, trace_id=9007199254740993, caller={"user_id": 42}),
        event("0", trace_id="9007199254740993"),
        event(1, "inner", trace_id=9007199254740993, parent_span_id=0, at=1),
    )

    trace = admin.trace("9007199254740993")
    assert (trace["span_count"], trace["user_id"], trace["calls"][1]["called_by"]) == (2, "42", "weather")


def test_hex_ids_are_the_same_in_either_case_wherever_they_are_named(admin):
    admin.send(
        event("00F067AA0BA902B7", status="failed"),
        event("inner", "geocode", at=1, parent_span_id="00f067aa0ba902b7"),
        event("again", at=2, fallback="retry", fallback_of="00f067AA0ba902B7"),
    )

    calls = admin.calls()
    assert (calls["00f067aa0ba902b7"]["outcome"], calls["inner"]["called_by"]) == ("retry", "weather")


@pytest.mark.parametrize("offset_s", [60, -7200])
def test_the_first_copy_of_a_span_wins_whatever_its_time(admin, offset_s):
    admin.send(event(result="first"), event(result="same batch", at=offset_s))
    admin.send(event(skill="other", result="next batch", at=offset_s))

    assert [call["result"] for call in admin.trace()["calls"]] == ["first"]
    assert {skill: row["calls"] for skill, row in admin.skills().items()} == {"weather": 1}


def test_every_spelling_of_a_time_is_the_same_instant(admin):
    spellings = [
        "2025-06-01T01:30:00.25Z",
        "2025-06-01t01:30:00.250z",
        "2025-06-01 01:30:00.250",
        "2025-06-01 01:30:00,250",
        "2025-06-01T09:30:00.250000999+08:00",
        "2025-06-01 09:30:00.25+0800",
        "2025-05-31T20:30:00.25-05",
        1748741400.25,
        1748741400250,
        1748741400250000,
        1748741400250000000,
        "1748741400250",
    ]

    calls = stored_calls(admin, [{"start_time": spelling} for spelling in spellings])

    assert [call["start_time"] for call in calls] == ["2025-06-01T01:30:00.250000Z"] * len(spellings)


def test_a_time_without_an_offset_is_in_the_projects_zone(member, make_project):
    admin = member("admin", project=make_project(time_zone="Asia/Shanghai"))
    calls = stored_calls(
        admin, [{"start_time": "2025-06-01 09:30:00"}, {"start_time": "2025-06-01T01:30:00Z"}]
    )

    assert [call["start_time"] for call in calls] == ["2025-06-01T01:30:00Z"] * 2
    assert len(admin.skills(**{"from": "2025-06-01T09:30:00", "to": "2025-06-01T09:31:00"})) == 2


def test_times_are_accepted_from_2000_to_one_day_ahead(admin):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    early, late = "1999-12-31T23:59:59.999999Z", (tomorrow + timedelta(minutes=10)).isoformat()

    assert (
        len(stored_calls(admin, [{"start_time": "2000-01-01T00:00Z"}, {"start_time": tomorrow.isoformat()}]))
        == 2
    )
    assert rejections(admin, event(start_time=early), event(start_time=late)) == [
        ("start_time", "start_time is in 1999; times before the year 2000 are not accepted"),
        ("start_time", "start_time is 1.0 days in the future; the limit is one day"),
    ]


def test_only_skills_are_calls_and_name_labels_the_rest(admin):
    kinds = ["llm", "agent", "route", "other"]
    admin.send(
        *(event(kind, kind=kind, name=f"my {kind}", at=n) for n, kind in enumerate(kinds)), event(at=9)
    )

    spans = [(span["kind"], span["name"]) for span in admin.get("spans/t1")["results"]]
    assert spans == [*((kind, f"my {kind}") for kind in kinds), ("skill", "weather")]
    assert list(admin.calls()) == ["s1"]


def test_status_comes_from_the_event_or_else_from_an_envelope(admin):
    examples = [
        ({}, "success"),
        ({"status": "paused"}, "paused"),
        ({"result": {"result": "failed"}}, "failed"),
        ({"result": json.dumps({"result": "failed"})}, "failed"),
        ({"result": {"status": "error", "data": None}}, "failed"),
        ({"result": {"status": "FAILED", "data": {}}}, "failed"),
        ({"result": {"result": "failed"}, "status": "success"}, "success"),
        ({"result": {"result": "success"}, "status": "failed"}, "failed"),
        # Business records, and text that happens to be the word.
        ({"result": {"payment_id": 7, "status": "failed"}}, "success"),
        ({"result": {"status": "ok", "data": {"status": "failed"}}}, "success"),
        ({"result": [{"result": "failed"}]}, "success"),
        ({"result": "failed"}, "success"),
    ]

    calls = stored_calls(admin, [fields for fields, _ in examples])

    assert [call["status"] for call in calls] == [status for _, status in examples]


def test_an_error_class_is_stated_or_derived_or_unknown(admin):
    envelope = {"result": "failed", "error_code": "OUT_OF_STOCK", "user_message": "售罄", "retryable": False}
    calls = stored_calls(
        admin,
        [
            {"status": "failed", "error_code": "TIMEOUT", "error_class": "business", "retryable": True},
            {"status": "failed", "error_code": 403},
            {"status": "failed", "error": {"type": "TimeoutError", "message": "after 3 s"}},
            {"status": "failed", "error": "ValueError: no such city"},
            {"result": envelope},
            {"status": "failed", "error_code": "E1007"},
            {"status": "success", "error_code": "TIMEOUT"},
        ],
    )

    classes = ["business", "permission", "system", "param", "business", "unknown", None]
    assert [call["error_class"] for call in calls] == classes
    assert [call["retryable"] for call in calls[:5]] == [True, None, None, None, False]
    assert (calls[4]["error_code"], calls[4]["error_message"]) == ("OUT_OF_STOCK", "售罄")


def test_params_and_results_are_any_json_value_or_text(admin):
    values = [{}, [], [1, [2]], {"b": 1, "a": None}, False, 1.5, "123", "{not json", "C:\\users\\u", "a\nb"]

    calls = stored_calls(admin, [{"params": value, "result": value} for value in values])

    assert [(call["params"], call["result"]) for call in calls] == [(value, value) for value in values]
    assert list(calls[3]["params"]) == ["b", "a"]


@pytest.mark.parametrize(
    "digits", ["19.90", "0.1234567890123456789012345", "9" * 40, "9" * 5000], ids=lambda digits: digits[:6]
)
def test_numbers_keep_their_digits(admin, digits):
    body = json.dumps([event(params={"n": "HERE"}), event(2)]).replace('"HERE"', digits)
    assert admin.post("events", body).json() == {"accepted": 2, "rejected": []}
    admin.wait_until_stored()

    assert f'"params":{{"n":{digits}}}' in admin.api.get("/api/v1/traces/t1").text


def test_a_number_too_large_to_hold_is_kept_as_text(admin):
    body = json.dumps(event(params=["HERE", 0.5])).replace('"HERE"', "1e" + "9" * 30)
    assert admin.post("events", body).status_code == 202
    admin.wait_until_stored()

    assert admin.calls()["s1"]["params"] == ["1e" + "9" * 30, 0.5]


def test_a_next_decision_is_text_or_an_object(admin):
    actions = ["respond", "call_skill", "retry", "ask_user", "handoff", "stop"]
    objects = [{"action": action, "skill": "refund", "text": "好的"} for action in actions]

    calls = stored_calls(admin, [{"next_decision": decision} for decision in ["转人工", *objects]])

    assert [call["next_decision"] for call in calls] == [{"text": "转人工"}, *objects]


def test_an_exhausted_marker_is_a_span_but_not_a_call(admin):
    admin.send(event(status="failed"), event("s2", at=1, fallback="exhausted", fallback_of="s1"))

    assert admin.trace()["span_count"] == 2
    assert {span_id: call["outcome"] for span_id, call in admin.calls().items()} == {"s1": "lost"}


def test_any_other_key_is_kept_under_attributes(admin):
    [call] = stored_calls(
        admin, [{"租户": {"id": 7}, "attributes": {"region": "north"}, "caller": {"vip": True}}]
    )

    assert call["attributes"] == {"租户": {"id": 7}, "region": "north", "caller.vip": True}


def test_a_key_beside_attributes_and_the_same_key_inside_are_both_kept(admin):
    in_attributes = {"attributes": {"region": "north", "name": "inner"}}
    at_top_level = {"region": "south", "name": "step 1"}

    for call in stored_calls(admin, [in_attributes | at_top_level, at_top_level | in_attributes]):
        assert call["attributes"] == in_attributes["attributes"] | {
            "event.region": "south",
            "event.name": "step 1",
        }


def test_user_and_session_ids_may_be_outside_the_caller_object(admin):
    admin.send(event(user_id=42, session_id="c7"), event(trace_id="t2", user_id="u" * 129))

    assert (admin.trace()["user_id"], admin.trace()["session_id"]) == ("42", "c7")
    # An id that is too long is not truncated, since the shorter id could be another user's.
    assert admin.trace("t2")["user_id"] is None
    assert admin.calls("t2")["s1"]["attributes"] == {"user_id": "u" * 129}


def test_a_trace_is_found_whatever_its_age(admin):
    admin.send(event(start_time=(T0 - timedelta(days=900)).isoformat()))

    assert (list(admin.calls()), admin.skills()) == (["s1"], {})
