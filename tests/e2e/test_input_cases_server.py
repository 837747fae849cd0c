"""Awkward inputs that need a real server to test. The server's time zone is UTC+9."""

import gzip
import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tests.support.members import T0, event

START_NS = int(T0.timestamp()) * 10**9
PROTOBUF_HEADERS = {"Content-Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def api(server):
    with server.api("input-cases") as client:
        yield client


def protobuf_export(trace_id, span_count, start_ns=START_NS):
    request = ExportTraceServiceRequest()
    scope = request.resource_spans.add().scope_spans.add()
    for n in range(1, span_count + 1):
        scope.spans.add(
            trace_id=bytes.fromhex(trace_id),
            span_id=n.to_bytes(8),
            name="step",
            start_time_unix_nano=start_ns,
        )
    return request.SerializeToString()


@pytest.mark.parametrize(("chunked", "zipped"), [(True, False), (False, True), (True, True)])
def test_a_chunked_request_or_a_gzip_request(api, chunked, zipped):
    trace_id = f"{chunked:d}{zipped:d}" * 16
    events = json.dumps([event(n, trace_id=trace_id, context="长" * 100) for n in range(500)]).encode()

    for path, body, headers in [
        ("/api/v1/events", events, {}),
        ("/v1/traces", protobuf_export(trace_id, span_count=500), PROTOBUF_HEADERS),
    ]:
        data = gzip.compress(body) if zipped else body
        content = (data[at : at + 1000] for at in range(0, len(data), 1000)) if chunked else data
        response = api.post(
            path, content=content, headers=headers | ({"Content-Encoding": "gzip"} if zipped else {})
        )
        assert response.is_success, response.content
        assert ("Content-Length" not in response.request.headers) == chunked
    api.wait_until_stored()

    assert api.read(f"traces/{trace_id}")["span_count"] == 1000


def test_a_protobuf_export(api):
    response = api.export(
        protobuf_export("aa" * 16, span_count=1) + protobuf_export("bb" * 16, span_count=2, start_ns=1)
    )

    assert (response.status_code, response.headers["Content-Type"]) == (200, PROTOBUF_HEADERS["Content-Type"])
    partial = ExportTraceServiceResponse.FromString(response.content).partial_success
    assert partial.rejected_spans == 2
    assert "1970" in partial.error_message


def test_a_server_whose_time_zone_is_utc_plus_9(api, server):
    assert server.env["TZ"] == "Asia/Tokyo"
    spellings = ["2025-05-31 23:30:00", "2025-05-31T23:30:00Z", "2025-06-01T08:30:00+09:00", 1748734200]
    events = [event(n, skill="clock", trace_id="zone", start_time=time) for n, time in enumerate(spellings)]
    api.post("/api/v1/events", json=events)
    api.wait_until_stored()

    assert [call["start_time"] for call in api.read("traces/zone")["calls"]] == ["2025-05-31T23:30:00Z"] * 4
    for start, end in [("2025-05-31T23:00", "2025-06-01T00:00"), ("2025-05-31T23:30Z", "2025-05-31T23:31Z")]:
        assert [
            row["calls"] for row in api.read("metrics/skills", **{"from": start, "to": end})["results"]
        ] == [4]


def test_the_order_number_9007199254740993_in_the_browser(api, server, new_page):
    # 2**53 + 1, which JavaScript's numbers would round down.
    order = {"order": 9007199254740993}
    api.post("/api/v1/events", json=event(trace_id="order", params=order, result=order))
    api.wait_until_stored()
    server.run("user", "link", "order-reader", "--role", "viewer", "--project", "input-cases")
    page = server.sign_in(new_page(), "order-reader")

    page.goto(f"{server.url}/p/input-cases/traces/order")

    page_text = page.inner_text("main")
    assert page_text.count("9007199254740993") >= 2
    assert "9007199254740992" not in page_text
