"""A model that follows the scenario, and logs each answer with the usage that it reported."""

import json
import secrets
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any

from benchmarks.frameworks import scenario

CACHED_PREFIX_TOKENS = 1024


@dataclass(frozen=True)
class Usage:
    input_tokens: int  # includes those read from and written to the cache
    cached_input_tokens: int
    cache_write_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Answer:
    id: str
    model: str
    streamed: bool
    request: str  # the end user's words
    prompt: str  # the message that brought those words, or the sub-agent's task, to the model
    by_sub_agent: bool
    calls: dict[str, scenario.Call]  # by call id
    text: str | None
    usage: Usage


class ScriptedModel:
    def __init__(self) -> None:
        self.log: list[Answer] = []
        self._turn = 0
        self._steps_taken: Counter[str] = Counter()
        self._lock = threading.Lock()

    def answer(self, body: dict[str, Any], id_prefix: str, call_id_prefix: str) -> Answer:
        """Take the next step of the latest turn. `body` is a request in any of the three protocols."""
        messages = _user_messages(body)
        tools = _tools(body)
        by_sub_agent = any(scenario.plain_name(name) == scenario.SUB_AGENT_TOOL for name in tools)
        with self._lock:
            for index, turn in enumerate(scenario.TURNS):
                if any(turn.request in message for message in messages):
                    self._turn = max(self._turn, index)
            request = scenario.TURNS[self._turn].request
            script = scenario.SUB_AGENT_TURN if by_sub_agent else scenario.TURNS[self._turn]
            step = self._steps_taken[script.request]
            self._steps_taken[script.request] += 1
            calls = script.steps[step] if step < len(script.steps) else []
            prompts = [text for text in messages if request in text] or [
                text for text in messages if script.request in text
            ]
            answer = Answer(
                id=id_prefix + secrets.token_hex(12),
                model=body["model"],
                streamed=bool(body.get("stream")),
                request=request,
                prompt=prompts[-1],
                by_sub_agent=by_sub_agent,
                calls={call_id_prefix + secrets.token_hex(12): scenario.resolve(c, tools) for c in calls},
                text=None if calls else script.reply,
                usage=_usage(len(self.log), body["model"]),
            )
            self.log.append(answer)
        return answer


def _usage(number: int, model: str) -> Usage:
    """Figures that differ on every call, so that a lost call and a doubled one cannot cancel out."""
    cached = CACHED_PREFIX_TOKENS if number else 0
    # Only Anthropic reports and bills writes to the cache.
    written = (90 if number else CACHED_PREFIX_TOKENS) if model.startswith("claude") else 0
    return Usage(1200 + 137 * number, cached, written, 20 + 3 * number)


def _tools(body: dict[str, Any]) -> dict[str, dict[str, Any]]:
    definitions = [tool.get("function", tool) for tool in body.get("tools") or []]
    return {tool["name"]: tool.get("parameters") or tool.get("input_schema") or {} for tool in definitions}


def _user_messages(body: dict[str, Any]) -> list[str]:
    messages = body.get("messages") or body["input"]
    if isinstance(messages, str):
        return [messages]
    texts = []
    for content in (message["content"] for message in messages if message.get("role") == "user"):
        texts += [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return texts


def arguments(call: scenario.Call) -> str:
    return json.dumps(call.params, ensure_ascii=False)
