"""The OpenAI Agents SDK on the Responses API. The sub-agent takes over by a hand-off."""

import asyncio

import shop
import telemetry
from agents import Agent, ModelBehaviorError, Runner, SQLiteSession, function_tool

logistics = Agent(
    name="logistics_agent",
    model="gpt-4o-mini",
    instructions=shop.LOGISTICS_PROMPT,
    tools=[function_tool(shop.track_parcel)],
)
support = Agent(
    name="support_agent",
    model="gpt-4o-mini",
    instructions=shop.SUPPORT_PROMPT,
    tools=[function_tool(shop.weather_query), function_tool(shop.pay_order)],
    handoffs=[logistics],
)


async def main() -> None:
    session = SQLiteSession(shop.SESSION_ID)
    for request in shop.REQUESTS:
        with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
            try:
                async for _ in Runner.run_streamed(support, request, session=session).stream_events():
                    pass
            except ModelBehaviorError as error:  # by default, an invented tool ends the run
                print(error)


asyncio.run(main())
