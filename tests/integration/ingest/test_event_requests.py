"""The bodies that POST /api/v1/events takes, its responses, and its limits.

`event()` is a call of the skill "weather", with the span id "s1" unless its first argument gives another.
"""

import gzip
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest.common import json_text
from tests.support.members import event

TWO_EVENTS = [event("a", context="你好\u2028世界"), event("b")]
EVENT_LINES = [json.dumps(item, ensure_ascii=False) for item in TWO_EVENTS]


def post(member, body, **headers):
    return member.api.post("/api/v1/events", body, content_type="application/json", headers=headers)


def nested_list(depth):
    return "[" * depth + "]" * depth


def event_with_raw_json(field, text, span_id="raw"):
    return json.dumps(event(span_id, **{field: "HERE"})).replace('"HERE"', text)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(json.dumps(TWO_EVENTS), id="array"),
        pytest.param(json.dumps({"events": TWO_EVENTS}, indent=2), id="object"),
        pytest.param("\n".join(EVENT_LINES), id="lines"),
        pytest.param("\ufeff" + "\r\n\r\n".join(EVENT_LINES) + "\r\n", id="lines saved on Windows"),
    ],
)
def test_each_shape_of_body_gives_the_same_events(admin, body):
    response = post(admin, body)
    admin.wait_until_stored()

    assert (response.status_code, response.json()) == (202, {"accepted": 2, "rejected": []})
    assert (list(admin.calls()), admin.calls()["a"]["context"]) == (["a", "b"], "你好\u2028世界")


def test_the_content_type_does_not_matter(admin):
    # curl labels a body as a form unless told otherwise.
    for content_type in ("application/x-www-form-urlencoded", "application/x-ndjson", "text/plain"):
        response = admin.api.post("/api/v1/events", EVENT_LINES[0], content_type=content_type)
        assert response.json() == {"accepted": 1, "rejected": []}


def test_one_bad_event_does_not_sink_its_batch(admin):
    response = admin.post("events", [event("a"), event("b", confidence=2), "text", event("d")])
    admin.wait_until_stored()

    assert response.status_code == 202
    assert response.json() == {
        "accepted": 2,
        "rejected": [
            {"index": 1, "field": "confidence", "message": "confidence must be a number from 0 to 1, not 2"},
            {"index": 2, "field": "", "message": "an event must be a JSON object"},
        ],
    }
    assert list(admin.calls()) == ["a", "d"]


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("bad_line", [b'{"trace_id": "t', b"INFO started", '"北京"'.encode("gbk")])
def test_one_bad_line_does_not_sink_the_others(admin, position, bad_line):
    lines = [line.encode() for line in EVENT_LINES]
    lines.insert(position, bad_line)

    response = post(admin, b"\n".join(lines)).json()

    assert (response.get("accepted"), [rejection["index"] for rejection in response["rejected"]]) == (
        2,
        [position],
    )


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (" \n", "the body is empty"),
        ("{'trace_id': 1}", "not valid JSON"),
        (json.dumps(TWO_EVENTS, indent=2)[:-20], "of line"),
        # Its last event is a line of JSON by itself, and must not be taken as the whole batch.
        (f"[\n{EVENT_LINES[0]},\n{EVENT_LINES[1]}\n", "not valid JSON"),
        (EVENT_LINES[0].encode("gbk", "ignore"), "not UTF-8"),
        (json.dumps([{}, {}]), "No event is usable: trace_id is required"),
        (json.dumps([{}] * 10_001 + TWO_EVENTS), "more than 10000 events are unusable"),
    ],
    ids=range(7),
)
def test_a_body_with_nothing_usable_gets_400_and_the_reason(admin, body, reason):
    response = post(admin, body)

    assert response.status_code == 400
    assert reason in response.json()["detail"]
    assert admin.get("status")["pending"] == 0


def test_an_empty_batch_is_accepted(admin):
    assert admin.post("events", []).json() == {"accepted": 0, "rejected": []}


def test_compressed_bodies(admin):
    body = "\n".join(EVENT_LINES).encode()
    in_two_members = gzip.compress(body[:50]) + gzip.compress(body[50:])

    assert post(admin, in_two_members, content_encoding="gzip").json()["accepted"] == 2
    assert post(admin, zlib.compress(body), content_encoding="deflate").json()["accepted"] == 2
    assert post(admin, body, content_encoding="br").status_code == 415
    for encoding, broken_body in [
        ("gzip", body),
        ("gzip", gzip.compress(body)[:-10]),
        ("deflate", zlib.compress(body)[:-10]),
    ]:
        assert f"not valid {encoding}" in post(admin, broken_body, content_encoding=encoding).json()["detail"]


