"""Strands Agents on Anthropic's API, which it always streams. The sub-agent is a tool."""

import shop
import telemetry
from strands import Agent, tool
from strands.models.anthropic import AnthropicModel

model = AnthropicModel(model_id="claude-haiku-4-5", max_tokens=1024)
attributes = telemetry.attributes(shop.USER_ID, shop.SESSION_ID)
logistics = Agent(
    name="logistics_agent",
    description=shop.LOGISTICS_DESCRIPTION,
    model=model,
    system_prompt=shop.LOGISTICS_PROMPT,
    tools=[tool(shop.track_parcel)],
    trace_attributes=attributes,
)
support = Agent(
    name="support_agent",
    model=model,
    system_prompt=shop.SUPPORT_PROMPT,
    tools=[tool(shop.weather_query), tool(shop.pay_order), logistics.as_tool()],
    trace_attributes=attributes,
)
for request in shop.REQUESTS:
    support(request)
