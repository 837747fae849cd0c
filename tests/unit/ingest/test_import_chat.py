"""Converting a chat log's conversations to events.

`user`, `says` (the assistant) and `result` (a tool) build messages. `asks("ab")` is an assistant's message
that calls the tool "weather" once for each letter, with that letter as the call id.
"""

import re

import pytest

from ingest.importer import chat_logs
from ingest.importer.chat_events import DEFAULT_ERROR_PATTERN, ChatConverter
from skillops.core.errors import InvalidRequest
from tests.support.chat_logs import TOOLS, asks, result, says, user


def convert(*messages, **log):
    return ChatConverter(re.compile(DEFAULT_ERROR_PATTERN)).events(
        chat_logs.read({"messages": list(messages), **log})
    )


def calls(*messages, **log):
    return [event for event in convert(*messages, **log) if "skill" in event]


def span_ids(*messages, **log):
    return [(event["trace_id"], event["span_id"]) for event in convert(*messages, **log)]


def test_a_result_answers_the_latest_open_call_of_its_id():
    call_events = calls(
        user("hi"), asks("a"), asks("aab"), result("b", "3"), result("a", "1"), result("a", "2")
    )
    assert [call.get("result") for call in call_events] == [None, "1", "2", "3"]
    assert [call["status"] for call in call_events] == ["paused", None, None, None]


def test_the_older_function_format_and_content_parts():
    request = user(
        [{"type": "text", "text": "这是什么"}, {"type": "image_url", "image_url": {"url": "data:"}}]
    )
    tool_request = {"role": "assistant", "function_call": {"name": "look", "arguments": {"zoom": 2}}}
    answer = {"role": "function", "name": "look", "content": [{"type": "text", "text": "IOException: gone"}]}
    [call] = calls(request, tool_request, answer, functions=[{"name": "look"}])
    assert (call["context"], call["params"], call["candidates"]) == (
        "这是什么\n[image_url]",
        {"zoom": 2},
        ["look"],
    )
    assert (call["status"], call["error_message"]) == ("failed", "IOException: gone")


def test_a_result_without_a_call_stays_visible():
    assert convert(user("hi"), result("a", "late"))[-1]["attributes"] == {"content": "late"}


def test_tools_that_were_never_called_are_kept():
    turn = convert(user("hi"), says("hello"), tools=TOOLS)[0]
    assert turn["attributes"]["gen_ai.tool.definitions"] == [tool["function"] for tool in TOOLS]


def test_times_and_usage():
    timestamps = [f"2025-08-01T15:00:{second}" for second in ("00", "20", "22", "22.5", "25")]
    usage = [None, None, {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}, None, None]
    messages = [says("Hello"), user("hi"), asks("a"), result("a", "ok"), says("done")]
    events = convert(*messages, timestamps=timestamps, usage=usage)
    assert [event.get("duration_ms") for event in events] == [None, None, 2000, 500, 2500]
    assert events[0]["start_time"] == "2025-08-01T15:00:20.000000"
    assert events[2]["usage"] == usage[2] | {"model": ""}


def test_a_log_without_times_keeps_its_order_and_has_no_latency():
    events = convert(user("hi"), asks("ab"), result("a", "1"), result("b", "2"), says("done"))
    starts = [event["start_time"] for event in events]
    assert starts == sorted(set(starts))
    assert {event.get("duration_ms") for event in events} == {None}


def test_ids_follow_what_was_said_and_not_how_it_was_saved():
    original_ids = span_ids(user("hi"), asks("a", '{"b": 1, "a": "\\u4f60"}'), id=7)
    assert original_ids == span_ids(
        user([{"type": "text", "text": "hi"}]), asks("a", {"a": "你", "b": 1}), id="7"
    )
    assert span_ids(user("caf\u00e9")) == span_ids(user("cafe\u0301"))
    assert not set(original_ids) & set(span_ids(user("hi"), id=8))
    assert not set(span_ids(user("hi"), says("one"))) & set(span_ids(user("hi"), says("two")))


def test_ids_are_the_same_in_every_release():
    messages = [user("hi"), asks("a"), result("a", "ok")]
    assert span_ids(*messages, id="c1")[-1] == ("9c2dca53a03e3832d2b6cbae76777d19", "1-b270b2e947ba-1")


def test_anthropics_blocks_are_calls_and_results():
    def use(call_id):
        return {"type": "tool_use", "id": call_id, "name": "weather", "input": {"city": call_id}}

    thinking, image = {"type": "thinking", "thinking": "Hm"}, {"type": "image", "source": {"data": "AAAA"}}
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "no such city", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "rain"}, image]},
    ]
    reply = says([thinking, {"type": "text", "text": "Looking."}, use("a"), use("b")])
    tools = [{"name": "weather", "input_schema": {"type": "object"}}]
    events = convert(user("hi"), reply, user(results), says("Rain."), system="Be brief.", tools=tools)
    _turn, system, asking, first, second, _answer = events
    assert len({event["trace_id"] for event in events}) == 1
    assert system["attributes"] == {"content": "Be brief."}
    assert (asking["next_decision"]["text"], asking["attributes"]) == ("Looking.", {"reasoning": "Hm"})
    assert (first["params"], first["result"], first["status"]) == ({"city": "a"}, "rain\n[image]", None)
    assert first["attributes"] == {"tool.json_schema": {"type": "object"}}
    assert (second["status"], second["error_message"]) == ("failed", "no such city")


def test_a_system_prompt_beside_the_messages_changes_no_id():
    assert set(span_ids(user("hi"), says("x"))) < set(span_ids(user("hi"), says("x"), system="Be brief."))


def test_a_data_sets_ground_truth_labels_are_ignored():
    labels = {"error_message_indexes": [2], "success": False, "expected_actions": ["orders"]}
    messages = [user("hi"), asks("a"), result("a", "fine")]
    assert convert(*messages, created=1750000000, **labels) == convert(*messages, created=1750000000)


@pytest.mark.parametrize(
    ("messages", "log", "reason"),
    [
        ([], {}, "at least one message"),
        ([user("hi"), {"content": "x"}], {}, "message 2: `role` is required"),
        ([{"role": "assistant", "tool_calls": [{}]}], {}, "no `function.name`"),
        ([says([{"type": "tool_use", "id": "a"}])], {}, "no `name`"),
        ([user("hi")], {"id": "x" * 129}, "`id` has 129 characters"),
        ([user("hi")], {"timestamps": [1, 2]}, "one entry for each"),
        ([user("hi")], {"timestamps": ["01/02/2025"]}, "ISO 8601"),
        ([user("hi")], {"timestamps": [5]}, "1970"),
        ([user("hi"), says("x")], {"timestamps": ["2025-01-01T10:00", "2025-01-01T10:00Z"]}, "zone"),
    ],
)
def test_an_unusable_conversation_says_why(messages, log, reason):
    with pytest.raises(InvalidRequest, match=reason):
        convert(*messages, **log)
