"""Claude Code, Codex and Gemini CLI: their spans, and the spans that `otlp.logs` makes of their log records.

An agent may report one call several times. Each report is read on its own here, and gets a `role` by which
`process.trace.coding_agents` joins them.
"""

import re
from collections.abc import Callable
from typing import Any

from ingest.common import json_text, values
from ingest.receive.formats import messages, usage
from ingest.receive.formats.builder import MAX_CONTEXT_LENGTH, SpanBuilder
from skillops.telemetry.spans import BUILT_IN_SERVER, MCP_PREFIX, split_mcp_name

SOURCE_BY_PREFIX = {"claude_code": "claude-code", "codex": "codex", "gemini_cli": "gemini-cli"}
# The last two name an installation, which is all that an agent knows of someone with only an API key.
PERSON_KEYS = (
    "enduser.id",
    "user.account_uuid",
    "user.account_id",
    "user.email",
    "user.id",
    "installation.id",
)
# Codex and Gemini CLI send the same work as spans, in traces that hold less than the logs do. These records
# name such a trace, and a marker span is put there to keep it from counting.
TRACED_APART = (
    *("codex.api_request", "codex.websocket_request", "codex.tool_result"),
    *("gemini_cli.api_request", "gemini_cli.tool_call"),
)
MARKER = "counted_in_logs"
SKILL_TOOLS = ("Skill", "activate_skill")  # the tools that activate a SKILL.md
HIDDEN_MCP_TOOL = "mcp_tool"  # Claude Code's name for every MCP tool, unless it may log details

# A span of Gemini CLI does not name its server, so only these are known to be the agent's own tools.
_GEMINI_TOOLS = (
    *("read_file", "read_many_files", "write_file", "replace", "list_directory", "glob", "grep_search"),
    *("search_file_content", "run_shell_command", "web_fetch", "google_web_search", "save_memory"),
    *("write_todos", "ask_user", "enter_plan_mode", "exit_plan_mode", "activate_skill"),
)
_REDACTED = ("<REDACTED>", "[REDACTED]")
_MODEL_TRIGGERS = ("", "claude-proactive", "implicit")  # any other was set by the user or a skill's author
_DENIALS = ("reject", "denied", "abort")
_CODEX_HEADER = re.compile(
    r"(?:(?:Chunk ID:|Wall time:|Original token count:|Total output lines:|Process running) .*\n"
    r"|(?:Process exited with code|Exit code:) (-?\d{1,10})\n)+Output:\n?"
)


def event_prefix(resource: dict[str, Any]) -> str:
    """Return the prefix of a coding agent's event names, or "" if the resource is not a coding agent."""
    names = [str(resource.get(key))[:100].replace("-", "_") for key in ("service.name", "otel.scope.name")]
    names[1] = names[1].removeprefix("com.anthropic.")
    return next((prefix for prefix in SOURCE_BY_PREFIX for name in names if name.startswith(prefix)), "")


def is_read(name: str, attributes: dict[str, Any]) -> bool:
    """Whether a log record holds a prompt, a reply, a call or a model call."""
    if name.endswith(".tool_decision"):  # a call that is allowed has a result too
        return name in _READERS and _is_denied(attributes)
    if name.startswith("codex.") and _READERS.get(name) is _read_model_call:
        return "input_token_count" in attributes or _has_failed(attributes)
    return name in _READERS


def read(builder: SpanBuilder) -> None:
    span, name = builder.span, builder.string("event.name")
    if span.source != "otel":  # read already
        return
    if reader := _READERS.get(name):
        span.source, span.role = SOURCE_BY_PREFIX[name.partition(".")[0]], "logged"
        if "duration_ms" not in builder.attributes:
            span.duration_ms = None
    elif builder.otel.name.startswith("claude_code."):
        span.source, reader = "claude-code", _read_claude_span
    elif builder.string("target").startswith("codex_"):
        span.source, reader = "codex", _read_codex_span
    elif _is_gemini_span(builder):
        span.source, reader = "gemini-cli", _read_gemini_span
    else:
        return
    span.agent = span.service or span.source
    builder.take_short_text("user_id", *PERSON_KEYS)
    builder.take_short_text("session_id", "session.id", "conversation.id")
    # On a call or a reply, this names the model call that made it.
    builder.set_short_text("response_id", builder.attributes.get("request_id"))
    reader(builder)
    if span.kind == "other" and span.role in ("", "logged"):
        span.role = "not_a_call"


def _read_prompt(builder: SpanBuilder) -> None:
    builder.span.kind, builder.span.name = "agent", builder.span.agent
    builder.span.context = _take_text(builder, "prompt", "prompt_text", "user_prompt")[:MAX_CONTEXT_LENGTH]


