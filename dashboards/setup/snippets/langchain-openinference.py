"""Save as telemetry.py, and import it before LangChain. To count streamed tokens, set `stream_usage=True`."""

from contextlib import AbstractContextManager

from openinference.instrumentation import using_attributes
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
LangChainInstrumentor().instrument()


def conversation(user_id: str, session_id: str) -> AbstractContextManager[object]:
    """Run the agent inside `with conversation(...)`."""
    return using_attributes(user_id=user_id, session_id=session_id)
