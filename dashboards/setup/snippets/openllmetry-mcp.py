"""Save as telemetry.py, and import it first in both the agent and the MCP server.

Decorate the function that answers a request with `traceloop.sdk.decorators.agent`.
"""

import os

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from traceloop.sdk import Traceloop

os.environ["TRACELOOP_TRACE_CONTENT"] = "true"

Traceloop.init(
    app_name=os.environ.get("OTEL_SERVICE_NAME", "support-agent"),
    exporter=OTLPSpanExporter(),
    resource_attributes={"skillops.version": "1.2.0"},
    telemetry_enabled=False,
)


def identify(user_id: str, session_id: str) -> None:
    """Call this before answering a request."""
    Traceloop.set_association_properties({"user_id": user_id, "session_id": session_id})