def test_gzip_without_its_header_gets_a_hint(admin):
    response = post(admin, gzip.compress("\n".join(EVENT_LINES).encode()))

    assert response.status_code == 400
    assert "Content-Encoding: gzip" in response.json()["detail"]


def test_the_limits_have_their_documented_defaults(settings):
    assert (settings.MAX_REQUEST_BYTES, settings.MAX_FIELD_BYTES) == (64 * 2**20, 2**20)
    assert settings.MAX_NESTING == 200


def test_a_request_is_limited_by_its_size_after_decompression(admin, settings):
    settings.MAX_REQUEST_BYTES = 5000
    largest_body = EVENT_LINES[1].encode().ljust(5000)

    assert post(admin, largest_body).status_code == 202
    assert post(admin, gzip.compress(largest_body), content_encoding="gzip").status_code == 202
    for response in (
        post(admin, largest_body + b" "),
        post(admin, gzip.compress(largest_body + b" "), content_encoding="gzip"),
    ):
        assert response.status_code == 413
        assert "5000 bytes" in response.json()["detail"]


@pytest.mark.parametrize("field", ["params", "context", "extra"])
def test_a_value_nested_too_deep_rejects_only_its_event(admin, field):
    depths = [200, 201, 700, 100_000]
    events = [event_with_raw_json(field, nested_list(depth), depth) for depth in depths]

    response = post(admin, f"[{','.join(events)}]").json()
    admin.wait_until_stored()

    assert list(admin.calls()) == ["200"]
    assert response["rejected"] == [
        {"index": index, "field": field, "message": f"{field} is nested more than 200 deep"}
        for index in (1, 2, 3)
    ]


def test_json_inside_a_string_has_the_same_limit_at_any_depth(admin):
    # These straddle the point at which Python's own parser gives up.
    depths = [200, 201, *range(800, 1010, 3), 100_000]

    response = admin.post("events", [event(depth, result=nested_list(depth)) for depth in depths]).json()

    assert response["accepted"] == 1
    assert {rejection["message"] for rejection in response["rejected"]} == {
        "result is nested more than 200 deep"
    }


def test_a_long_text_field_is_cut_and_marked(admin, settings):
    settings.MAX_FIELD_BYTES = 1000
    long_text = "长" * 400
    admin.send(
        event("fits", context="x" * 1000, result="x" * 1000),
        event(
            "cut",
            context=long_text,
            params={"q": long_text},
            result=long_text,
            next_decision=long_text,
            note=long_text,
            short=1,
        ),
    )

    whole_call, cut_call = admin.calls()["fits"], admin.calls()["cut"]
    assert whole_call["context"] == whole_call["result"] == "x" * 1000
    for text in (
        cut_call["context"],
        cut_call["result"],
        cut_call["next_decision"]["text"],
        cut_call["attributes"]["note"],
    ):
        assert text == "长" * 325 + "…[cut from 1200 bytes]"
    assert cut_call["params"].startswith('{"q":"长长') and cut_call["params"].endswith(
        "…[cut from 1208 bytes]"
    )
    assert cut_call["attributes"]["short"] == 1


def test_a_failure_is_still_read_from_a_result_that_is_cut(admin, settings):
    settings.MAX_FIELD_BYTES = 1000
    admin.send(event(result={"data": "x" * 2000, "result": "failed", "error_code": "TIMEOUT"}))

    assert admin.calls()["s1"]["error_class"] == "system"


awkward_text = st.lists(st.sampled_from(["\\", "u", "4f60", "d83d", "de00", '"', "\0", "\ud83d", "😀", "好"]))
json_values = st.recursive(
    st.none() | st.integers() | st.floats() | awkward_text.map("".join),
    lambda inner: st.lists(inner) | st.dictionaries(awkward_text.map("".join), inner),
    max_leaves=6,
)


@given(json_values)
def test_whatever_is_sent_is_stored_as_valid_json_in_utf8(value):
    stored = json_text.FieldEncoder().json(json_text.parse_if_structured(json_text.loads(json.dumps(value))))

    json.loads(stored.encode(), parse_constant=pytest.fail)
