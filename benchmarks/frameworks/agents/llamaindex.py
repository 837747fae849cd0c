"""LlamaIndex on OpenAI's chat API. The sub-agent takes over by a hand-off."""

import asyncio

import shop
import telemetry
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.openai import OpenAI

model = OpenAI(model="gpt-4o-mini", additional_kwargs={"stream_options": {"include_usage": True}})
logistics = FunctionAgent(
    name="logistics_agent",
    description=shop.LOGISTICS_DESCRIPTION,
    system_prompt=shop.LOGISTICS_PROMPT,
    llm=model,
    tools=[shop.track_parcel],
)
support = FunctionAgent(
    name="support_agent",
    description="接待用户",
    system_prompt=shop.SUPPORT_PROMPT,
    llm=model,
    tools=[shop.weather_query, shop.pay_order],
    can_handoff_to=["logistics_agent"],
)


async def main() -> None:
    workflow = AgentWorkflow(agents=[support, logistics], root_agent="support_agent")
    memory = ChatMemoryBuffer.from_defaults(token_limit=20_000)
    for request in shop.REQUESTS:
        with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
            run = workflow.run(user_msg=request, memory=memory)
            async for _ in run.stream_events():
                pass
            await run


asyncio.run(main())
