"""OTLP/gRPC on the web port, with the real gRPC library and OpenTelemetry's exporter.

gRPC's status codes: 3 is INVALID_ARGUMENT, 8 RESOURCE_EXHAUSTED, 12 UNIMPLEMENTED and 14 UNAVAILABLE.
"""

import base64
import gzip
import io
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import h2.connection
import h2.events
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.support.otel import PROTOBUF, encode, request, tool
from tests.support.paths import CAPTURES
from tests.support.server import wait_until

TRACES = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def api(server):
    return server.api(project="grpc")


def connect(server):
    # Channels to one address share a connection unless told otherwise.
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.bind, options)


@pytest.fixture
def channel(server):
    with connect(server) as grpc_channel:
        yield grpc_channel


def export(channel, token, body, method=TRACES, **options):
    response = channel.unary_unary(method)(
        body, metadata=[("authorization", f"Bearer {token}")], timeout=60, **options
    )
    return ExportTraceServiceResponse.FromString(response)


def export_body(trace_id, span_ids, result_text="晴"):
    result = {"gen_ai.tool.call.result": result_text}
    return encode(request(*(tool("weather", result, id=id, traceId=trace_id) for id in span_ids)), PROTOBUF)


def test_the_real_exporter_configured_only_by_environment_variables(server, api, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"authorization=Bearer%20{api.token}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    attributes = {"skillops.skill": "天气", "skillops.result": "明天有雨" * 100}
    with provider.get_tracer("shop").start_as_current_span("work", attributes=attributes) as span:
        pass
    provider.shutdown()
    api.wait_until_stored()
    [call] = api.read(f"traces/{span.get_span_context().trace_id:032x}")["calls"]
    assert (call["skill"], call["result"]) == ("天气", "明天有雨" * 100)


def test_large_and_compressed_messages_at_once_on_one_connection(api, channel):
    trace = "a1" * 16

    def send(number):
        compression = list(grpc.Compression)[number % 3]
        body = export_body(trace, [2 * number + 1, 2 * number + 2], "雨" * (200_000 if number < 6 else 10))
        return export(channel, api.token, body, compression=compression)

    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(send, range(24))) == [ExportTraceServiceResponse()] * 24
    api.wait_until_stored()
    stored = api.read(f"traces/{trace}")
    assert stored["span_count"] == 48
    assert sum(len(call["result"]) for call in stored["calls"]) == 12 * 200_000 + 36 * 10


def test_a_bad_span_is_a_partial_success_and_shows_among_the_rejections(api, channel):
    body = encode(request(tool(id=1), tool(id=2, startTimeUnixNano="1")), PROTOBUF)
    partial = export(channel, api.token, body).partial_success
    assert partial.rejected_spans == 1
    assert "before the year 2000" in partial.error_message
    wait_until(lambda: "time_out_of_range" in str(api.read("status/details")["rejections"]))


