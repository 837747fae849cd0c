"""Save as telemetry.py, and import it before Semantic Kernel."""

import logging
import os
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.logging.handler import LoggingHandler
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"
os.environ["AZURE_TELEMETRY_DISABLED"] = "true"

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

# Semantic Kernel writes the model's messages to this logger.
logs = LoggerProvider(resource=resource)
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logger = logging.getLogger("semantic_kernel.utils.telemetry.model_diagnostics")
logger.addHandler(LoggingHandler(logger_provider=logs))
logger.setLevel(logging.INFO)


def conversation(user_id: str, session_id: str) -> AbstractContextManager[object]:
    """Answer each request inside `with conversation(...)`."""
    attributes = {"user.id": user_id, "session.id": session_id}
    return provider.get_tracer(__name__).start_as_current_span("request", attributes=attributes)
