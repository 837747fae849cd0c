"""The MCP conventions. One call is a client span and a server span, which settling folds together."""

from ingest.receive.formats import genai, messages
from ingest.receive.formats.builder import SpanBuilder, dig
from ingest.receive.otel import SERVER


def read(draft: SpanBuilder) -> None:
    if draft.attributes["mcp.method.name"] != "tools/call":
        return
    span = draft.span
    draft.declare("skill", "mcp")
    span.role = "mcp_server" if draft.otel.kind == SERVER else "mcp_client"
    draft.take_label("name", "gen_ai.tool.name")
    span.name = span.name or draft.otel.name.strip().rpartition(" ")[2][:256]
    genai.read_tool(draft)
    if dig(draft.result, "isError") is True:
        draft.fail(messages.text_of(draft.result))
    code = str(
        draft.attributes.get("rpc.response.status_code") or draft.attributes.get("rpc.status_code") or ""
    )
    if code.lstrip("-").isdecimal() and code != "0":
        span.error_code = code[:256]
        draft.fail()
