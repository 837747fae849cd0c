"""Save as telemetry.py, and import it before LiteLLM. Then set `litellm.callbacks = ["otel"]`."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# These two stop LiteLLM from downloading its tables.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["USE_OTEL_LITELLM_REQUEST_SPAN"] = "true"  # a span for each model call, also under your own
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = provider.get_tracer(__name__)


def conversation(user_id: str, session_id: str) -> AbstractContextManager[object]:
    """Answer each request inside `with conversation(...)`."""
    attributes = {"user.id": user_id, "session.id": session_id}
    return tracer.start_as_current_span("request", attributes=attributes)


def metadata() -> dict[str, object]:
    """Pass this to `completion`. Without it, each streamed call starts a trace of its own."""
    return {"litellm_parent_otel_span": trace.get_current_span()}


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
