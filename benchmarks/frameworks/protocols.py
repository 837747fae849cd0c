"""The scripted model's answers in the wire formats of OpenAI's chat and Responses APIs, and Anthropic's."""

import json
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.frameworks.model import Answer, ScriptedModel, arguments

Json = dict[str, Any]


def respond(model: ScriptedModel, path: str, body: Json) -> tuple[str, str]:
    """Answer one request to the model. Returns the content type and the text."""
    if path == "/v1/chat/completions":
        answer = model.answer(body, "chatcmpl-", "call_")
        if answer.streamed and not (body.get("stream_options") or {}).get("include_usage"):
            raise ValueError("OpenAI reports the usage of a stream only when asked with include_usage")
        whole = chat(answer)
        stream = (
            "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chat_stream(answer)) + "data: [DONE]\n\n"
        )
    elif path == "/v1/responses":
        answer = model.answer(body, "resp_", "call_")
        # A response repeats its request's settings, and instrumentations read the tools from there.
        defaults = {"instructions": None, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        whole = responses(answer) | {name: body.get(name, default) for name, default in defaults.items()}
        stream = _named_events(responses_stream(whole))
    elif path == "/v1/messages":
        answer = model.answer(body, "msg_", "toolu_")
        whole = messages(answer)
        stream = _named_events(messages_stream(answer))
    else:
        raise ValueError(f"the model has no route {path}")
    return ("text/event-stream", stream) if answer.streamed else ("application/json", json.dumps(whole))


def _named_events(events: Iterator[Json]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _halves(text: str) -> tuple[str, str]:
    """Streamed text comes in pieces, so that an instrumentation has to join them."""
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": answer.text}
    if answer.calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": call.skill, "arguments": arguments(call)}}
            for id_, call in answer.calls.items()
        ]
    usage = answer.usage
    return {
        "id": answer.id,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": answer.model,
        "choices": [
            {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.calls else "stop"}
        ],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_input_tokens},
            "completion_tokens_details": {"reasoning_tokens": 0},
        },
    }


def chat_stream(answer: Answer) -> Iterator[Json]:
    whole = chat(answer)
    [choice] = whole["choices"]
    chunk = whole | {"object": "chat.completion.chunk", "usage": None}
    deltas: list[Json] = [{"role": "assistant", "content": "" if answer.text else None}]
    if answer.text:
        deltas += [{"content": half} for half in _halves(answer.text)]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        function = call["function"]
        deltas.append({"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]})
        for half in _halves(function["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": whole["usage"]}


def responses(answer: Answer) -> Json:
    output: list[Json] = [
        {
            "type": "function_call",
            "id": id_.replace("call_", "fc_"),
            "call_id": id_,
            "name": call.skill,
            "arguments": arguments(call),
        }
        for id_, call in answer.calls.items()
    ]
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        id_ = answer.id.replace("resp_", "msg_")
        output.append({"type": "message", "id": id_, "role": "assistant", "content": content})
    usage = answer.usage
    return {
        "id": answer.id,
        "object": "response",
        "created_at": int(time.time()),
        "model": answer.model,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in output],
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_input_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def responses_stream(whole: Json) -> Iterator[Json]:
    started = whole | {"status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, Json]] = [("created", {"response": started})]
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            [part] = item["content"]
            place |= {"content_index": 0}
            empty: Json = {"content": []}
            inner = [
                ("content_part.added", {"part": part | {"text": ""}}),
                *(("output_text.delta", {"delta": half, "logprobs": []}) for half in _halves(part["text"])),
                ("output_text.done", {"text": part["text"], "logprobs": []}),
                ("content_part.done", {"part": part}),
            ]
        else:
            empty = {"arguments": ""}
            inner = [
                *(("function_call_arguments.delta", {"delta": half}) for half in _halves(item["arguments"])),
                ("function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}),
            ]
        opened = item | empty | {"status": "in_progress"}
        events.append(("output_item.added", {"output_index": index, "item": opened}))
        events += [(kind, place | fields) for kind, fields in inner]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def messages(answer: Answer) -> Json:
    calls = [
        {"type": "tool_use", "id": id_, "name": call.skill, "input": call.params}
        for id_, call in answer.calls.items()
    ]
    usage = answer.usage
    return {
        "id": answer.id,
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": calls or [{"type": "text", "text": answer.text}],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            # Anthropic counts the cache beside the input, not inside it.
            "input_tokens": usage.input_tokens - usage.cached_input_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_input_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.cache_write_tokens,
                "ephemeral_1h_input_tokens": 0,
            },
            "output_tokens": usage.output_tokens,
        },
    }


def messages_stream(answer: Answer) -> Iterator[Json]:
    whole = messages(answer)
    opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty: Json = {"text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in _halves(block["text"])]
        else:
            empty = {"input": {}}
            text = arguments(answer.calls[block["id"]])
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(text)]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    totals = {name: count for name, count in whole["usage"].items() if name != "cache_creation"}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": totals}
    yield {"type": "message_stop"}
