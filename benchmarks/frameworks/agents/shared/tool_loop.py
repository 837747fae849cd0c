"""An agent loop in OpenAI's chat format, for the libraries that only call the model."""

import inspect
import json
from collections.abc import Callable
from typing import Any

import shop
import telemetry

Json = dict[str, Any]
Tool = Callable[..., Any]
Complete = Callable[[list[Json], list[Json]], Json]  # from messages and tool definitions to the next message


def converse(complete: Complete) -> None:
    def logistics_agent(request: str) -> str:
        """回答物流问题"""
        messages = [
            {"role": "system", "content": shop.LOGISTICS_PROMPT},
            {"role": "user", "content": request},
        ]
        return _answer(complete, messages, [shop.track_parcel])

    history = [{"role": "system", "content": shop.SUPPORT_PROMPT}]
    for request in shop.REQUESTS:
        history.append({"role": "user", "content": request})
        with telemetry.conversation(shop.USER_ID, shop.SESSION_ID):
            _answer(complete, history, [shop.weather_query, shop.pay_order, logistics_agent])


def _answer(complete: Complete, messages: list[Json], tools: list[Tool]) -> str:
    while True:
        message = complete(messages, [_definition(tool) for tool in tools])
        messages.append(message)
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": _execute(call, tools)})


def _execute(call: Json, tools: list[Tool]) -> str:
    name, arguments = call["function"]["name"], call["function"]["arguments"]

    def run() -> str:
        tool = next((tool for tool in tools if tool.__name__ == name), None)
        if tool is None:
            raise LookupError(f"there is no tool named {name}")
        return json.dumps(tool(**json.loads(arguments)), ensure_ascii=False)

    try:
        return telemetry.run_tool(name, call["id"], arguments, run)
    except (LookupError, RuntimeError, TypeError) as error:
        return f"Error: {error}"


def _definition(tool: Tool) -> Json:
    properties = {
        name: {"type": "integer" if parameter.annotation is int else "string"}
        for name, parameter in inspect.signature(tool).parameters.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": schema},
    }