def _read_reply(builder: SpanBuilder) -> None:
    # Other sources are sub-agents and chores, such as naming the session.
    if (builder.string("query_source") or "sdk").startswith(("sdk", "repl_main_thread")):
        builder.span.role, builder.span.next_text = "reply", _take_text(builder, "response")


def _take_text(builder: SpanBuilder, *keys: str) -> str:
    """Remove these attributes, which are copies of one text. Return it, unless the agent has withheld it."""
    texts = [text for key in keys if (text := builder.attributes.pop(key, None)) and text not in _REDACTED]
    return builder.encoder.text(texts[0]) if texts else ""


def _read_model_call(builder: SpanBuilder) -> None:
    span, attributes = builder.span, builder.attributes
    span.kind, span.call_id = "llm", span.response_id  # the request's id, which logs and spans share
    if span.role == "logged" and span.parent_span_id:  # its span is in the same trace, and is merged there
        span.response_id = ""
    if span.source == "claude-code" and "input_tokens" in attributes:
        # Anthropic's own counts leave the cache out of the input, and the GenAI copies beside them do not.
        attributes.setdefault("cache_creation_tokens", 0)
        for key in usage.keys_in(attributes):
            if key.startswith("gen_ai."):
                del attributes[key]
    chunks = builder.parsed("response_text")
    if isinstance(chunks, list | dict) and attributes.get("role") in (None, "main"):
        # Only the text: the calls in it have no ids, and other names than their own records give them.
        span.next_text = builder.encoder.text(messages.read_reply(chunks).text)
    if _has_failed(attributes) or builder.otel.name.endswith(".api_error"):
        _fail(builder)


def _read_activation(builder: SpanBuilder) -> None:
    span = builder.span
    span.kind, span.role = "skill", "activation"
    builder.take_short_text("name", "skill.name")
    trigger = builder.string("invocation_trigger") or builder.string("skill.invocation_type")
    span.trigger = "model" if trigger in _MODEL_TRIGGERS else "user"
    if _has_failed(builder.attributes):
        _fail(builder)


def _read_call(builder: SpanBuilder) -> None:
    span, attributes = builder.span, builder.attributes
    span.kind = "skill"
    builder.take_short_text("call_id", "tool_use_id", "call_id", "gen_ai.tool.call_id")
    details = values.as_object(builder.parsed("tool_parameters"))
    builder.take_params("tool_input", "arguments", "function_args")
    _name_call(builder, attributes | details)
    if not any(key in details for key in ("skill_name", "mcp_tool_name")):
        builder.set_params(details or None)
    exit_code = values.as_object(builder.parsed("metadata")).get("exitCode")
    if "output" in attributes:
        exit_code = _read_output(builder)
    if _is_denied(attributes):
        _deny(builder)
    elif exit_code:  # Codex and Gemini CLI report a command as a success whatever it exits with
        builder.set_short_text("error_code", f"exit {exit_code}")
        _fail(builder)
    elif _has_failed(attributes):
        _fail(builder)


def _name_call(builder: SpanBuilder, fields: dict[str, Any]) -> None:
    """Set the name and server: of an MCP tool, an activated skill, or else one of the agent's own tools."""
    span = builder.span
    name = _text(fields, "mcp_tool_name", "tool_name", "function_name", "gen_ai.tool.name")
    server = _text(fields, "mcp_server_name", "mcp_server", "anthropic.mcp.server.name")
    if (namespace := _text(fields, "tool_namespace")).startswith(MCP_PREFIX):
        server = server or namespace.removeprefix(MCP_PREFIX).removesuffix("__")
    if name.startswith(MCP_PREFIX):
        in_name, tool = split_mcp_name(name)
        name, server = tool or name, server or in_name
    elif server and "mcp_tool_name" not in fields:  # Gemini CLI puts the server's name before the tool's
        in_name = re.sub(r"[^\w.:-]", "_", server, flags=re.A)
        prefixes = (f"mcp_{in_name.removeprefix('mcp_')}_", f"{in_name}__")
        name = next((name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix)), name)
    elif name in SKILL_TOOLS:
        params = values.as_object(json_text.parse_if_json(span.params))
        skill = _text(fields, "skill_name") or _text(params, "skill", "name", "command")
        span.trigger, name = "model", skill.removeprefix("/") or name
        server = "" if skill else BUILT_IN_SERVER
    elif not server and not name.startswith("mcp_") and fields.get("tool_type") != "mcp":
        server = BUILT_IN_SERVER
    builder.set_short_text("name", name)
    builder.set_short_text("server", server)


def _read_output(builder: SpanBuilder) -> int:
    """Set the result to the tool's output, without Codex's header. Return the exit code, or else 0."""
    output, exit_code = builder.attributes.pop("output"), 0
    if isinstance(output, str) and (header := _CODEX_HEADER.match(output)):
        output, exit_code = output[header.end() :], int(header[1] or 0)
    if builder.span.server == BUILT_IN_SERVER:  # not judged, since a file may well hold the text of an error
        builder.span.result = builder.encoder.json(output)
    else:
        builder.set_result(json_text.parse_if_json(output))
    if exit_code or _has_failed(builder.attributes):
        builder.fail(_text(builder.attributes, "error") or output)
    return exit_code


