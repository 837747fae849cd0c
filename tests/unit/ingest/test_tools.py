"""Reading the tools that spans define, and what assembly does with them."""

import json

import pytest

from ingest.common import tools
from skillops.registry.tool_definition import ToolDefinition
from tests.support.assembly import call, calls, failure, llm, rows, span

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "weather", "description": "Gets the weather", "parameters": SCHEMA}
NAMED = {"name": "weather", "description": "Gets the weather"}
OPENAI = {"type": "function", "function": TOOL}
GEMINI = NAMED | {"parameters": {**SCHEMA, "type": "OBJECT", "properties": {"city": {"type": "STRING"}}}}
BEDROCK = {"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}}
MASK = "[phone#0123456789abcd]"
text = json.dumps


def offer(*listed):
    return text({"gen_ai.tool.definitions": listed})


def definition(schema, description="Gets the weather"):
    return ToolDefinition(description, text(schema))


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.tool.definitions": [TOOL]},
        {"gen_ai.tool.definitions": text([OPENAI])},
        {"gen_ai.tool.definitions": text([NAMED | {"input_schema": SCHEMA}])},
        {"gen_ai.tool.definitions": text([BEDROCK])},
        {"llm.tools.0.tool.json_schema": text(OPENAI)},
        {"llm.invocation_parameters": text({"model": "m", "tools": [OPENAI]})},
        {"llm.invocation_parameters": text({"functions": [TOOL]})},
        {"input.value": text({"messages": [], "toolConfig": {"tools": [BEDROCK]}})},
        {"ai.prompt.tools": [text(NAMED | {"inputSchema": SCHEMA})]},
        {
            f"llm.request.functions.0.{key}": text(SCHEMA) if value is SCHEMA else value
            for key, value in TOOL.items()
        },
        {"langfuse.observation.input": text({"messages": [], "tools": [OPENAI]})},
        {"gcp.vertex.agent.llm_request": text({"config": {"tools": [{"function_declarations": [GEMINI]}]}})},
        {"model_request_parameters": text({"function_tools": [NAMED | {"parameters_json_schema": SCHEMA}]})},
        {"gen_ai.agent.tools": '["weather"]', "gen_ai.tool.definitions": [NAMED, TOOL]},
    ],
)
def test_a_list_in_each_format(attributes):
    defined = tools.defined_by(llm("m", attributes=text(attributes)))
    assert defined.is_complete
    assert {name: (tool.description, tool.parameters) for name, tool in defined.items()} == {
        "weather": ("Gets the weather", SCHEMA)
    }


@pytest.mark.parametrize(
    ("description_key", "schema_key", "schema", "expected"),
    [
        ("tool.description", "tool.parameters", SCHEMA, SCHEMA),
        ("gen_ai.tool.description", "gen_ai.tool.json_schema", SCHEMA, SCHEMA),
        ("tool.description", "tool.json_schema", OPENAI, SCHEMA),
        ("spring.ai.tool.definition.description", "spring.ai.tool.definition.schema", SCHEMA, SCHEMA),
        ("tool.description", "tool.parameters", {"city": "Oslo"}, None),  # Agno sends the call's params
        ("tool.description", "tool.parameters", {"name": "weather", "description": "my secret"}, None),
        ("tool.description", "tool.parameters", {"type": "object", "id": 7}, None),
        ("tool.description", "tool.parameters", {"properties": {"email": {"value": "a@b.cn"}}}, None),
    ],
)
def test_a_tool_spans_own_definition(description_key, schema_key, schema, expected):
    attributes = text({description_key: "Gets the weather", schema_key: text(schema)})
    defined = tools.defined_by(call("s", attributes=attributes))
    assert not defined.is_complete
    assert (defined["weather"].description, defined["weather"].parameters) == ("Gets the weather", expected)


@pytest.mark.parametrize("value", ["[{", 7, None, [[], 3, {"name": 1}], {"function": "x"}, "[" * 5000, ["["]])
def test_unreadable_lists_define_nothing(value):
    keys = ("gen_ai.tool.definitions", "llm.invocation_parameters", "llm.tools.0.tool.json_schema")
    assert tools.defined_by(llm("m", attributes=text(dict.fromkeys(keys, value)))) == {}


def test_an_applications_own_input_defines_nothing():
    attributes = text({"input.value": text({"tools": ["hammer"]})})
    assert not tools.defined_by(span("a", kind="agent", attributes=attributes))
    assert not tools.defined_by(call("s", attributes=attributes))


