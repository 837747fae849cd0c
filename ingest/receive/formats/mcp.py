"""The MCP conventions. One call has a client span and a server span, which assembly merges."""

from ingest.receive.formats import genai, messages
from ingest.receive.formats.builder import SpanBuilder, dig
from ingest.receive.otel import SERVER


def read(builder: SpanBuilder) -> None:
    if builder.attributes["mcp.method.name"] != "tools/call":
        return
    span = builder.span
    builder.set_kind("skill", "mcp")
    span.role = "mcp_server" if builder.otel.kind == SERVER else "mcp_client"
    builder.take_label("name", "gen_ai.tool.name")
    span.name = span.name or builder.otel.name.strip().rpartition(" ")[2][:256]
    genai.read_tool(builder)
    if dig(builder.result, "isError") is True:
        builder.fail(messages.text_of(builder.result))
    code = str(
        builder.attributes.get("rpc.response.status_code") or builder.attributes.get("rpc.status_code") or ""
    )
    if code.lstrip("-").isdecimal() and code != "0":
        span.error_code = code[:256]
        builder.fail()
