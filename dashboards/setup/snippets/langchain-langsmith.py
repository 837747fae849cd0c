"""Save as telemetry.py, and import it before LangChain."""

import atexit
import os

from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.langchain import wait_for_all_tracers
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

os.environ["LANGSMITH_TRACING"] = "true"
os.environ["LANGSMITH_TRACING_MODE"] = "otel"  # sends nothing to LangSmith itself

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
atexit.register(wait_for_all_tracers)  # LangSmith makes its spans in a background thread


def config(user_id: str, session_id: str) -> RunnableConfig:
    """Pass this to `invoke` or `stream`."""
    return {"metadata": {"user_id": user_id}, "configurable": {"thread_id": session_id}}
