"""One conversation, as each provider and framework writes it: the model asks for the weather and is told."""

import json

import pytest

from ingest.receive.formats.messages import ToolCall, read_prompt, read_reply

REQUEST, ANSWER, PARAMS = "北京会下雨吗", "会下雨", {"city": "北京"}
ARGUMENTS = json.dumps(PARAMS)
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
USER = {"role": "user", "content": REQUEST}


def langchain(type_name, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", type_name], "kwargs": fields}


# The user's message, the model's call, and the failed result.
CONVERSATIONS = {
    "openai": [
        USER,
        {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "down"},
    ],
    "responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": REQUEST}]},
        {"type": "function_call", "id": "fc_9", "call_id": "c1", "name": "weather", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c1", "output": "down"},
    ],
    "anthropic": [
        USER,
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": PARAMS}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "down", "is_error": True}],
        },
    ],
    "bedrock": [
        {"role": "user", "content": [{"text": REQUEST}]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c1", "name": "weather", "input": PARAMS}}],
        },
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "c1", "content": "down", "status": "error"}}],
        },
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": REQUEST}]},
        {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "weather", "args": PARAMS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": "down"}}]},
    ],
    "langchain": [
        langchain("HumanMessage", content=REQUEST),
        langchain("AIMessageChunk", content="", tool_calls=[{"id": "c1", "name": "weather", "args": PARAMS}]),
        langchain("ToolMessage", content="down", tool_call_id="c1", status="error"),
    ],
    "ai sdk": [
        USER,
        {
            "role": "assistant",
            "content": [{"type": "tool-call", "toolCallId": "c1", "toolName": "weather", "input": PARAMS}],
        },
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c1", "output": "down"}]},
    ],
    "genai": [
        {"role": "user", "parts": [{"type": "text", "content": REQUEST}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "weather", "arguments": PARAMS}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "down"}]},
    ],
}
SAY_THAT_IT_FAILED = {"anthropic", "bedrock", "langchain"}
CALL = ToolCall("c1", "weather", PARAMS)


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_conversation_reads_the_same_in_every_format(name):
    conversation = CONVERSATIONS[name]
    prompt = read_prompt({"messages": [{"role": "user", "content": "an earlier request"}, *conversation]})
    ((call, result),) = prompt.answered
    assert (prompt.request, call, result.result) == (REQUEST, CALL, "down")
    assert result.failed == (name in SAY_THAT_IT_FAILED)
    assert read_reply([conversation[1]]).calls == [CALL]


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_results_that_the_model_has_answered_are_history(name):
    later = [{"role": "assistant", "content": ANSWER}, {"role": "user", "content": "谢谢"}]
    prompt = read_prompt([*CONVERSATIONS[name], *later])
    assert (prompt.request, prompt.answered) == ("谢谢", [])


def test_only_the_last_step_of_a_message_that_holds_a_whole_turn_is_new():
    def step(call_id):
        return [
            {"type": "tool_call", "id": call_id, "name": "a"},
            {"type": "tool_call_response", "id": call_id},
        ]

    prompt = read_prompt([USER, {"role": "assistant", "parts": step("c1") + step("c2")}])
    assert [result.id for _, result in prompt.answered] == ["c2"]


def openai_chunk(**delta):
    return {"id": "r1", "choices": [{"index": 0, "delta": delta}]}


def gemini_chunk(*parts):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}}]}


RESPONSE = {
    "output": [{"type": "reasoning"}, {"role": "assistant", "content": ANSWER}, CONVERSATIONS["responses"][1]]
}
REPLIES = {
    "openai": {
        "choices": [{"message": {"role": "assistant", "content": ANSWER, "tool_calls": [OPENAI_CALL]}}]
    },
    "openai, streamed": [
        openai_chunk(role="assistant", content="会"),
        openai_chunk(content="下雨"),
        openai_chunk(
            tool_calls=[{"index": 0, "id": "c1", "function": {"name": "weather", "arguments": ARGUMENTS[:4]}}]
        ),
        openai_chunk(tool_calls=[{"index": 0, "function": {"arguments": ARGUMENTS[4:]}}]),
        {"id": "r1", "choices": [], "usage": {"prompt_tokens": 9}},
    ],
    "responses": RESPONSE,
    "responses, streamed": [
        {"type": "response.created", "response": {}},
        {"type": "response.completed", "response": RESPONSE},
    ],
    "anthropic, streamed": [
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": ANSWER}},
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "tool_use", "id": "c1", "name": "weather"},
        },
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": ARGUMENTS[:4]}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": ARGUMENTS[4:]}},
    ],
    "gemini, streamed": [
        gemini_chunk({"text": "Let me think", "thought": True}, {"text": "会"}),
        gemini_chunk({"text": "下雨"}, *CONVERSATIONS["gemini"][1]["parts"]),
    ],
    "bedrock": {
        "output": {
            "message": {
                "role": "assistant",
                "content": [{"text": ANSWER}, *CONVERSATIONS["bedrock"][1]["content"]],
            }
        }
    },
}


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_a_reply_reads_the_same_whole_or_streamed(reply):
    read = read_reply(reply)
    assert (read.text, read.calls) == (ANSWER, [CALL])


@pytest.mark.parametrize(
    "later",
    [
        f"\nCurrent Task: {REQUEST}\n\nThis is the expected criteria for your final answer: a forecast",
        "For context:\n[planner] said: ask about the weather",
        f"<system-reminder>Be brief.</system-reminder>\n{REQUEST}",
    ],
    ids=["crewai", "adk", "claude code"],
)
def test_what_a_framework_adds_is_not_the_users_request(later):
    assert read_prompt([USER, {"role": "user", "content": later}]).request == REQUEST
