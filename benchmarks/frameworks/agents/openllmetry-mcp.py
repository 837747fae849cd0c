"""Anthropic's own client and an MCP server, both traced by OpenLLMetry. The sub-agent is a tool."""

import asyncio
import os
import sys
from typing import Any

import shop
import telemetry
from anthropic import AsyncAnthropic
from anthropic.types import ToolUseBlock
from mcp import ClientSession, StdioServerParameters, stdio_client
from traceloop.sdk.decorators import agent, tool

Json = dict[str, Any]
LOGISTICS = {
    "name": "logistics_agent",
    "description": shop.LOGISTICS_DESCRIPTION,
    "input_schema": {
        "type": "object",
        "properties": {"request": {"type": "string"}},
        "required": ["request"],
    },
}
client = AsyncAnthropic()


async def converse(server: ClientSession) -> None:
    offered = {
        tool.name: {"name": tool.name, "description": tool.description, "input_schema": tool.inputSchema}
        for tool in (await server.list_tools()).tools
    }
    history: list[Json] = []

    @agent(name="support_agent")
    async def support_agent(request: str) -> str:
        history.append({"role": "user", "content": request})
        tools = [offered["weather_query"], offered["pay_order"], LOGISTICS]
        return await answer(shop.SUPPORT_PROMPT, history, tools)

    @tool(name="logistics_agent")
    async def logistics_agent(request: str) -> str:
        messages = [{"role": "user", "content": request}]
        return await answer(shop.LOGISTICS_PROMPT, messages, [offered["track_parcel"]])

    async def answer(system: str, messages: list[Json], tools: list[Json]) -> str:
        while True:
            async with client.messages.stream(
                model="claude-haiku-4-5", max_tokens=1024, system=system, messages=messages, tools=tools
            ) as stream:
                async for _ in stream:
                    pass
                blocks = (await stream.get_final_message()).content
            messages.append({"role": "assistant", "content": [block.to_dict() for block in blocks]})
            if not (calls := [block for block in blocks if block.type == "tool_use"]):
                return blocks[0].text
            messages.append({"role": "user", "content": await asyncio.gather(*map(execute, calls))})

    async def execute(call: ToolUseBlock) -> Json:
        block = {"type": "tool_result", "tool_use_id": call.id}
        if call.name == "logistics_agent":
            return block | {"content": await logistics_agent(**call.input)}
        result = await server.call_tool(call.name, call.input)
        return block | {"content": result.content[0].text, "is_error": result.isError}

    for request in shop.REQUESTS:
        telemetry.identify(shop.USER_ID, shop.SESSION_ID)
        await support_agent(request)


async def main() -> None:
    variables = {**os.environ, "OTEL_SERVICE_NAME": "shop-server"}
    program = StdioServerParameters(command=sys.executable, args=["mcp_server.py"], env=variables)
    async with stdio_client(program) as streams, ClientSession(*streams) as server:
        await server.initialize()
        await converse(server)


asyncio.run(main())
