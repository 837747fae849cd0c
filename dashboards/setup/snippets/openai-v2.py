"""Save as telemetry.py, and import it before the first request."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry._logs import set_logger_provider
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"  # messages go out as log records

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
logs = LoggerProvider(resource=resource)
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
set_logger_provider(logs)
OpenAIInstrumentor().instrument()
tracer = provider.get_tracer(__name__)


def conversation(user_id: str, session_id: str) -> AbstractContextManager[object]:
    """Answer each request inside `with conversation(...)`."""
    attributes = {"user.id": user_id, "session.id": session_id}
    return tracer.start_as_current_span("request", attributes=attributes)


def run_tool(name: str, call_id: str, arguments: str, run: Callable[[], str]) -> str:
    """Your own code runs the tools, so it has to record them. An exception marks the call as failed."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": arguments,
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
        result = run()
        span.set_attribute("gen_ai.tool.call.result", result)
        return result
