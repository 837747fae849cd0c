"""Google ADK on OpenAI's chat API, through LiteLLM. The sub-agent takes over by a hand-off."""

import asyncio
from typing import Any

import shop
import telemetry
from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part


def tell_the_model(error: Exception, **_: Any) -> dict[str, str]:
    """Without this callback, a tool's exception ends the run."""
    return {"error": str(error)}


model = LiteLlm(model="openai/gpt-4o-mini")
logistics = Agent(
    name="logistics_agent",
    description=shop.LOGISTICS_DESCRIPTION,
    instruction=shop.LOGISTICS_PROMPT,
    model=model,
    tools=[shop.track_parcel],
    disallow_transfer_to_parent=True,  # so the next request goes to the support agent again
)
support = Agent(
    name="support_agent",
    instruction=shop.SUPPORT_PROMPT,
    model=model,
    tools=[shop.weather_query, shop.pay_order],
    sub_agents=[logistics],
    on_tool_error_callback=tell_the_model,
)


async def main() -> None:
    runner = InMemoryRunner(support, app_name="shop")
    ids = {"user_id": shop.USER_ID, "session_id": shop.SESSION_ID}
    await runner.session_service.create_session(app_name="shop", **ids)
    streaming = RunConfig(streaming_mode=StreamingMode.SSE)
    for request in shop.REQUESTS:
        message = Content(role="user", parts=[Part(text=request)])
        with telemetry.conversation(**ids):
            async for _ in runner.run_async(new_message=message, run_config=streaming, **ids):
                pass


asyncio.run(main())
