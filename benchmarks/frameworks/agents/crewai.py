"""CrewAI on OpenAI's chat API. The sub-agent is a coworker, which CrewAI offers as a tool."""

import shop
import telemetry
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

model = LLM(model="openai/gpt-4o-mini", stream=True)
logistics = Agent(
    role="logistics_agent",
    goal=shop.LOGISTICS_DESCRIPTION,
    backstory=shop.LOGISTICS_PROMPT,
    llm=model,
    tools=[tool(shop.track_parcel)],
)
support = Agent(
    role="support_agent",
    goal="解决用户的问题",
    backstory=shop.SUPPORT_PROMPT,
    llm=model,
    tools=[tool(shop.weather_query), tool(shop.pay_order)],
    allow_delegation=True,
)
for request in shop.REQUESTS:
    task = Task(description=request, expected_output="给用户的简短回复", agent=support)
    with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
        Crew(name="support", agents=[support, logistics], tasks=[task]).kickoff()