def trip(days, **keywords):
    return {"type": "object", "properties": {"title": {"type": "string"}, "days": days}} | keywords


@pytest.mark.parametrize(
    "schema",
    [
        {
            "required": ["title"],
            **trip({"type": "integer", "title": "Days"}),
            "$schema": "x",
            "title": "Trip",
        },
        trip({"type": ["integer", "null"]}, required=["days", "title"], additionalProperties=False),
        trip({"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}, required=["title"]),
        trip({"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1}, required=["title"]),
        trip({"$ref": "#/$defs/d"}, required=["title"], **{"$defs": {"d": {"type": "integer"}}}),
        trip({"type": "integer", "description": "Parameter days"}, required=["title"], description="Gets"),
    ],
)
def test_what_frameworks_add_makes_no_new_definition(schema):
    plain = definition(trip({"type": "integer"}, required=["title"]))
    assert definition(schema, " Gets the\n  weather").digest == plain.digest


def test_real_differences_make_new_definitions():
    days = {"type": "integer"}
    schemas = [
        trip(days),
        trip(days, required=["days"]),
        trip({"type": "number"}),
        trip(days | {"maximum": 7}),
        trip(days | {"description": "How long"}),
        {"type": "object", "properties": {"days": days}},  # a field named `title` is not noise
        trip({"$ref": "#"}),
    ]
    definitions = [*map(definition, schemas), definition(trip(days), "Gets the forecast")]
    assert len({each.digest for each in definitions}) == len(definitions)
    assert sum(a.agrees_with(b) for a in definitions for b in definitions) == len(definitions)


def test_a_masked_copy_agrees_with_its_original():
    def with_phone(phone, verb="Call"):
        return definition(trip({"enum": [phone, "none"]}), f"{verb} {phone} first")

    assert with_phone(MASK).agrees_with(with_phone("13800138000"))
    assert not with_phone(MASK).agrees_with(with_phone("13800138000", "Text"))


def test_a_call_gets_the_names_that_its_chooser_was_offered():
    def candidates(*spans):
        return calls(*spans)["s"].candidates

    both, chosen = offer(TOOL, {"name": "orders"}, {"name": "transfer_to_agent"}), call("s", "a", at=20)
    chooser, names = llm("m", "a", asks=["weather"]), '["weather","orders"]'
    offered = llm("m", "a", asks=["weather"], attributes=both)
    assert candidates(offered, chosen) == names
    assert candidates(span("a", kind="agent", attributes=both), chooser, chosen) == names
    assert candidates(chooser, llm("inner", "m", ms=50, attributes=both), chosen) == names
    assert candidates(offered, call("s", at=20, candidates='["x"]')) == '["x"]'
    assert candidates(chooser, call("s", at=20, attributes=text({"tool.description": "Gets"}))) == ""
    with_gap = text({"llm.tools.3.tool.json_schema": text(OPENAI)})
    assert candidates(llm("m", asks=["weather"], attributes=with_gap), chosen) == ""


def finding_kinds(*spans):
    return [kind for row in rows(spans).findings for kind in row.kinds]


def test_only_a_name_that_the_model_made_up_is_unknown():
    def kinds(asked_for, name):
        chooser = llm("m", asks=[("c", asked_for)], attributes=offer(TOOL))
        return finding_kinds(chooser, failure("s", skill=name, at=20, call_id="c"))

    assert kinds("wether", "wether") == ["unknown_skill"]
    assert kinds("weather", "weather") == []
    assert kinds("weather", "WeatherPlugin.run") == []


@pytest.mark.parametrize(
    ("rule", "value", "is_invalid"),
    [
        ({"type": "integer"}, MASK, False),
        ({"type": "string", "maxLength": 11}, MASK, False),
        ({"minLength": 40}, f"a {MASK}", False),
        ({"pattern": r"^\d+$"}, MASK, False),
        ({"enum": ["13800138000"]}, MASK, False),
        ({"required": ["13800138000"]}, {MASK: 1}, False),
        ({"enum": [MASK]}, "13800138000", False),
        ({"required": ["zip"]}, {"phone": MASK}, True),
        ({"type": "string", "description": f"Such as {MASK}"}, 7, True),
    ],
)
def test_a_mask_without_a_note_never_makes_params_invalid(rule, value, is_invalid):
    chooser = llm(
        "m", asks=["weather"], attributes=offer(TOOL | {"parameters": {"properties": {"to": rule}}})
    )
    kinds = finding_kinds(chooser, call("s", at=20, params=text({"to": value})))
    assert kinds == ["invalid_params"] * is_invalid
