"""LangChain on OpenAI's chat API. The sub-agent is a tool."""

import shop
import telemetry
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

model = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)
logistics = create_agent(
    model, [shop.track_parcel], system_prompt=shop.LOGISTICS_PROMPT, name="logistics_agent"
)


@tool(description=shop.LOGISTICS_DESCRIPTION)
def logistics_agent(request: str) -> str:
    return logistics.invoke({"messages": [("user", request)]})["messages"][-1].text


support = create_agent(
    model,
    [shop.weather_query, shop.pay_order, logistics_agent],
    system_prompt=shop.SUPPORT_PROMPT,
    name="support_agent",
    middleware=[ToolRetryMiddleware(max_retries=0)],  # hands a tool's exception to the model
    checkpointer=InMemorySaver(),
)
config = {"configurable": {"thread_id": shop.SESSION_ID}}
for request in shop.REQUESTS:
    with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
        list(support.stream({"messages": [("user", request)]}, config, stream_mode="messages"))
