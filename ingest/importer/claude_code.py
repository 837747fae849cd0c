"""Converting a Claude Code session file to events, with a trace for each prompt, a sub-agent's included.

Ids come from the lines' own ids and not from the session's, because a resumed or forked session repeats
earlier lines under a new session id.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ingest.common import json_text, values
from ingest.importer import chat_logs
from ingest.importer.chat_events import Event, elapsed_ms
from ingest.importer.files import Location, Timestamp
from ingest.receive.formats import messages
from skillops.core.errors import InvalidRequest
from skillops.telemetry.spans import BUILT_IN_SERVER, UNANSWERED_SUFFIX, split_mcp_name

AGENT = "claude-code"

_COMMAND = re.compile(r"<command-name>/?([^<\s]{1,256})</command-name>")
_COMMAND_ARGS = re.compile(r"<command-args>(.*)", re.S)
_SKILL_BODY = "Base directory for this skill:"
# Claude Code's own commands that expand to a prompt, as a skill does.
_BUILT_IN_PROMPTS = ("init", "review", "security-review", "pr-comments", "statusline", "insights")
_NOT_TYPED = ("<system-reminder>", "<ide_")  # blocks that Claude Code adds to a prompt
_DENIED = re.compile(
    r"The user doesn't want to proceed|Claude requested permissions to"
    r"|Permission (?:to use|for this) .{1,2000}?(?:was|has been) (?:auto-)?denied",
    re.S,
)
_INTERRUPTED = re.compile(
    r"\[Request interrupted by user|The user doesn't want to take this action|Interrupted by user"
    r"|<tool_use_error>(?:Sibling tool call errored|Cancelled: )"
)


@dataclass(eq=False)
class _Turn:
    root: Event  # sent only if something happens in the turn: `/clear` and the like are not requests
    command: str = ""  # the slash command that began it
    is_activated: bool = False  # whether that command has been counted as a call
    is_sent: bool = False
    replies: dict[str, Event] = field(default_factory=dict)  # by the message's id


@dataclass
class _Line:
    location: Location
    fields: dict[str, Any]
    id: str
    time: Timestamp
    turn: _Turn


class SessionFile:
    """Collects one file's lines. Each event is complete only when the file has ended."""

    def __init__(self) -> None:
        self.events: list[tuple[Location, Event]] = []
        self._lines: dict[str, tuple[_Turn, Timestamp]] = {}  # by `uuid`
        self._chains: dict[str, tuple[_Turn, Timestamp]] = {}  # the latest line of each agent
        self._open_replies: dict[str, Event] = {}  # each agent's latest reply, if more of it may follow
        self._unanswered: dict[str, tuple[Event, Timestamp]] = {}  # by the call's id

    def add(self, location: Location, fields: dict[str, Any]) -> None:
        uuid, parent_id = str(fields.get("uuid") or ""), str(fields.get("parentUuid"))
        if uuid in self._lines:
            return
        chain = str([fields.get("sessionId"), fields.get("agentId"), bool(fields.get("isSidechain"))])
        # Older releases interleave parallel sub-agents in one file, and only parents tell them apart.
        previous = self._lines.get(parent_id) or self._chains.get(chain)
        if fields.get("type") not in ("user", "assistant"):  # summaries, hooks, progress and the like
            if uuid and previous:
                self._lines[uuid] = previous
            return
        if not isinstance(fields.get("message"), dict):
            raise InvalidRequest("`message` must be an object")
        if not (time := chat_logs.first_value(fields, ("timestamp",), chat_logs.timestamp)):
            raise InvalidRequest("`timestamp` is required")
        message = messages.read_message(fields["message"])
        line_id = _digest(uuid, time.us, message.text)
        turn = _turn_of(fields, message, line_id, time, previous[0] if previous else None)
        line = _Line(location, fields, line_id, time, turn)
        if fields["type"] == "assistant":
            self._add_reply(line, message, chain, min(previous[1], time) if previous else time)
        elif previous and turn is not previous[0]:
            self._close_reply(chain)
        elif _is_added(fields, message.text):
            self._add_activation(line, message.text)
        for result in message.results:
            self._attach_result(line, result)
        self._lines[uuid or line_id] = self._chains[chain] = turn, time

    def _add(self, line: _Line, span_id: str, start: Timestamp, **fields: Any) -> Event:
        root = line.turn.root
        if not line.turn.is_sent:
            line.turn.is_sent = True
            self.events.append((line.location, root))
        event = {key: root[key] for key in ("trace_id", "agent", "caller")} | fields
        event |= {"span_id": span_id, "parent_span_id": root["span_id"], "start_time": start.iso()}
        self.events.append((line.location, event))
        return event

    def _add_reply(self, line: _Line, message: messages.Message, chain: str, asked: Timestamp) -> None:
        """Add a line to its model call. Each block of a reply has a line, and the last has its usage."""
        reply = line.fields["message"]
        if reply.get("model") == "<synthetic>":  # written by Claude Code, not by a model
            if line.fields.get("isApiErrorMessage"):
                self._add(line, line.id, asked, kind="llm", status="failed", error_message=message.text)
            return
        usage = chat_logs.usage_of(reply.get("usage"), reply.get("model"))
        key = f"{reply.get('id') or line.id} {line.fields.get('requestId')}"
        if (event := line.turn.replies.get(key)) is None:
            self._close_reply(chain)
            decision = {"action": "respond", "text": ""}
            event = self._add(line, line.id + UNANSWERED_SUFFIX, asked, kind="llm", next_decision=decision)
            event |= {"name": usage["model"], "requested": []}
            line.turn.replies[key] = self._open_replies[chain] = event
        event["duration_ms"] = elapsed_ms(Timestamp.read(event["start_time"]), line.time)
        if len(usage) >= len(event.get("usage", ())):
            event["usage"] = usage
        decision = event["next_decision"]
        decision["text"] = "\n".join(filter(None, (decision["text"], message.text)))
        for number, call in enumerate(message.calls, 1):
            naming = _naming(call, line.turn)
            # Neither a success nor a failure, until a result says which.
            fields = {"call_id": call.id, "params": call.params, "status": "paused", **naming}
            span_id = f"{line.id}-{number}{UNANSWERED_SUFFIX}"
            self._unanswered[call.id] = self._add(line, span_id, line.time, **fields), line.time
            event["requested"].append({"call_id": call.id, "skill": naming["skill"]})
            decision |= {"action": "call_skill", "skill": event["requested"][0]["skill"]}
        if message.text and reply.get("stop_reason") not in (None, "tool_use"):
            self._close_reply(chain)

    def _close_reply(self, chain: str) -> None:
        if event := self._open_replies.pop(chain, None):
            event["span_id"] = event["span_id"].removesuffix(UNANSWERED_SUFFIX)

    def _add_activation(self, line: _Line, text: str) -> None:
        """A slash command is a skill if its instructions follow it. Others, like `/model`, run locally."""
        turn = line.turn
        if not turn.command or turn.is_activated or turn.replies:
            return
        is_prompt = bool(text) and not text.startswith(("Caveat:", "<local-command", *_NOT_TYPED))
        if text.startswith(_SKILL_BODY) or (is_prompt and turn.command not in _BUILT_IN_PROMPTS):
            turn.is_activated, args = True, turn.root["context"].partition(" ")[2]
            params = {"skill": turn.command} | ({"args": args} if args else {})
            self._add(line, line.id, line.time, skill=turn.command, trigger="user", params=params)

    def _attach_result(self, line: _Line, result: messages.ToolResult) -> None:
        if result.id not in self._unanswered:
            return
        call, started = self._unanswered.pop(result.id)
        text, details = chat_logs.result_text(result.result), line.fields.get("toolUseResult")
        details = details if isinstance(details, dict) else {}
        call["span_id"] = call["span_id"].removesuffix(UNANSWERED_SUFFIX)
        call |= {"result": text, "duration_ms": elapsed_ms(started, line.time)}
        with suppress(InvalidRequest):  # the tool's own figure leaves out any wait for permission
            call["duration_ms"] = values.number(details.get("durationMs"), values.MAX_DURATION_MS)
        if details.get("interrupted") is True or (result.failed and _INTERRUPTED.match(text)):
            call["status"] = "cancelled"
        elif result.failed:
            call |= {"status": "failed", "error_message": text}
            if _DENIED.match(text):
                call |= {"error_class": "permission", "error_code": "denied", "duration_ms": None}
        else:
            # Intake judges an MCP tool's result. A built-in tool may well have read the text of an error.
            call["status"] = "success" if call.get("server") == BUILT_IN_SERVER else None


