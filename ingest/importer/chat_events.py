"""Converting a conversation to events: one session, with a trace for each turn.

A span's id depends only on the messages up to it. A second import therefore gives the same ids, and the
server keeps the first copy. A span must not change when its log grows, so it says nothing about later
messages: assembly works out next decisions and replies.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from typing import Any

import msgspec

from ingest.common import json_text, values
from ingest.importer.chat_logs import Conversation, Message
from ingest.importer.files import Timestamp
from skillops.core import times
from skillops.telemetry.spans import UNANSWERED_SUFFIX

DEFAULT_ERROR_PATTERN = r"^\w*(Error|Exception)\b"
# These stay in a message's own text, since span ids are computed from it.
_THINKING_PLACEHOLDER = re.compile(r"^\[(?:redacted_)?thinking\]$\n?", re.M)

Event = dict[str, Any]

_sorted_json = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class ChatConverter:
    """Converts conversations to events. A conversation without times gets the time of the import."""

    def __init__(self, error_pattern: re.Pattern[str]) -> None:
        self.error_pattern = error_pattern
        self._import_us = times.now_us()

    def events(self, conversation: Conversation) -> list[Event]:
        start = conversation.first_time
        events = _SessionBuilder(conversation, start or Timestamp(self._import_us), self.error_pattern).events
        if start is None:
            self._import_us += len(events)  # each event took one microsecond
        return events


class _SessionBuilder:
    """Builds the `events` of one conversation."""

    def __init__(self, conversation: Conversation, start: Timestamp, error_pattern: re.Pattern[str]) -> None:
        self.conversation, self.error_pattern = conversation, error_pattern
        self.session_id = conversation.id or _derived_id(conversation)
        self.clock = start._replace(us=start.us - 1)  # the start time of the latest event
        self.events: list[Event] = []
        self.turn: Event = {}  # the root event of the current turn
        # Calls without a result yet, under ("id", ID), ("name", NAME) and ("any", ""). Each list is a stack.
        self.unanswered: dict[tuple[str, str], list[tuple[Event, Timestamp | None]]] = defaultdict(list)

        messages = conversation.messages
        digests = _digests(self.session_id, messages)
        # A system prompt or a greeting belongs to the first turn.
        opening_index = next((i for i, message in enumerate(messages) if message.role == "user"), None)
        if opening_index is None:
            opening_index = next((i for i, message in enumerate(messages) if message.role == "assistant"), 0)
        # The wait between a greeting and the request is the user's, and not part of the turn.
        timed_from = 0 if any(message.calls for message in messages[:opening_index]) else opening_index
        self._start_turn(messages[opening_index], digests[opening_index], messages[timed_from].time)
        if conversation.tools:
            # A call carries only its own tool's definition. The full list keeps the unused tools too.
            self.turn["attributes"] = {"gen_ai.tool.definitions": list(conversation.tools.values())}
        if conversation.system:
            self._add(
                "system",
                None,
                kind="other",
                name="system message",
                attributes={"content": conversation.system},
            )
        previous_time = None
        for index, message in enumerate(messages):
            span_id, time = f"{index}-{digests[index][:12]}", message.time if index >= timed_from else None
            if message.role == "user":
                if index != opening_index:
                    self._start_turn(message, digests[index], time)
            elif message.role == "assistant":
                self._add_model_call(message, span_id, previous_time, time)
            elif message.role not in ("tool", "function") or not self._attach_result(message):
                name = f"{message.role} message"
                self._add(span_id, time, kind="other", name=name, attributes={"content": message.text})
            previous_time = time

    def _add(self, span_id: str, time: Timestamp | None, **fields: Any) -> Event:
        # Each span starts after the one before it, even where times are missing or rounded.
        self.clock = self.clock._replace(us=max(self.clock.us + 1, time.us if time else 0))
        event = {
            "trace_id": self.turn.get("trace_id"),
            "span_id": span_id,
            "parent_span_id": self.turn.get("span_id"),
            "start_time": self.clock.iso(),
            "caller": {"session_id": self.session_id, "user_id": self.conversation.user_id},
            "environment": self.conversation.environment,
            **fields,
        }
        self.events.append(event)
        return event

    def _start_turn(self, message: Message, digest: str, time: Timestamp | None) -> None:
        self.turn = {"trace_id": digest}
        request = message.text if message.role == "user" else ""
        self.turn = self._add("turn", time, kind="agent", name="user turn", context=request)

    def _add_model_call(
        self, message: Message, span_id: str, started: Timestamp | None, time: Timestamp | None
    ) -> None:
        """Add an assistant message and its tool calls.

        A message is logged once it is complete, so `started` is the time of the previous message.
        """
        model_call = self._add(
            span_id,
            started or time,
            kind="llm",
            name=message.usage["model"] or "assistant",
            duration_ms=elapsed_ms(started, time),
            usage=message.usage,
            next_decision={
                "action": "call_skill" if message.calls else "respond",
                "skill": message.calls[0].name if message.calls else "",
                "text": _THINKING_PLACEHOLDER.sub("", message.text).strip(),
            },
            requested=[],
            attributes={"reasoning": message.reasoning} if message.reasoning else {},
        )
        call_events, used_ids = [], {""}
        for number, call in enumerate(message.calls, 1):
            call_span_id = f"{span_id}-{number}"
            # Assembly needs distinct ids to tell calls that were requested together from retries.
            call_id = call_span_id if call.id in used_ids or len(call.id) > values.MAX_SHORT_TEXT else call.id
            used_ids.add(call_id)
            model_call["requested"].append({"call_id": call_id, "skill": call.name})
            event = self._add(
                call_span_id + UNANSWERED_SUFFIX,  # `_attach_result` removes the suffix
                time,
                skill=call.name,
                call_id=call_id,
                context=self.turn["context"],
                candidates=list(self.conversation.tools) or None,
                params=call.arguments,
                # Neither a success nor a failure, until a result says which.
                status="paused",
                attributes=self._tool_attributes(call.name),
            )
            call_events.append((call, event))
        # Results answer the latest message first, and its calls in order.
        for call, event in reversed(call_events):
            for key in (("id", call.id), ("name", call.name), ("any", "")):
                self.unanswered[key].append((event, time))

    def _tool_attributes(self, name: str) -> dict[str, Any]:
        tool = self.conversation.tools.get(name, {})
        schema = tool.get("parameters", tool.get("input_schema"))
        attributes = {"tool.json_schema": schema, "tool.description": tool.get("description")}
        return {key: value for key, value in attributes.items() if value is not None}

    def _attach_result(self, message: Message) -> bool:
        """Add a tool message's result to its call. Return False if no call is waiting for it."""
        if message.tool_call_id:
            open_calls = self.unanswered["id", message.tool_call_id] or self.unanswered["id", ""]
        else:
            open_calls = self.unanswered[("name", message.tool_name) if message.tool_name else ("any", "")]
        while open_calls:
            call, started = open_calls.pop()
            if "result" in call:  # already answered, through another of its keys
                continue
            call["span_id"] = call["span_id"].removesuffix(UNANSWERED_SUFFIX)
            # Without a status, intake can still read a failure from the result.
            call.update(result=message.text, status=None, duration_ms=elapsed_ms(started, message.time))
            if self.error_pattern.search(text := message.text.strip()) or message.failed:
                call.update(status="failed", error_message=text)
            return True
        return False


