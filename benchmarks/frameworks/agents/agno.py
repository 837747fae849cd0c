"""Agno on OpenAI's chat API. The sub-agent is a member of a team, whose leader delegates with a tool."""

import shop
import telemetry  # noqa: F401
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.team import Team

logistics = Agent(
    id="logistics_agent",
    name="logistics_agent",
    model=OpenAIChat(id="gpt-4o-mini"),
    instructions=shop.LOGISTICS_PROMPT,
    tools=[shop.track_parcel],
)
support = Team(
    name="support_agent",
    model=OpenAIChat(id="gpt-4o-mini"),
    instructions=shop.SUPPORT_PROMPT,
    tools=[shop.weather_query, shop.pay_order],
    members=[logistics],
    db=InMemoryDb(),
    add_history_to_context=True,
)
for request in shop.REQUESTS:
    list(support.run(request, stream=True, user_id=shop.USER_ID, session_id=shop.SESSION_ID))
