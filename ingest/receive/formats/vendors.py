"""Vendors' own attributes. Each function says what kind of span it is, and where its content lies."""

from typing import Any

from ingest.common import json_text
from ingest.receive.formats import messages, results
from ingest.receive.formats.builder import SpanBuilder, dig

AI_SDK_AGENT_OPERATIONS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
LANGFUSE_KINDS = {"tool": "skill", "generation": "llm", "embedding": "llm", "agent": "agent"}
LANGFUSE_INPUT, LANGFUSE_OUTPUT = "langfuse.observation.input", "langfuse.observation.output"
LANGSMITH_KINDS = {"tool": "skill", "llm": "llm", "embedding": "llm"}
OPENINFERENCE_KINDS = {"TOOL": "skill", "LLM": "llm", "EMBEDDING": "llm", "AGENT": "agent"}
OPENLLMETRY_KINDS = {"tool": "skill", "workflow": "agent", "agent": "agent"}
SPRING_AI_KINDS = {"tool_call": "skill", "chat_client": "agent"}
_DECORATOR_KEYS = {"args", "kwargs", "sanitize_inputs_outputs"}  # the last is smolagents'
# Formats that differ only in their names: the attribute with a span's type, and those with its content.
TYPED_SPANS = {
    "mlflow.spanType": ("mlflow.spanInputs", "mlflow.spanOutputs"),
    "lmnr.span.type": ("lmnr.span.input", "lmnr.span.output"),
    "gen_ai.span.kind": ("input.value", "output.value"),  # Alibaba Cloud's, which Dify sends too
}
TYPED_KINDS = OPENINFERENCE_KINDS | {"CHAT_MODEL": "llm"}
ADK = "gcp.vertex.agent"


def read_adk_tool(builder: SpanBuilder) -> None:
    """Read a call in Google's Agent Development Kit."""
    builder.set_kind("skill", "adk")
    builder.take_params(f"{ADK}.tool_call_args")
    builder.take_result(f"{ADK}.tool_response")
    # This is how Gemini's docs tell a tool to report an error.
    result = builder.verdict and builder.verdict.result
    if isinstance(result, dict) and result.keys() == {"error"} and result["error"]:
        builder.verdict = results.judge(result, failed=True)


def read_adk_model_call(builder: SpanBuilder) -> None:
    if builder.set_kind("llm", "adk") == "llm":  # a tool's span has an empty model request too
        builder.set_conversation(builder.parsed(f"{ADK}.llm_request"), builder.parsed(f"{ADK}.llm_response"))
        builder.set_short_text("session_id", builder.attributes.get(f"{ADK}.session_id"))


def read_ai_sdk(builder: SpanBuilder) -> None:
    """Read Vercel's AI SDK up to version 6. Version 7 follows the GenAI conventions."""
    operation = builder.string("ai.operationId")
    if operation == "ai.toolCall":
        builder.set_kind("skill", "ai-sdk")
        builder.take_short_text("name", "ai.toolCall.name")
        builder.take_short_text("call_id", "ai.toolCall.id")
        builder.take_params("ai.toolCall.args")
        builder.take_result("ai.toolCall.result")
    elif operation.endswith((".doGenerate", ".doStream", ".doEmbed")):
        builder.set_kind("llm", "ai-sdk")
        builder.span.role = "embedding" if operation.endswith(".doEmbed") else ""
        builder.usage_objects.append({"input_tokens": builder.attributes.get("ai.usage.tokens")})
        if isinstance(by_provider := builder.parsed("ai.response.providerMetadata"), dict):
            for metadata in by_provider.values():
                builder.usage_objects += [dig(metadata, "usage"), dig(metadata, "usageMetadata"), metadata]
        if builder.string("ai.model.provider").startswith(("anthropic", "amazon-bedrock")):
            builder.usage_objects.append(_ai_sdk_5_usage(builder.attributes))
        text, calls = builder.string("ai.response.text"), builder.parsed("ai.response.toolCalls")
        builder.set_conversation(builder.parsed("ai.prompt.messages"), {"content": text, "tool_calls": calls})
    elif builder.set_kind("agent" if operation in AI_SDK_AGENT_OPERATIONS else None, "ai-sdk") == "agent":
        prompt = builder.parsed("ai.prompt")
        builder.set_conversation(dig(prompt, "prompt") or prompt, builder.string("ai.response.text"))


