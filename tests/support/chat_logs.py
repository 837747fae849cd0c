"""Short builders of messages in OpenAI's chat format."""

TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "查天气", "parameters": {"type": "object"}},
    },
    {"type": "function", "function": {"name": "orders"}},
]


def user(text):
    return {"role": "user", "content": text}


def says(text):
    """An assistant's message of plain text."""
    return {"role": "assistant", "content": text}


def asks(ids, arguments="{}"):
    """An assistant's message that calls the tool `weather` once for each call id."""
    calls = [{"id": call_id, "function": {"name": "weather", "arguments": arguments}} for call_id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}
