"""Save as telemetry.py, and import it before CrewAI."""

import os
from contextlib import AbstractContextManager

from openinference.instrumentation import using_attributes
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# These stop CrewAI's own reports. OTEL_SDK_DISABLED would stop yours too.
os.environ["CREWAI_DISABLE_TELEMETRY"] = "true"
os.environ["CREWAI_TRACING_ENABLED"] = "false"
os.environ["CREWAI_DISABLE_VERSION_CHECK"] = "true"

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
CrewAIInstrumentor().instrument()
OpenAIInstrumentor().instrument()  # records the model calls; use your provider's instrumentor


def conversation(user_id: str, session_id: str) -> AbstractContextManager[object]:
    """Run the agent inside `with conversation(...)`."""
    return using_attributes(user_id=user_id, session_id=session_id)