def _ai_sdk_5_usage(attributes: dict[str, Any]) -> dict[str, Any] | None:
    """Before version 6, which added the details, the input count and the total left out Anthropic's cache."""
    if any(key.startswith("ai.usage.inputTokenDetails") for key in attributes):
        return None
    keys = {"input_tokens": "inputTokens", "cache_read_input_tokens": "cachedInputTokens"}
    return {name: attributes.get(f"ai.usage.{key}") for name, key in keys.items()}


def read_typed_span(type_key: str, builder: SpanBuilder) -> None:
    """Read one of TYPED_SPANS. MLflow writes every value as JSON."""
    input_key, output_key = TYPED_SPANS[type_key]
    kind = builder.set_kind(
        TYPED_KINDS.get(str(builder.parsed(type_key)).upper()), type_key.partition(".")[0]
    )
    if kind == "skill":
        builder.take_short_text("name", "tool.name")
        builder.set_params(_unwrapped_arguments(builder.parsed(input_key)))
        builder.take_result(output_key)
    elif kind != "other":
        builder.set_conversation(builder.parsed(input_key), builder.parsed(output_key))
    if kind == "llm":
        builder.set_short_text("model", builder.parsed("mlflow.llm.model"))
        builder.usage_objects.append(builder.parsed("mlflow.chat.tokenUsage"))


def read_logfire(builder: SpanBuilder) -> None:
    """Read Logfire's spans of openai-agents' tools. Its model calls have the GenAI keys."""
    if builder.string("logfire.msg_template") == "Function: {name}":
        builder.set_kind("skill", "logfire")
        builder.take_short_text("name", "name")
        builder.take_params("input")
        builder.take_result("output")


def read_langfuse(builder: SpanBuilder) -> None:
    type_name = builder.string("langfuse.observation.type").lower()
    kind = builder.set_kind(LANGFUSE_KINDS.get(type_name), "langfuse")
    builder.take_short_text("version", "langfuse.version")
    builder.take_short_text("environment", "langfuse.environment")
    if builder.attributes.get("langfuse.observation.level") == "ERROR":
        builder.fail(builder.attributes.get("langfuse.observation.status_message"))
    if kind == "skill":
        builder.set_params(_unwrapped_arguments(builder.parsed(LANGFUSE_INPUT)))
        builder.take_result(LANGFUSE_OUTPUT)
        return
    if kind == "llm":
        builder.span.role = "embedding" if type_name == "embedding" else ""
        builder.usage_objects.append(builder.parsed("langfuse.observation.usage_details"))
        if isinstance(costs := builder.parsed("langfuse.observation.cost_details"), dict) and costs:
            parts = [cost for cost in costs.values() if isinstance(cost, messages.NUMBER_TYPES)]
            total = costs.get("total", sum(map(float, parts)) if parts else None)
            builder.usage_objects.insert(0, {"cost": total})
    if kind != "other":
        prompt = _unwrapped_arguments(builder.parsed(LANGFUSE_INPUT))
        builder.set_conversation(prompt, builder.parsed(LANGFUSE_OUTPUT))


def _unwrapped_arguments(value: Any) -> Any:
    """Unwrap `{args, kwargs}`, which is how decorators record a function's arguments."""
    if isinstance(value, dict) and "kwargs" in value and value.keys() <= _DECORATOR_KEYS:
        if not (args := value.get("args")):
            return value["kwargs"]
        if not value["kwargs"] and isinstance(args, list) and len(args) == 1:
            return args[0]
    return value


def read_langsmith(builder: SpanBuilder) -> None:
    """Read LangSmith's own export, which puts every run's input and output under the same two keys."""
    type_name = builder.string("langsmith.span.kind").lower()
    is_root = type_name == "chain" and not builder.span.parent_span_id
    kind = builder.set_kind("agent" if is_root else LANGSMITH_KINDS.get(type_name), "langsmith")
    if kind == "skill":
        builder.take_params("gen_ai.prompt")
        output = builder.parsed("gen_ai.completion")
        is_wrapped = isinstance(output, dict) and output.keys() == {"output"}
        builder.set_result(json_text.parse_if_structured(output["output"]) if is_wrapped else output)
    elif kind == "llm":
        builder.span.role = "embedding" if type_name == "embedding" else ""
        builder.usage_objects.append(builder.parsed("langsmith.metadata.usage_metadata"))


