"""The responses of OTLP/HTTP, as its specification gives them.

`tool(skill, attributes)` is a tool call's span in the trace TRACE, with `id=1` and 100 ms by default. In a
Status, the code 7 is PERMISSION_DENIED and 16 is UNAUTHENTICATED.
"""

import base64
import gzip
import json

import pytest
from google.protobuf.json_format import Parse
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.otel import JSON, PROTOBUF, TRACE, encode, request, span, span_id, tool

both_encodings = pytest.mark.parametrize("content_type", [JSON, PROTOBUF])
LANGFUSE_PATH = "/api/public/otel/v1/traces"


def post(member, body, content_type, path="/v1/traces", **headers):
    # Django's client leaves out the type of an empty body unless it is given as CONTENT_TYPE.
    return member.api.post(path, body, content_type, headers=headers, CONTENT_TYPE=content_type)


def decode_reply(response, content_type, status=200):
    """Check the status, and that the reply is in the request's encoding. Return it as a protobuf message."""
    assert (response.status_code, response["Content-Type"]) == (status, content_type), response.content
    message = ExportTraceServiceResponse if status == 200 else Status
    return (
        Parse(response.content, message()) if content_type == JSON else message.FromString(response.content)
    )


@pytest.mark.parametrize(("content_type", "reply"), [(JSON, b"{}"), (PROTOBUF, b"")])
def test_an_export_or_an_empty_request_gets_an_empty_reply_in_its_own_encoding(admin, content_type, reply):
    for body in (encode(request(tool()), content_type), encode(request(), content_type), b""):
        response = post(admin, body, content_type, Accept="text/html")
        assert (response.status_code, response["Content-Type"], response.content) == (
            200,
            content_type,
            reply,
        )
    assert admin.get("status")["pending"] == 1


@both_encodings
def test_partial_success_counts_the_rejected_spans_and_keeps_the_rest(admin, content_type):
    spans = [
        tool(id=1),
        tool(id=0),
        tool(id=3, traceId="abcd"),
        tool("a", {"gen_ai.tool.call.result": "[" * 300 + "]" * 300}, id=4),
    ]
    partial = decode_reply(
        admin.export(encode(request(*spans), content_type), content_type), content_type
    ).partial_success
    assert partial.rejected_spans == 3
    assert "32 and 16 hex digits" in partial.error_message and "nested more than 200" in partial.error_message
    assert list(admin.calls(TRACE)) == [span_id(1)]


@both_encodings
def test_a_warning_is_a_partial_success_that_rejects_nothing(admin, content_type):
    body = encode(request(tool("a", {"skillops.fallback": "maybe"})), content_type)
    partial = decode_reply(post(admin, body, content_type), content_type).partial_success
    assert partial.rejected_spans == 0 and "skillops.fallback" in partial.error_message


@pytest.mark.parametrize("depth", [150, 5000])
def test_a_malformed_json_span_is_rejected_alone(admin, depth):
    spans = [tool(id=1), tool(id=2, startTimeUnixNano="soon"), span({"deep": "DEEP"}, id=3), {"name": 5}]
    deep_value = '{"arrayValue":{"values":[' * depth + "]}}" * depth
    body = json.dumps(request(*spans)).replace('{"stringValue": "DEEP"}', deep_value)
    partial = decode_reply(admin.export(body), JSON).partial_success
    assert partial.rejected_spans == 3
    assert (
        "`startTimeUnixNano` must be" in partial.error_message
        and "nested more than 100" in partial.error_message
    )
    assert list(admin.calls(TRACE)) == [span_id(1)]


def test_json_may_have_unknown_fields_nulls_numbers_for_times_and_a_charset(admin):
    call = tool(status={"code": "STATUS_CODE_ERROR"}, future={"a": 1}, links=None, parentSpanId=None)
    call |= {key: int(call[key]) for key in ("startTimeUnixNano", "endTimeUnixNano")}
    assert admin.export(request(call) | {"future": 1}, "application/json; charset=utf-8").json() == {}
    (stored,) = admin.calls(TRACE).values()
    assert (stored["status"], stored["duration_ms"]) == ("failed", 100)


@pytest.mark.parametrize(
    ("content_type", "body", "encoding", "status", "cause"),
    [
        (PROTOBUF, b'{"resourceSpans": []}', "", 400, "not an OTLP trace export in protobuf"),
        (JSON, b'{"resourceSpans": [', "", 400, "not valid JSON"),
        (JSON, b"[]", "", 400, "must be a JSON object"),
        (JSON, b'{"resourceSpans": [1]}', "", 400, "`resourceSpans` must be a list of objects"),
        (JSON, b'{"resource_spans": []}', "", 400, "lowerCamelCase"),
        (JSON, gzip.compress(b"{}", mtime=0)[:-9], "gzip", 400, "not valid gzip"),
        (PROTOBUF, b"x", "br", 415, "use gzip or none"),
        (PROTOBUF, b"x" * 2000, "", 413, "larger than 1000 bytes"),
        (JSON, gzip.compress(b" " * 2000, mtime=0), "gzip", 413, "larger than 1000 bytes"),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else None,
)
def test_a_refusal_is_a_status_that_names_the_cause(
    admin, settings, content_type, body, encoding, status, cause
):
    settings.MAX_REQUEST_BYTES = 1000
    response = post(admin, body, content_type, **{"Content-Encoding": encoding})
    assert cause in decode_reply(response, content_type, status).message
    assert admin.get("status")["pending"] == 0


def test_another_content_type_is_refused(admin):
    assert PROTOBUF in decode_reply(post(admin, b"{}", "text/plain"), PROTOBUF, 415).message


@both_encodings
def test_a_full_queue_asks_the_exporter_to_retry(admin, settings, content_type):
    body = encode(request(tool()), content_type)
    post(admin, body, content_type)
    settings.QUEUE_MAX_BYTES = 1
    response = post(admin, body, content_type)
    assert decode_reply(response, content_type, 429).message and int(response["Retry-After"]) > 0


@both_encodings
def test_sending_takes_a_token_that_may_send(member, content_type):
    body, viewer = encode(request(tool()), content_type), member("viewer")
    assert decode_reply(post(viewer, body, content_type), content_type, 403).code == 7
    assert (
        decode_reply(post(viewer, body, content_type, Authorization="Bearer no"), content_type, 401).code
        == 16
    )
    assert viewer.get("status")["pending"] == 0


def test_the_langfuse_route_takes_the_token_as_the_basic_password(member, admin):
    runtime, body = member("runtime"), gzip.compress(encode(request(tool()), PROTOBUF))
    for credentials, status in ((f"{runtime.token}:wrong", 401), (f"pk-lf-any:{runtime.token}", 200)):
        headers = {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}
        decode_reply(
            post(runtime, body, PROTOBUF, LANGFUSE_PATH, **headers, **{"Content-Encoding": "gzip"}),
            PROTOBUF,
            status,
        )
    admin.wait_until_stored()
    assert list(admin.calls(TRACE)) == [span_id(1)]


def test_a_protobuf_string_that_is_not_utf8_costs_only_its_bad_bytes(admin):
    spans = [tool("NAME", {"gen_ai.tool.call.result": "北京"}), tool("whole", id=2, at=1)]
    body = encode(request(*spans), PROTOBUF).replace(b"NAME", b"NA\xffE")
    body = body.replace("京".encode(), b"." + "京".encode()[:2])

    assert admin.export(body, PROTOBUF).content == b""
    assert [(call["skill"], call["result"]) for call in admin.trace(TRACE)["calls"]] == [
        ("NA\ufffdE", "北.\ufffd"),
        ("whole", None),
    ]
