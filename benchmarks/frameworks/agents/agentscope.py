"""AgentScope on OpenAI's chat API. The sub-agent is a tool."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

import shop
import telemetry
from agentscope.agent import Agent
from agentscope.credential import OpenAICredential
from agentscope.message import UserMsg
from agentscope.middleware import TracingMiddleware
from agentscope.model import OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.state import AgentState
from agentscope.tool import FunctionTool, Toolkit

ALLOWED = PermissionDecision(behavior=PermissionBehavior.ALLOW, message="needs no confirmation")


def agent(name: str, prompt: str, functions: list[Callable[..., Any]]) -> Agent:
    return Agent(
        name=name,
        system_prompt=prompt,
        model=OpenAIChatModel(OpenAICredential(api_key=os.environ["OPENAI_API_KEY"]), "gpt-4o-mini"),
        toolkit=Toolkit(tools=[FunctionTool(function, permission=ALLOWED) for function in functions]),
        middlewares=[TracingMiddleware()],
        state=AgentState(session_id=shop.SESSION_ID),
    )


async def logistics_agent(request: str) -> str:
    """回答物流问题"""
    logistics = agent("logistics_agent", shop.LOGISTICS_PROMPT, [shop.track_parcel])
    return (await logistics.reply(UserMsg("support_agent", request))).get_text_content()


async def main() -> None:
    support = agent(
        "support_agent", shop.SUPPORT_PROMPT, [shop.weather_query, shop.pay_order, logistics_agent]
    )
    for request in shop.REQUESTS:
        with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
            async for _ in support.reply_stream(UserMsg("user", request)):
                pass


asyncio.run(main())
