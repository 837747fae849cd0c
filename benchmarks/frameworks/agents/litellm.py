"""LiteLLM, translating OpenAI's chat format to Anthropic's API. The sub-agent is a tool."""

import time

# isort: off
import telemetry  # LiteLLM reads its settings when it is imported
import litellm
import tool_loop
from tool_loop import Json
# isort: on

litellm.callbacks = ["otel"]


def complete(messages: list[Json], tools: list[Json]) -> Json:
    chunks = litellm.completion(
        model="anthropic/claude-haiku-4-5",
        messages=list(messages),  # a copy, because LiteLLM reads the list later, when it makes the span
        tools=tools,
        metadata=telemetry.metadata(),
        stream=True,
        stream_options={"include_usage": True},
    )
    return litellm.stream_chunk_builder(list(chunks)).choices[0].message.model_dump(exclude_none=True)


tool_loop.converse(complete)
time.sleep(2)  # LiteLLM makes its spans in background threads, and has no call that waits for them
