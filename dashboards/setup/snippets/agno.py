"""Save as telemetry.py, and import it before Agno. Pass `user_id` and `session_id` to `run`."""

import os

from openinference.instrumentation.agno import AgnoInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

os.environ["AGNO_TELEMETRY"] = "false"  # stops Agno's own reports

resource = Resource.create({"service.name": "support-agent", "skillops.version": "1.2.0"})
provider = TracerProvider(resource=resource)
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
AgnoInstrumentor().instrument()