def _turn_of(
    fields: dict[str, Any], message: messages.Message, line_id: str, time: Timestamp, current: _Turn | None
) -> _Turn:
    """Return the turn that a line continues or begins."""
    is_prompt = fields["type"] == "user" and not message.results and not _is_added(fields, message.text)
    if current and not is_prompt:
        return current
    request, command = _typed_text(fields["message"]) if is_prompt else "", ""
    if fields.get("isCompactSummary"):  # begins a trace all the same, since a fork may start from here
        request = current.root["context"] if current else ""
    elif request.startswith("<command-") and (match := _COMMAND.search(request)):
        command, args = match[1], _COMMAND_ARGS.search(request)
        request = f"/{command} {args[1].partition('</command-args>')[0] if args else ''}".strip()
    root = {"trace_id": line_id, "span_id": "turn", "start_time": time.iso(), "kind": "agent"}
    name = "sub-agent" if fields.get("isSidechain") else "user turn"
    caller = {"session_id": fields.get("sessionId")}
    return _Turn(root | {"name": name, "agent": AGENT, "context": request, "caller": caller}, command)


def _is_added(fields: dict[str, Any], text: str) -> bool:
    """Whether Claude Code wrote a user's line."""
    return bool(fields.get("isMeta")) or text.startswith(_SKILL_BODY)


def _typed_text(message: dict[str, Any]) -> str:
    content = message.get("content")
    blocks = content if isinstance(content, list) else [content]
    texts = (block if isinstance(block, str) else messages.text_of(block) for block in blocks)
    return "\n".join(text for text in texts if text and not text.startswith(_NOT_TYPED)).strip()


def _naming(call: messages.ToolCall, turn: _Turn) -> Event:
    """Return the fields that say what was called: a skill, an MCP server's tool or a built-in tool."""
    params = call.params if isinstance(call.params, dict) else {}
    if call.name == "Skill" and isinstance(skill := params.get("skill") or params.get("command"), str):
        if (skill := skill.strip().removeprefix("/")) != turn.command:
            return {"skill": skill, "trigger": "model"}
        # Some releases have the model load the skill that the user has asked for.
        was_counted, turn.is_activated = turn.is_activated, True
        return {"skill": skill, "trigger": "user"} | (
            {"kind": "other", "name": "Skill"} if was_counted else {}
        )
    server, tool = split_mcp_name(call.name)
    if tool:
        return {"skill": tool, "server": server}
    return {"skill": call.name, "server": BUILT_IN_SERVER}


def _digest(*content: Any) -> str:
    return hashlib.sha256(json_text.dumps(content).encode()).hexdigest()[:32]
