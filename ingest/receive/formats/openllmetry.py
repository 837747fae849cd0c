"""OpenLLMetry (Traceloop): GenAI spans whose arguments and results are LangChain's envelopes."""

from ingest.common import json_text
from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder, dig

KINDS = {"tool": "skill", "workflow": "agent", "agent": "agent"}


def read(draft: SpanBuilder) -> None:
    kind = KINDS.get(draft.word("traceloop.span.kind"))
    if draft.attributes.get("gen_ai.task.status") == "failure":
        draft.fail()
    if kind is None or draft.declare(kind, "openllmetry") != "skill":
        return
    draft.take_label("name", "gen_ai.tool.name", "traceloop.entity.name")
    draft.take_label("call_id", "traceloop.association.properties.lc_tool_call_id")

    arguments = draft.parsed("gen_ai.tool.call.arguments") or draft.parsed("traceloop.entity.input")
    if isinstance(arguments, dict) and "input_str" in arguments:
        arguments = arguments.get("inputs") or json_text.parse_if_json(arguments["input_str"])
    elif isinstance(arguments, dict) and arguments.keys() == {"args", "kwargs"} and not arguments["args"]:
        arguments = arguments["kwargs"]
    elif isinstance(arguments, dict) and arguments.keys() == {"inputs"}:
        arguments = arguments["inputs"]
    draft.set_params(arguments)

    result = draft.parsed("gen_ai.tool.call.result") or draft.parsed("traceloop.entity.output")
    if isinstance(message := dig(result, "output", "kwargs"), dict) and "content" in message:
        result = json_text.parse_if_json(message["content"])
        if message.get("status") == "error":
            draft.fail(result)
    elif isinstance(result, dict) and result.keys() == {"output", "kwargs"}:
        result = json_text.parse_if_json(result["output"])
    draft.set_result(result)


def read_old_model_call(draft: SpanBuilder) -> None:
    """Before it adopted `gen_ai.operation.name`."""
    request = draft.word("llm.request.type")
    if request in ("chat", "completion", "embedding") and draft.declare("llm", "openllmetry") == "llm":
        draft.span.role = "embedding" if request == "embedding" else ""
        genai.read_model_call(draft)