def _read_claude_span(builder: SpanBuilder) -> None:
    span, attributes = builder.span, builder.attributes
    match builder.string("span.type") or builder.otel.name.removeprefix("claude_code."):
        case "interaction":
            _read_prompt(builder)
        case "llm_request":
            _read_model_call(builder)
        case "tool":
            if output := builder.otel.event("tool.output"):
                attributes["output"] = output.get("output", output.get("content", output))
            _read_call(builder)
            builder.set_params(
                {k: attributes[k] for k in ("full_command", "file_path") if k in attributes} or None
            )
        case "tool.execution":
            span.role = "execution"
            if _has_failed(attributes):
                _fail(builder)
        case "tool.blocked_on_user" if _is_denied(attributes):
            span.role = "execution"
            _deny(builder)


def _read_codex_span(builder: SpanBuilder) -> None:
    """Codex traces its internals. A call is an event on one of those spans, without params or result."""
    for event in builder.otel.events:
        if event.attributes.get("event.name") == "codex.tool_result":
            builder.attributes.update(event.attributes)
            _read_call(builder)
            return
    if "gen_ai.usage.input_tokens" in builder.attributes:
        _read_model_call(builder)
    else:
        builder.set_short_text("model", builder.attributes.get("model"))  # for the model calls below it


def _is_gemini_span(builder: SpanBuilder) -> bool:
    names = builder.string("gen_ai.agent.name"), builder.span.service
    return "gemini-cli" in names or builder.otel.name.startswith("gemini_cli.")


def _read_gemini_span(builder: SpanBuilder) -> None:
    operation = builder.string("gen_ai.operation.name") or builder.otel.name.removeprefix("gemini_cli.")
    if operation == "tool_call":
        request = values.as_object(builder.parsed("gen_ai.input.messages"))
        builder.set_params(request.get("args"))
        _read_call(builder)
        if builder.span.server == BUILT_IN_SERVER and builder.span.name not in _GEMINI_TOOLS:
            builder.span.server = ""
    elif operation == "llm_call":
        _read_model_call(builder)


def _read_marker(builder: SpanBuilder) -> None:
    builder.span.role = MARKER


def _has_failed(attributes: dict[str, Any]) -> bool:
    status = _text(attributes, "http.response.status_code")
    says_so = str(attributes.get("success")).lower() == "false"
    return says_so or bool(attributes.get("error.message")) or status.startswith(("4", "5"))


def _is_denied(attributes: dict[str, Any]) -> bool:
    return _text(attributes, "decision", "decision_type").lower().startswith(_DENIALS)


def _fail(builder: SpanBuilder) -> None:
    code = _text(builder.attributes, "status_code", "http.response.status_code", "error_type", "error_class")
    builder.set_short_text("error_code", "" if code in ("200", "undefined") else code)
    builder.fail(_text(builder.attributes, "error", "error.message"))


def _deny(builder: SpanBuilder) -> None:
    """Record a call that the user, a hook or the agent's settings did not allow."""
    span, attributes = builder.span, builder.attributes
    if "abort" in _text(attributes, "decision") + _text(attributes, "source"):  # the user stopped the turn
        span.status = "cancelled"
    else:
        span.error_class, span.error_code = "permission", "denied"
        builder.fail(_text(attributes, "error") or "The call was not allowed")


def _text(fields: dict[str, Any], *keys: str) -> str:
    return next((str(value) for key in keys if (value := fields.get(key)) and type(value) in (str, int)), "")


_READERS: dict[str, Callable[[SpanBuilder], None]] = {
    "claude_code.user_prompt": _read_prompt,
    "claude_code.assistant_response": _read_reply,
    "claude_code.api_request": _read_model_call,
    "claude_code.api_error": _read_model_call,
    "claude_code.skill_activated": _read_activation,
    "claude_code.tool_decision": _read_call,
    "claude_code.tool_result": _read_call,
    "codex.user_prompt": _read_prompt,
    "codex.api_request": _read_model_call,
    "codex.sse_event": _read_model_call,
    "codex.websocket_event": _read_model_call,
    "codex.websocket_request": _read_model_call,
    "codex.skill_invocation": _read_activation,
    "codex.tool_decision": _read_call,
    "codex.tool_result": _read_call,
    f"codex.{MARKER}": _read_marker,
    "gemini_cli.user_prompt": _read_prompt,
    "gemini_cli.api_response": _read_model_call,
    "gemini_cli.api_error": _read_model_call,
    "gemini_cli.tool_call": _read_call,
    f"gemini_cli.{MARKER}": _read_marker,
}