def test_refusals_have_their_codes_and_leave_the_connection_usable(server, api, channel):
    viewer_token = api.post("/api/v1/tokens", json={"role": "viewer"}).json()["secret"]
    large_body, oversized_body = (
        export_body("a2" * 16, span_ids=[1], result_text="雨" * 300_000),
        bytes(64 * 2**20 + 1),
    )
    for token, body, options, code, message_part in [
        ("sko_wrong", large_body, {}, Code.UNAUTHENTICATED, "unknown"),
        (viewer_token, large_body, {}, Code.PERMISSION_DENIED, "role"),
        (api.token, b"\xff\xff", {}, Code.INVALID_ARGUMENT, "not an OTLP trace export"),
        (api.token, oversized_body, {}, Code.RESOURCE_EXHAUSTED, "larger than"),
        (
            api.token,
            oversized_body,
            {"compression": grpc.Compression.Gzip},
            Code.RESOURCE_EXHAUSTED,
            "larger than",
        ),
        (api.token, large_body, {"method": "/no.Such/Service"}, Code.UNIMPLEMENTED, ""),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            export(channel, token, body, **options)
        assert (caught.value.code(), message_part in caught.value.details()) == (code, True)
        assert "grpc-status-details-bin" not in dict(
            caught.value.trailing_metadata()
        )  # so the exporter gives up
    method = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
    assert "metrics discarded" in export(channel, api.token, b"\n\0", method).partial_success.error_message


def test_logs_are_read(api, channel):
    body = gzip.decompress((CAPTURES / "coding-agents" / "codex" / "03.logs.pb.gz").read_bytes())
    export(channel, api.token, body, "/opentelemetry.proto.collector.logs.v1.LogsService/Export")
    api.wait_until_stored()
    (call,) = api.read("calls", skill="close_ticket", **{"from": "2026-01-01"})["results"]
    assert call["status"] == "failed"


def test_idle_connections_hold_none_of_the_threads_that_serve_requests(server, api):
    with ExitStack() as stack:
        for _ in range(20):  # the server has eight threads
            export(stack.enter_context(connect(server)), api.token, b"")
        assert api.get("/readyz").status_code == 200


def test_a_ping_after_every_answer_is_no_flood(server):
    """Go's gRPC, as in the Collector, pings often. Stock gunicorn hangs up at 1,000 pings in ten seconds."""
    connection, response_count = h2.connection.H2Connection(), 0
    connection.initiate_connection()
    headers = [(":method", "GET"), (":scheme", "http"), (":authority", "localhost"), (":path", "/healthz")]
    with socket.create_connection(("127.0.0.1", server.bind.rpartition(":")[2]), 30) as client_socket:
        for number in range(4):
            for _ in range(400):
                connection.ping(bytes(8))
            connection.send_headers(2 * number + 1, headers, end_stream=True)
            client_socket.sendall(connection.data_to_send())
            while response_count == number:
                data = client_socket.recv(65536)
                assert data
                response_count += sum(
                    isinstance(e, h2.events.StreamEnded) for e in connection.receive_data(data)
                )
    assert response_count == 4


def call_view(member, body, **headers):
    """Call the gRPC view as gunicorn would, without a server, and return the trailers that it sends."""
    trailers = {}
    environ = {"gunicorn.http2.send_trailers": trailers.update}
    environ["wsgi.input"] = io.BytesIO(body)
    response = member.api.post(TRACES, b"-", "application/grpc", headers=headers, **environ)
    assert response.status_code == 200
    return trailers


def framed(message, compressed=False):
    return struct.pack(">?I", compressed, len(message)) + message


@pytest.mark.parametrize(
    ("body", "encoding", "code", "message_part"),
    [
        (b"", "identity", 3, "ended before"),
        (framed(b"\n\0")[:-1], "identity", 3, "one message"),
        (framed(b"\n\0") * 2, "identity", 3, "one message"),
        (framed(gzip.compress(b""), compressed=True), "identity", 3, "does not say how"),
        (framed(b"\n\0", compressed=True), "gzip", 3, "not valid gzip"),
        (framed(b"\n\0", compressed=True), "snappy", 12, "not supported"),
    ],
)
def test_a_malformed_call_says_what_is_wrong(admin, body, encoding, code, message_part):
    trailers = call_view(admin, body, grpc_encoding=encoding)
    assert (trailers["grpc-status"], message_part in trailers["grpc-message"]) == (code, True)


def test_a_full_or_broken_queue_and_a_rate_limit_tell_the_exporter_when_to_retry(admin, settings, tmp_path):
    def codes_and_retry_delay():
        trailers = call_view(admin, framed(export_body("a3" * 16, span_ids=[1])))
        status = Status.FromString(base64.b64decode(trailers["grpc-status-details-bin"] + "=="))
        retry = RetryInfo()
        assert status.details[0].Unpack(retry)
        assert RetryInfo.FromString(base64.b64decode(trailers["google.rpc.retryinfo-bin"] + "==")) == retry
        return trailers["grpc-status"], status.code, retry.retry_delay.seconds

    settings.QUEUE_MAX_BYTES = 1
    assert call_view(admin, framed(export_body("a3" * 16, span_ids=[2]))) == {"grpc-status": 0}
    assert codes_and_retry_delay() == (8, 8, 5)
    settings.DATA_DIR = tmp_path / "missing"
    assert codes_and_retry_delay() == (14, 14, 5)
    settings.TOKEN_RATE_LIMIT = 1
    codes_and_retry_delay()
    code, _, wait_s = codes_and_retry_delay()
    assert (code, wait_s > 5) == (8, True)


def test_over_http_1_the_route_says_where_to_go(admin):
    response = admin.api.post(TRACES, b"", "application/grpc")
    assert (response.status_code, b"/v1/traces" in response.content) == (415, True)
