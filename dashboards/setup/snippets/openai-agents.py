"""Save as telemetry.py, and import it before the first run."""

from contextlib import AbstractContextManager

from openinference.instrumentation import using_attributes
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
# This replaces the default processor, which uploads traces to OpenAI.
OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)


def conversation(user_id: str, session_id: str) -> AbstractContextManager[object]:
    """Run the agent inside `with conversation(...)`."""
    return using_attributes(user_id=user_id, session_id=session_id)
