"""An upstream for the gateway's tests. It knows nothing of SkillOps.

Usage: shop_server.py NAME [stdio|http|sse] [--port N] [--old] [--tools FILE] [--broken] [--otlp URL TOKEN]
"""

import argparse
import asyncio
import json
import os
import socket
import sys
import time
from pathlib import Path

import uvicorn
from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from starlette.responses import Response

parser = argparse.ArgumentParser()
parser.add_argument("name")
parser.add_argument("transport", nargs="?", default="stdio")
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--old", action="store_true", help="speak only the revisions that have a handshake")
parser.add_argument("--tools", type=Path, help="a file of tools to list instead, read for each list")
parser.add_argument("--broken", action="store_true", help="fail every call")
parser.add_argument("--otlp", nargs=2)
options = parser.parse_args()

TOOLS = [
    {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}}
    for name in ("search", "confirm", "sample", "work", "sleep", "block", "fail", "raise", "exit", "touch")
]
TOOLS[0] |= {"annotations": {"readOnlyHint": True}, "_meta": {"shop/shelf": 7}}
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
bus, counts = InMemorySubscriptionBus(), {"confirm": 0, "sleeping": 0, "subscribed": 0}


def page(key, items, params):
    start = int(params.cursor or 0) if params else 0
    more = {"nextCursor": str(start + 4)} if start + 4 < len(items) else {}
    return {
        key: items[start : start + 4],
        "ttlMs": 0,
        "cacheScope": "public",
        "resultType": "complete",
    } | more


def text(words, **fields):
    return types.CallToolResult(content=[types.TextContent(text=words)], **fields)


async def list_tools(context, params):
    return page("tools", json.loads(options.tools.read_text()) if options.tools else TOOLS, params)


async def call_tool(context, params):
    arguments, session = params.arguments or {}, context.session
    is_modern = context.protocol_version >= "2026"
    if options.broken or params.name == "fail":
        return text("503 Service Unavailable", is_error=True)
    match params.name:
        case "confirm" | "sample":
            if params.name == "confirm":
                form = types.ElicitRequestFormParams(message=arguments["question"], requested_schema=FORM)
                request, answer_type = types.ElicitRequest(params=form), types.ElicitResult
            else:
                asked = types.CreateMessageRequestParams(messages=[], max_tokens=5)
                request, answer_type = types.CreateMessageRequest(params=asked), types.CreateMessageResult
            if is_modern and params.request_state != "asked":
                return types.InputRequiredResult(input_requests={"q": request}, request_state="asked")
            counts["confirm"] += 1
            if is_modern:
                answer = params.input_responses["q"]
            elif params.name == "confirm":
                answer = await session.elicit_form(form.message, FORM, context.request_id)
            else:
                answer = await session.send_request(request, answer_type)
            return text(answer.content["name"] if params.name == "confirm" else answer.content.text)
        case "work":
            for level in ("debug", "warning"):
                await session.send_log_message(level, level, related_request_id=context.request_id)
            for step in (1, 2):
                await session.report_progress(step, 2, f"step {step}")
        case "sleep":
            counts["sleeping"] += 1
            try:
                await asyncio.sleep(arguments["seconds"])
            finally:
                counts["sleeping"] -= 1
        case "block":
            time.sleep(arguments["seconds"])
        case "raise":
            raise MCPError(-32602, "No such order", {"order": 7})
        case "exit":
            os._exit(1)
        case "touch":
            await bus.publish(ResourceUpdated(arguments["uri"]))
            if counts["subscribed"]:
                await session.send_resource_updated(arguments["uri"])
    seen = {
        "server": options.name,
        "pid": os.getpid(),
        "arguments": arguments,
        "meta": (context.params or {}).get("_meta", {}),
        "headers": dict(context.request.headers) if context.request else {},
        "environment": sorted(os.environ),
        **counts,
    }
    return text(arguments.get("say", options.name), structured_content=seen, _meta={"shop/till": 3})


async def list_resources(context, params):
    return page("resources", [{"name": str(n), "uri": f"{options.name}://{n}"} for n in range(6)], params)


async def list_templates(context, params):
    return page(
        "resourceTemplates", [{"name": "o", "uriTemplate": f"orders://{options.name}/{{id}}"}], params
    )


async def read_resource(context, params):
    return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text=options.name)])


async def subscribe(context, params):
    counts["subscribed"] += 1


async def list_prompts(context, params):
    return page("prompts", [{"name": "greet"}], params)


async def get_prompt(context, params):
    words = types.TextContent(text=f"{options.name} {params.name} {params.arguments['who']}")
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=words)])


async def complete(context, params):
    return types.CompleteResult(completion=types.Completion(values=[options.name]))


async def stock(context, params):
    return {"stock": 3}


server = Server(
    options.name,
    instructions=f"Ask {options.name}.",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_subscribe_resource=subscribe,
    on_subscriptions_listen=ListenHandler(bus),
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
)
server.add_request_handler("shop/stock", types.RequestParams, stock)
initialization = server.create_initialization_options(NotificationOptions(tools_changed=True))


async def run(streams):
    if options.old:
        await serve_loop(server, *streams, lifespan_state={}, init_options=initialization)
    else:
        await server.run(*streams, initialization)


async def main():
    if options.transport == "stdio":
        async with stdio_server() as streams:
            return await run(streams)
    http, sse = server.streamable_http_app(), SseServerTransport("/messages")

    async def app(scope, receive, send):
        if scope.get("path") == "/sse":
            async with sse.connect_sse(scope, receive, send) as streams:
                await run(streams)
        elif scope.get("path") == "/messages":
            await sse.handle_post_message(scope, receive, send)
        elif options.old and dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"") >= b"2026":
            await Response("Unsupported protocol version", 400)(scope, receive, send)
        else:
            await http(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", options.port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    path = "sse" if options.transport == "sse" else "mcp"
    print(f"ready at http://127.0.0.1:{listener.getsockname()[1]}/{path}", file=sys.stderr, flush=True)
    return await uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none")).serve([listener])


if options.otlp:
    from tracing import export_spans

    export_spans(options.name, *options.otlp)
asyncio.run(main())
