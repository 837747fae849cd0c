"""Pydantic AI on Anthropic's API. The sub-agent is a tool."""

import asyncio
from typing import Any

import shop
import telemetry
from pydantic_ai import Agent, ModelRetry

MODEL = "anthropic:claude-haiku-4-5"
logistics = Agent(
    MODEL, name="logistics_agent", instructions=shop.LOGISTICS_PROMPT, tools=[shop.track_parcel]
)
support = Agent(MODEL, name="support_agent", instructions=shop.SUPPORT_PROMPT, tools=[shop.weather_query])


@support.tool_plain(description=shop.pay_order.__doc__)
def pay_order(order_no: str, amount: int) -> dict[str, Any]:
    try:
        return shop.pay_order(order_no, amount)
    except RuntimeError as error:  # any other exception would end the run
        raise ModelRetry(str(error)) from error


@support.tool_plain(description=shop.LOGISTICS_DESCRIPTION)
async def logistics_agent(request: str) -> str:
    return (await logistics.run(request, conversation_id=shop.SESSION_ID)).output


async def main() -> None:
    history = []
    for request in shop.REQUESTS:
        with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
            async with support.run_stream(
                request, message_history=history, conversation_id=shop.SESSION_ID
            ) as run:
                await run.get_output()
                history = run.all_messages()


asyncio.run(main())
