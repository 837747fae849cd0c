"""OpenAI's own client on the chat API. The sub-agent is a tool."""

import tool_loop
from openai import OpenAI
from tool_loop import Json

client = OpenAI()


def complete(messages: list[Json], tools: list[Json]) -> Json:
    chunks = client.chat.completions.create(
        model="gpt-4o-mini",
        messages=messages,
        tools=tools,
        stream=True,
        stream_options={"include_usage": True},
    )
    text, calls = "", {}
    for delta in (choice.delta for chunk in chunks for choice in chunk.choices):
        text += delta.content or ""
        for piece in delta.tool_calls or []:
            if piece.id:
                function = {"name": piece.function.name, "arguments": ""}
                calls[piece.index] = {"id": piece.id, "type": "function", "function": function}
            calls[piece.index]["function"]["arguments"] += piece.function.arguments
    return {"role": "assistant", **({"tool_calls": list(calls.values())} if calls else {"content": text})}


tool_loop.converse(complete)
