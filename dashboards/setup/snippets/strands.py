"""Save as telemetry.py, and import it before creating an agent."""

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


def attributes(user_id: str, session_id: str) -> dict[str, str]:
    """Pass these to `Agent` as `trace_attributes`."""
    return {"user.id": user_id, "session.id": session_id}
