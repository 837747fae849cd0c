"""OTLP cases that need a real server: OpenTelemetry's own exporter, chunked bodies and the time zone."""

import gzip
import os
import subprocess
import sys
from datetime import datetime

import pytest

from tests.support.members import T0
from tests.support.otel import JSON, PROTOBUF, encode, request, tool

# Nothing here names SkillOps, an address or a token.
AGENT_SCRIPT = """
import json
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("shop")

def step(operation, **attributes):
    named = {"gen_ai." + key.replace("__", "."): value for key, value in attributes.items()}
    return tracer.start_as_current_span(operation, attributes={"gen_ai.operation.name": operation, **named})

def chat(**part):
    with step(
        "chat", request__model="gpt-4o-mini", usage__input_tokens=1000, usage__output_tokens=0,
        input__messages=json.dumps([{"role": "user", "parts": [{"type": "text", "content": "订单到哪了"}]}]),
        output__messages=json.dumps([{"role": "assistant", "parts": [part]}]),
    ):
        pass

with step("invoke_agent", conversation__id="c7") as root:
    for call_id in ("c1", "c2"):
        chat(type="tool_call", id=call_id, name="order")
        try:
            with step("execute_tool", tool__name="order", tool__call__id=call_id) as call:
                call.set_attribute("gen_ai.tool.call.arguments", '{"id": 1}')
                if call_id == "c1":
                    raise TimeoutError("no answer")
                call.set_attribute("gen_ai.tool.call.result", "shipped")
        except TimeoutError:
            pass
    chat(type="text", content="已发货")
provider.shutdown()
print(f"{root.get_span_context().trace_id:032x}")
"""


@pytest.fixture(scope="module")
def api(server):
    return server.api(project="opentelemetry")


def test_the_real_exporter_configured_only_by_environment_variables(server, api):
    token = server.api(project="opentelemetry", role="runtime", user="agent").token
    environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{token}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=staging,skillops.version=1.2.0",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",  # so that children arrive before their root
    }
    base_environment = {key: value for key, value in os.environ.items() if not key.upper().endswith("_PROXY")}
    agent = subprocess.run(
        [sys.executable, "-c", AGENT_SCRIPT],
        env=base_environment | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (agent.returncode, agent.stderr) == (0, "")
    api.wait_until_stored()
    trace = api.read(f"traces/{agent.stdout.strip()}")
    failure, retry = trace["calls"]
    assert (trace["span_count"], trace["session_id"], trace["usage"]["input_tokens"]) == (6, "c7", 3000)
    assert (failure["error_class"], failure["error_message"], failure["outcome"]) == (
        "system",
        "no answer",
        "retry",
    )
    assert (retry["context"], retry["skill"], retry["params"], retry["result"]) == (
        "订单到哪了",
        "order",
        {"id": 1},
        "shipped",
    )
    assert retry["next_decision"] == {"action": "respond", "text": "已发货"}
    assert (retry["version"], retry["environment"]) == ("1.2.0", "staging")
    assert retry["routing_cost_usd"] == pytest.approx(0.00015)


def test_chunked_and_gzip_requests_are_read_whole(api):
    trace_id, sent_count = "c" * 32, 0
    for content_type in (JSON, PROTOBUF):
        for encoding, compress in (("identity", bytes), ("gzip", gzip.compress)):
            spans = [
                tool("a", {"note": "x" * 2000}, id=sent_count + n, traceId=trace_id) for n in range(1, 51)
            ]
            body, sent_count = compress(encode(request(*spans), content_type)), sent_count + 50
            chunks = (body[start : start + 333] for start in range(0, len(body), 333))
            headers = {"Content-Type": content_type, "Content-Encoding": encoding}
            response = api.post("/v1/traces", content=chunks, headers=headers)
            assert response.status_code == 200 and "content-length" not in response.request.headers
    api.wait_until_stored()
    assert api.read(f"traces/{trace_id}")["span_count"] == sent_count


def test_a_server_whose_time_zone_is_utc_plus_9(server, api):
    assert server.env["TZ"] == "Asia/Tokyo"
    api.export(encode(request(tool(traceId="d" * 32)), PROTOBUF)).raise_for_status()
    api.wait_until_stored()
    assert datetime.fromisoformat(api.read(f"traces/{'d' * 32}")["calls"][0]["start_time"]) == T0


def test_another_route_refuses_a_chunked_body_that_it_would_read_as_empty(server):
    api = server.api("chunks")
    response = api.patch("/api/v1/project", content=iter([b'{"name": "new"}']))
    assert (response.status_code, "Content-Length" in response.text) == (411, True)
