"""A conversation as the contract's events: a session, with one trace for each user turn.

Ids depend only on what was said so far, so a second import repeats them, and the first copy wins.
For the same reason no span says what came after it: settling finds next decisions and replies.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from typing import Any

import msgspec

from ingest.common import json_text, values
from ingest.importer.chat_logs import Conversation, Message
from ingest.importer.timestamps import Timestamp
from skillops.core import times
from skillops.telemetry.spans import UNANSWERED_SUFFIX

DEFAULT_ERROR_PATTERN = r"^\w*(Error|Exception)\b"

Event = dict[str, Any]

_sorted_json = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class ChatConverter:
    def __init__(self, error_pattern: re.Pattern[str]) -> None:
        self.error_pattern = error_pattern
        self._import_us = times.now_us()

    def events(self, conversation: Conversation) -> list[Event]:
        first = conversation.first_time
        events = _Session(conversation, first or Timestamp(self._import_us), self.error_pattern).events
        if first is None:
            self._import_us += len(events)
        return events


class _Session:
    def __init__(self, conversation: Conversation, first: Timestamp, error_pattern: re.Pattern[str]) -> None:
        self.conversation, self.error_pattern = conversation, error_pattern
        self.id = conversation.id or _derived_id(conversation)
        self.clock = first._replace(us=first.us - 1)
        self.events: list[Event] = []
        self.turn: Event = {}
        # Calls that await a result, under ("id", ID), ("name", NAME) and ("any", ""); the next one is last.
        self.open: dict[tuple[str, str], list[tuple[Event, Timestamp | None]]] = defaultdict(list)

        messages = conversation.messages
        digests = _digests(self.id, messages)
        # A system prompt or a greeting belongs to the first turn.
        opening = next((i for i, message in enumerate(messages) if message.role == "user"), None)
        if opening is None:
            opening = next((i for i, message in enumerate(messages) if message.role == "assistant"), 0)
        # The wait between a greeting and the request is the user's, and not part of the turn.
        untimed = 0 if any(message.calls for message in messages[:opening]) else opening
        self._start_turn(messages[opening], digests[opening], messages[untimed].at)
        if conversation.tools:
            # A call carries only its own definition; this also keeps those that were never called.
            self.turn["attributes"] = {"gen_ai.tool.definitions": list(conversation.tools.values())}
        previous = None
        for index, message in enumerate(messages):
            span_id, at = f"{index}-{digests[index][:12]}", message.at if index >= untimed else None
            if message.role == "user":
                if index != opening:
                    self._start_turn(message, digests[index], at)
            elif message.role == "assistant":
                self._reply(message, span_id, previous, at)
            elif message.role not in ("tool", "function") or not self._answer(message):
                name = f"{message.role} message"
                self._add(span_id, at, kind="other", name=name, attributes={"content": message.text})
            previous = at

    def _add(self, span_id: str, at: Timestamp | None, **fields: Any) -> Event:
        # Each span starts after the one before it, also where times are missing or rounded.
        self.clock = self.clock._replace(us=max(self.clock.us + 1, at.us if at else 0))
        event = {
            "trace_id": self.turn.get("trace_id"),
            "span_id": span_id,
            "parent_span_id": self.turn.get("span_id"),
            "start_time": self.clock.iso(),
            "caller": {"session_id": self.id, "user_id": self.conversation.user_id},
            "environment": self.conversation.environment,
            **fields,
        }
        self.events.append(event)
        return event

    def _start_turn(self, message: Message, digest: str, at: Timestamp | None) -> None:
        self.turn = {"trace_id": digest}
        request = message.text if message.role == "user" else ""
        self.turn = self._add("turn", at, kind="agent", name="user turn", context=request)

    def _reply(self, message: Message, span_id: str, asked: Timestamp | None, at: Timestamp | None) -> None:
        """A message is logged once it is complete, so the model ran from the one before it."""
        model_call = self._add(
            span_id,
            asked or at,
            kind="llm",
            name=message.usage["model"] or "assistant",
            duration_ms=_elapsed_ms(asked, at),
            usage=message.usage,
            next_decision={
                "action": "call_skill" if message.calls else "respond",
                "skill": message.calls[0].name if message.calls else "",
                "text": message.text,
            },
            requested=[],
            attributes={"reasoning": message.reasoning} if message.reasoning else {},
        )
        made, taken = [], {""}
        for number, call in enumerate(message.calls, 1):
            own_id = f"{span_id}-{number}"
            # Settling tells calls that were asked for together by their different ids.
            call_id = own_id if call.id in taken or len(call.id) > values.MAX_LABEL else call.id
            taken.add(call_id)
            model_call["requested"].append({"call_id": call_id, "skill": call.name})
            event = self._add(
                own_id + UNANSWERED_SUFFIX,
                at,
                skill=call.name,
                call_id=call_id,
                context=self.turn["context"],
                candidates=list(self.conversation.tools) or None,
                params=call.arguments,
                # Neither a success nor a failure, until a result says which.
                status="paused",
                attributes=self._definition(call.name),
            )
            made.append((call, event))
        # Results answer the latest message first, and its calls in order.
        for call, event in reversed(made):
            for key in (("id", call.id), ("name", call.name), ("any", "")):
                self.open[key].append((event, at))

    def _definition(self, name: str) -> dict[str, Any]:
        tool = self.conversation.tools.get(name, {})
        known = {"tool.json_schema": tool.get("parameters"), "tool.description": tool.get("description")}
        return {key: value for key, value in known.items() if value is not None}

    def _answer(self, message: Message) -> bool:
        """Give a result to its call, if there is one."""
        if message.answers_id:
            waiting = self.open["id", message.answers_id] or self.open["id", ""]
        else:
            waiting = self.open[("name", message.answers_name) if message.answers_name else ("any", "")]
        while waiting:
            call, asked = waiting.pop()
            if "result" in call:
                continue
            call["span_id"] = call["span_id"].removesuffix(UNANSWERED_SUFFIX)
            # With no status, a result that is an envelope can still say that it failed.
            call.update(result=message.text, status=None, duration_ms=_elapsed_ms(asked, message.at))
            if self.error_pattern.search(text := message.text.strip()):
                call.update(status="failed", error_message=text)
            return True
        return False


def _elapsed_ms(start: Timestamp | None, end: Timestamp | None) -> float | None:
    if start and end and 0 <= (elapsed := (end.us - start.us) / 1000) <= values.MAX_DURATION_MS:
        return elapsed
    return None


def _canonical(value: Any) -> bytes:
    """The same bytes for the same content, whatever its key order, escapes or Unicode form."""
    return unicodedata.normalize("NFC", _sorted_json(value).decode()).encode()


def _digests(seed: str, messages: list[Message]) -> list[str]:
    """A digest of everything through each message. A change here would double what is imported again."""
    running, digests = hashlib.sha256(_canonical(seed)), []
    for message in messages:
        calls = [
            [call.id, call.name, json_text.parse_if_structured(call.arguments)] for call in message.calls
        ]
        running.update(_canonical([message.role, json_text.parse_if_structured(message.text), calls]))
        digests.append(running.hexdigest()[:32])
    return digests


def _derived_id(conversation: Conversation) -> str:
    """From all of it: many conversations open with the same words, and must not become one."""
    marks = [[message.at, message.usage["model"]] for message in conversation.messages]
    seed = _canonical([conversation.user_id, conversation.started, marks]).decode()
    return f"chat-{_digests(seed, conversation.messages)[-1]}"