def read_openinference(builder: SpanBuilder) -> None:
    """Read the spans of the instrumentors that Phoenix uses."""
    type_name = builder.string("openinference.span.kind").upper()
    if type_name == "AGENT" and builder.string("tool.name"):  # LangChain's, for any name with "agent" in it
        type_name = "TOOL"
    elif type_name == "LLM" and "._prepare" in builder.otel.name:  # LlamaIndex's, which sends no request
        type_name = "CHAIN"
    kind = builder.set_kind(OPENINFERENCE_KINDS.get(type_name), "openinference")
    if kind == "skill":
        builder.take_short_text("name", "tool.name")
        builder.take_short_text("call_id", "tool.id", "tool_call.id")
        if not builder.span.params and "input.value" in builder.attributes:
            builder.set_params(
                _unwrapped_arguments(json_text.parse_if_json(builder.attributes.pop("input.value")))
            )
        builder.take_result("output.value")
    elif kind == "agent":
        builder.take_short_text("agent", "gen_ai.agent.name", "agent.name", "graph.node.id")
        builder.set_conversation(builder.parsed("input.value"), builder.parsed("output.value"))
    elif kind == "llm":
        builder.span.role = "embedding" if type_name == "EMBEDDING" else ""
        builder.set_flat_conversation("llm.input_messages", "llm.output_messages")
        # The raw response has the usage and the id, and a streamed reply may be only there.
        if not (span := builder.span).role:
            response = builder.parsed("output.value")
            is_useful = isinstance(response, dict | list) or not span.next_action
            builder.set_conversation(
                None if span.context else builder.parsed("input.value"), is_useful and response
            )


def read_openllmetry(builder: SpanBuilder) -> None:
    """Read Traceloop's spans, whose arguments and results are wrapped in other objects."""
    span, type_name = builder.span, builder.string("traceloop.span.kind")
    if builder.attributes.get("gen_ai.task.status") == "failure":
        builder.fail()
    if type_name == "server":  # the parent of an MCP server's tool span, which looks just like the client's
        span.role = "mcp_handler"
        builder.set_short_text("server", builder.attributes.get("traceloop.workflow.name"))
    if builder.set_kind(OPENLLMETRY_KINDS.get(type_name), "openllmetry") != "skill" or type_name != "tool":
        return
    builder.take_short_text("name", "gen_ai.tool.name", "traceloop.entity.name")
    builder.take_short_text("call_id", "traceloop.association.properties.lc_tool_call_id")

    arguments = builder.parsed("gen_ai.tool.call.arguments") or builder.parsed("traceloop.entity.input")
    result = builder.parsed("gen_ai.tool.call.result") or builder.parsed("traceloop.entity.output")
    keys = arguments.keys() if isinstance(arguments, dict) else set()
    if "input_str" in keys:
        arguments = arguments.get("inputs") or json_text.parse_if_json(arguments["input_str"])
    elif keys == {"inputs"}:
        arguments = arguments["inputs"]
    elif keys == {"tool_name", "arguments"}:
        span.role, arguments = "mcp_client", arguments["arguments"]
        if isinstance(result, dict) and result.keys() == {"result"}:
            result = json_text.parse_if_structured(result["result"])
    builder.set_params(_unwrapped_arguments(arguments))

    if isinstance(message := dig(result, "output", "kwargs"), dict) and "content" in message:
        result = message | {"type": "tool"}
    elif isinstance(result, dict) and result.keys() == {"output", "kwargs"}:
        result = json_text.parse_if_json(result["output"])
    builder.set_result(result)


def read_old_openllmetry(builder: SpanBuilder) -> None:
    """Read a model call from the versions before `gen_ai.operation.name`."""
    operation = builder.string("llm.request.type")
    if operation in ("chat", "completion", "embedding") and builder.set_kind("llm", "openllmetry") == "llm":
        builder.span.role = "embedding" if operation == "embedding" else ""


def read_spring_ai(builder: SpanBuilder) -> None:
    """Read Spring AI's own spans. Its model calls follow the GenAI conventions."""
    if builder.set_kind(SPRING_AI_KINDS.get(builder.string("spring.ai.kind")), "spring-ai") == "skill":
        builder.take_short_text("name", "spring.ai.tool.definition.name")
        builder.take_short_text("call_id", "spring.ai.tool.call.id")
        builder.take_params("spring.ai.tool.call.arguments")
        builder.take_result("spring.ai.tool.call.result")
