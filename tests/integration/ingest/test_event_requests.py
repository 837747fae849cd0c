"""The bodies that POST /api/v1/events takes, its answers, and its limits."""

import gzip
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest.common import json_text
from tests.support.members import event

TWO = [event("a", context="你好\u2028世界"), event("b")]
LINES = [json.dumps(one, ensure_ascii=False) for one in TWO]


def post(member, body, **headers):
    return member.api.post("/api/v1/events", body, content_type="application/json", headers=headers)


def nested(depth):
    return "[" * depth + "]" * depth


def with_raw(field, text, span_id="raw"):
    return json.dumps(event(span_id, **{field: "HERE"})).replace('"HERE"', text)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(json.dumps(TWO), id="array"),
        pytest.param(json.dumps({"events": TWO}, indent=2), id="object"),
        pytest.param("\n".join(LINES), id="lines"),
        pytest.param("\ufeff" + "\r\n\r\n".join(LINES) + "\r\n", id="lines saved on Windows"),
    ],
)
def test_each_shape_of_body_gives_the_same_events(admin, body):
    answer = post(admin, body)
    admin.wait_until_stored()

    assert (answer.status_code, answer.json()) == (202, {"accepted": 2, "rejected": []})
    assert (list(admin.calls()), admin.calls()["a"]["context"]) == (["a", "b"], "你好\u2028世界")


def test_the_content_type_does_not_matter(admin):
    # curl labels a body as a form unless told otherwise.
    for content_type in ("application/x-www-form-urlencoded", "application/x-ndjson", "text/plain"):
        answer = admin.api.post("/api/v1/events", LINES[0], content_type=content_type)
        assert answer.json() == {"accepted": 1, "rejected": []}


def test_one_bad_event_does_not_sink_its_batch(admin):
    answer = admin.post("events", [event("a"), event("b", confidence=2), "text", event("d")])
    admin.wait_until_stored()

    assert answer.status_code == 202
    assert answer.json() == {
        "accepted": 2,
        "rejected": [
            {"index": 1, "field": "confidence", "message": "confidence must be a number from 0 to 1, not 2"},
            {"index": 2, "field": "", "message": "an event must be a JSON object"},
        ],
    }
    assert list(admin.calls()) == ["a", "d"]


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("bad", [b'{"trace_id": "t', b"INFO started", '"北京"'.encode("gbk")])
def test_one_bad_line_does_not_sink_the_others(admin, position, bad):
    lines = [line.encode() for line in LINES]
    lines.insert(position, bad)

    answer = post(admin, b"\n".join(lines)).json()

    assert (answer.get("accepted"), [entry["index"] for entry in answer["rejected"]]) == (2, [position])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (" \n", "the body is empty"),
        ("{'trace_id': 1}", "not valid JSON"),
        (json.dumps(TWO, indent=2)[:-20], "of line"),
        # Its last event is a line of JSON by itself, and must not be taken as the whole batch.
        (f"[\n{LINES[0]},\n{LINES[1]}\n", "not valid JSON"),
        (LINES[0].encode("gbk", "ignore"), "not UTF-8"),
        (json.dumps([{}, {}]), "No event is usable: trace_id is required"),
        (json.dumps([{}] * 10_001 + TWO), "more than 10000 events are unusable"),
    ],
    ids=range(7),
)
def test_a_body_with_nothing_usable_gets_400_and_the_reason(admin, body, reason):
    answer = post(admin, body)

    assert answer.status_code == 400
    assert reason in answer.json()["detail"]
    assert admin.get("status")["pending"] == 0


def test_an_empty_batch_is_accepted(admin):
    assert admin.post("events", []).json() == {"accepted": 0, "rejected": []}


def test_compressed_bodies(admin):
    body = "\n".join(LINES).encode()
    in_two_members = gzip.compress(body[:50]) + gzip.compress(body[50:])

    assert post(admin, in_two_members, content_encoding="gzip").json()["accepted"] == 2
    assert post(admin, zlib.compress(body), content_encoding="deflate").json()["accepted"] == 2
    assert post(admin, body, content_encoding="br").status_code == 415
    for encoding, broken in [
        ("gzip", body),
        ("gzip", gzip.compress(body)[:-10]),
        ("deflate", zlib.compress(body)[:-10]),
    ]:
        assert f"not valid {encoding}" in post(admin, broken, content_encoding=encoding).json()["detail"]


def test_gzip_without_its_header_gets_a_hint(admin):
    answer = post(admin, gzip.compress("\n".join(LINES).encode()))

    assert answer.status_code == 400
    assert "Content-Encoding: gzip" in answer.json()["detail"]


def test_the_limits_have_their_documented_defaults(settings):
    assert (settings.MAX_REQUEST_BYTES, settings.MAX_FIELD_BYTES) == (64 * 2**20, 2**20)
    assert settings.MAX_NESTING == 200


def test_a_request_is_limited_by_its_size_after_decompression(admin, settings):
    settings.MAX_REQUEST_BYTES = 5000
    fits = LINES[1].encode().ljust(5000)

    assert post(admin, fits).status_code == 202
    assert post(admin, gzip.compress(fits), content_encoding="gzip").status_code == 202
    for answer in (
        post(admin, fits + b" "),
        post(admin, gzip.compress(fits + b" "), content_encoding="gzip"),
    ):
        assert answer.status_code == 413
        assert "5000 bytes" in answer.json()["detail"]


@pytest.mark.parametrize("field", ["params", "context", "extra"])
def test_a_value_nested_too_deep_rejects_only_its_event(admin, field):
    depths = [200, 201, 700, 100_000]
    events = [with_raw(field, nested(depth), depth) for depth in depths]

    answer = post(admin, f"[{','.join(events)}]").json()
    admin.wait_until_stored()

    assert list(admin.calls()) == ["200"]
    assert answer["rejected"] == [
        {"index": index, "field": field, "message": f"{field} is nested more than 200 deep"}
        for index in (1, 2, 3)
    ]


def test_json_inside_a_string_has_the_same_limit_at_any_depth(admin):
    # These straddle the point at which Python's own parser gives up.
    depths = [200, 201, *range(800, 1010, 3), 100_000]

    answer = admin.post("events", [event(depth, result=nested(depth)) for depth in depths]).json()

    assert answer["accepted"] == 1
    assert {entry["message"] for entry in answer["rejected"]} == {"result is nested more than 200 deep"}


def test_a_long_text_field_is_cut_and_marked(admin, settings):
    settings.MAX_FIELD_BYTES = 1000
    long = "长" * 400
    admin.send(
        event("fits", context="x" * 1000, result="x" * 1000),
        event("cut", context=long, params={"q": long}, result=long, next_decision=long, note=long, short=1),
    )

    fits, cut = admin.calls()["fits"], admin.calls()["cut"]
    assert fits["context"] == fits["result"] == "x" * 1000
    for text in (cut["context"], cut["result"], cut["next_decision"]["text"], cut["attributes"]["note"]):
        assert text == "长" * 325 + "…[cut from 1200 bytes]"
    assert cut["params"].startswith('{"q":"长长') and cut["params"].endswith("…[cut from 1208 bytes]")
    assert cut["attributes"]["short"] == 1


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
