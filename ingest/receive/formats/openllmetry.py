"""OpenLLMetry (Traceloop): GenAI spans whose arguments and results are wrapped in LangChain's objects."""

from ingest.common import json_text
from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder, dig

KINDS = {"tool": "skill", "workflow": "agent", "agent": "agent"}


def read(builder: SpanBuilder) -> None:
    kind = KINDS.get(builder.string("traceloop.span.kind"))
    if builder.attributes.get("gen_ai.task.status") == "failure":
        builder.fail()
    if kind is None or builder.set_kind(kind, "openllmetry") != "skill":
        return
    builder.take_label("name", "gen_ai.tool.name", "traceloop.entity.name")
    builder.take_label("call_id", "traceloop.association.properties.lc_tool_call_id")

    arguments = builder.parsed("gen_ai.tool.call.arguments") or builder.parsed("traceloop.entity.input")
    if isinstance(arguments, dict) and "input_str" in arguments:
        arguments = arguments.get("inputs") or json_text.parse_if_json(arguments["input_str"])
    elif isinstance(arguments, dict) and arguments.keys() == {"args", "kwargs"} and not arguments["args"]:
        arguments = arguments["kwargs"]
    elif isinstance(arguments, dict) and arguments.keys() == {"inputs"}:
        arguments = arguments["inputs"]
    builder.set_params(arguments)

    result = builder.parsed("gen_ai.tool.call.result") or builder.parsed("traceloop.entity.output")
    if isinstance(message := dig(result, "output", "kwargs"), dict) and "content" in message:
        result = json_text.parse_if_json(message["content"])
        if message.get("status") == "error":
            builder.fail(result)
    elif isinstance(result, dict) and result.keys() == {"output", "kwargs"}:
        result = json_text.parse_if_json(result["output"])
    builder.set_result(result)


def read_old_model_call(builder: SpanBuilder) -> None:
    """Read a model call from the versions before `gen_ai.operation.name`."""
    request = builder.string("llm.request.type")
    if request in ("chat", "completion", "embedding") and builder.set_kind("llm", "openllmetry") == "llm":
        builder.span.role = "embedding" if request == "embedding" else ""
        genai.read_model_call(builder)