def elapsed_ms(start: Timestamp | None, end: Timestamp | None) -> float | None:
    if start and end and 0 <= (elapsed := (end.us - start.us) / 1000) <= values.MAX_DURATION_MS:
        return elapsed
    return None


def _canonical(value: Any) -> bytes:
    """Encode so that key order, escapes and Unicode form make no difference."""
    return unicodedata.normalize("NFC", _sorted_json(value).decode()).encode()


def _digests(seed: str, messages: list[Message]) -> list[str]:
    """Return, for each message, a digest of the conversation up to and including it.

    Span ids come from these digests. If the digests change, importing a file again duplicates its spans.
    """
    hasher, digests = hashlib.sha256(_canonical(seed)), []
    for message in messages:
        calls = [
            [call.id, call.name, json_text.parse_if_structured(call.arguments)] for call in message.calls
        ]
        hasher.update(_canonical([message.role, json_text.parse_if_structured(message.text), calls]))
        digests.append(hasher.hexdigest()[:32])
    return digests


def _derived_id(conversation: Conversation) -> str:
    """Derive a session id from the whole conversation, because many open with the same words."""
    times_and_models = [[message.time, message.usage["model"]] for message in conversation.messages]
    seed = _canonical([conversation.user_id, conversation.started, times_and_models]).decode()
    return f"chat-{_digests(seed, conversation.messages)[-1]}"
