"""Save as telemetry.py, and import it before ADK."""

import os
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


def conversation(user_id: str, session_id: str) -> AbstractContextManager[object]:
    """Answer each request inside `with conversation(...)`: ADK puts no user id on its spans."""
    attributes = {"user.id": user_id, "session.id": session_id}
    return provider.get_tracer(__name__).start_as_current_span("request", attributes=attributes)
