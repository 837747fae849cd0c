"""Semantic Kernel on OpenAI's chat API. The sub-agent is a plugin, which makes it a tool."""

import asyncio

import shop
import telemetry
from semantic_kernel.agents import ChatCompletionAgent, ChatHistoryAgentThread
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelPlugin, kernel_function

service = OpenAIChatCompletion(ai_model_id="gpt-4o-mini")
logistics = ChatCompletionAgent(
    service=service,
    name="logistics_agent",
    description=shop.LOGISTICS_DESCRIPTION,
    instructions=shop.LOGISTICS_PROMPT,
    plugins=[KernelPlugin(name="parcels", functions=[kernel_function(shop.track_parcel)])],
)
functions = [kernel_function(shop.weather_query), kernel_function(shop.pay_order)]
support = ChatCompletionAgent(
    service=service,
    name="support_agent",
    instructions=shop.SUPPORT_PROMPT,
    plugins=[KernelPlugin(name="shop", functions=functions), logistics],
)


async def main() -> None:
    thread = ChatHistoryAgentThread(thread_id=shop.SESSION_ID)
    for request in shop.REQUESTS:
        with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
            async for _ in support.invoke_stream(messages=request, thread=thread):
                pass


asyncio.run(main())
