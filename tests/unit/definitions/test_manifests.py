"""Reading definitions as people write them.

PARCEL is a sample skill.yaml, and WAYBILL is the JSON Schema of its parameters. A definition with no `name`
takes its folder's, which is "a" by default.
"""

import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillops.definitions import formats, parser, tool_lists
from skillops.definitions.manifest import Behaviour
from skillops.definitions.problems import ProblemLog
from skillops_sdk.loading import yaml_values
from tests.support.definitions import PARCEL, WAYBILL


def try_read(content, path="a/skill.yaml"):
    problems = ProblemLog()
    data = content if isinstance(content, bytes) else content.encode()
    return list(filter(None, formats.read(path, data, problems))), problems


def read(content, path="a/skill.yaml"):
    manifests, problems = try_read(content, path)
    assert problems.errors == []
    return manifests[0]


@pytest.mark.parametrize("text", [PARCEL, "\ufeff" + PARCEL.replace("\n", "\r\n"), f"---\n{PARCEL}---\n"])
def test_a_skill_yaml_loads_with_a_bom_crlf_or_document_markers(text):
    manifest = read(text)
    assert (manifest.name, manifest.version, manifest.details.owner) == (
        "parcel_status",
        "1.10",
        "team-logistics",
    )
    assert manifest.behaviour == Behaviour(
        description="功能：按运单号查询包裹位置。\n示例问题：我的快递到哪了？",
        endpoint="parcel.status",
        method="post",
        parameters=WAYBILL,
        timeout_ms=3000,
    )


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        (
            "parameters: [{name: waybill, type: str, required: y, description: 运单号}]",
            "parameters",
            WAYBILL,
        ),
        ("parameters: {waybill: {type: String, required: true, description: 运单号}}", "parameters", WAYBILL),
        (f"parameters: {json.dumps(WAYBILL)}", "parameters", WAYBILL),
        ("risk: High", "risk", "high"),
        ("risk: 中", "risk", "medium"),
        ("risk:", "risk", "unrated"),
        ("timeout: 3s", "timeout_ms", 3000),
        ("timeout: 1.5 秒", "timeout_ms", 1500),
        ("timeout_ms: 3,000", "timeout_ms", 3000),
        ("retry_on_timeout: no", "retry_on_timeout", False),
        ("idempotency: Read-only", "idempotency", "read_only"),
        ("result_version: 2.0", "result_version", "2.0"),
        ("depends_on: b，c", "depends_on", ("b", "c")),
        ("since: 2026-01-02\ntags: [no, 007, 7]", "extra", {"since": "2026-01-02", "tags": ["no", "007", 7]}),
        ("base: &b {endpoint: x, method: get}\napi: {<<: *b, method: put}", "method", "put"),
        ("parameters: [{name: n, enum: [1, 2], aliases: {one: 1}}]", "aliases", {"n": {"one": 1}}),
    ],
)
def test_fields_as_people_type_them(text, field, value):
    assert getattr(read(text).behaviour, field) == value


def test_details_make_no_new_version():
    manifest = read("description: x\nlaunch_date: 2026/3/1\nsystems: [erp]\ndisplay_name: 007")
    assert (manifest.details.launch_date, manifest.details.display_name) == (date(2026, 3, 1), "007")
    assert (manifest.name, manifest.version) == ("a", read("description: x").version)


@pytest.mark.parametrize(
    ("json_type", "expected"),
    [("string", ["no", "on", "010", "1.10", "true"]), ("integer", ["no", "on", 10, 1.1, True])],
)
def test_the_type_says_what_an_enum_holds(json_type, expected):
    manifest = read(f"parameters: [{{name: on, type: {json_type}, enum: [no, on, 010, 1.10, true]}}]")
    assert manifest.behaviour.parameters["properties"]["on"]["enum"] == expected


SPACED = """name: refund
description: |
  \u3000\u3000退款：30\xa0days.
  Note:\xa0paid orders only.
risk: high # money
depends_on: [orders, payments]
api:
  parameters:
    - name: id
      type: "string"
"""


@pytest.mark.parametrize("space", ["\xa0", "\u3000", "\u202f"])
def test_odd_spaces_separate_like_plain_ones_and_stay_inside_text(space):
    head, _, tail = SPACED.partition("risk")
    pasted = head.replace(": ", f":{space}") + f"risk{tail}".replace(" ", space).replace("\n", f"{space}\n")
    assert read(pasted) == read(SPACED)
    assert read(pasted).behaviour.description == "退款：30\xa0days.\nNote:\xa0paid orders only."
    assert read(f"---{space}\n{pasted}---\n", "a/SKILL.md").behaviour == read(SPACED).behaviour
    assert yaml_values.load(pasted.encode()) == yaml_values.load(SPACED.encode())


@pytest.mark.parametrize(
    "prose",
    [
        "Three steps: tests, notes and tags.",
        "Use when it's asked for:",
        "Checks a release.\n  Triggers: issue #12",
        '"Ship it" or "release"',
        "`git tag` and more",
        "[Beta] Checks a release",
        "*Always* use this",
        "@team: reviews",
    ],
)
def test_front_matter_takes_prose_that_is_not_valid_yaml(prose):
    text = f"---\ndescription: {prose}\nargument-hint: [pr] [level]\ndepends_on: [b]\n---\nSteps."
    [manifest], problems = try_read(text, "a/SKILL.md")
    assert manifest.behaviour == Behaviour(
        description=prose.replace("\n  ", " "),
        depends_on=("b",),
        instructions="Steps.",
        extra={"argument-hint": "[pr] [level]"},
    )
    assert [warning.field for warning in problems.warnings] == ["description, argument-hint"]


@pytest.mark.parametrize("lines", ["description: Refunds.\n  risk: high", "depends_on: [a, b"])
def test_front_matter_with_a_broken_setting_is_still_refused(lines):
    manifests, problems = try_read(f"---\n{lines}\n---\n", "a/SKILL.md")
    assert manifests == [] and "Line" in problems.errors[0].message


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "field", "phrase"),
    [
        ("riks: high", "riks", "Did you mean `risk`"),
        ("Risk: high", "Risk", "Did you mean `risk`"),
        ("api: {endpont: x}", "api.endpont", "`endpoint`"),
        ("parameters: [{name: a, requried: true}]", "parameters[0].requried", "`required`"),
        ("parameters: [{name: a, required:true}]", "parameters[0].required:true", "no value"),
        ("name:a\nrisk: high", "", "Line 1 needs a space"),
        ("name：a\nrisk: high", "", "Line 1 has a full-width colon"),
        ("description: Use when: asked", "", "quote the text"),
        ("risk: severe", "risk", "low, medium, high"),
        ("risk: low\nrisk: high", "risk", "Line 2"),
        ("timeout: 1.5", "timeout", "whole milliseconds"),
        ("timeout: 3.000", "timeout", "whole milliseconds"),
        ("launch_date: 01/02/2026", "launch_date", "year first"),
        ("launch_date: 2026-02-30", "launch_date", "year first"),
        ("version: a/b", "version", "without a slash"),
        ("api:\n\tendpoint: x", "", "Line 2 is indented with a tab"),
        ("name: a\nrisk：high\nowner: b", "", "Line 2 has a full-width colon"),
        ("description: 退款".encode("gbk"), "", "UTF-8"),
        pytest.param(ALIAS_BOMB, "", "too large", id="aliases"),
        pytest.param("a: " + "[" * 200, "", "nested", id="depth"),
        ("a: &a [*a]", "", "anchor"),
        ("", "", "mapping"),
        ("api: {parameters: []}\nparameters: []", "api.parameters", "Keep one"),
        ("parameters: [{name: a}, {name: a}]", "parameters[1].name", "of its own"),
        ("parameters: [{name: a, type: strng}]", "parameters.properties.a.type", "not 'strng'"),
        ("result_schema: {$ref: 'urn:example:order'}", "result_schema", "nothing is fetched"),
        ("parameters: [{name: a, enum: [x]}]\naliases: {a: {y: z}}", "aliases.a.y", "enum"),
    ],
)
def test_an_error_names_the_file_and_the_field(text, field, phrase):
    manifests, problems = try_read(text)
    (error,) = problems.errors
    assert (manifests, error.file, error.field) == ([], "a/skill.yaml", field)
    assert phrase in error.message


def test_skill_md_has_instructions_and_a_version_in_its_metadata():
    text = "---\r\nname: pdf\r\nmetadata:\r\n  version: 1.10\r\n---\r\n\r\n# PDF\r\n---\r\nFill it.\r\n"
    manifest = read(text, "pdf/SKILL.md")
    assert (manifest.version, manifest.behaviour.instructions) == ("1.10", "# PDF\n---\nFill it.")
    assert "Line 3" in try_read("---\nname: a\nname: b\n---\n", "a/SKILL.md")[1].errors[0].message


def test_every_shape_of_tool_list_gives_the_same_version():
    tool = {"name": "parcel", "description": "Finds it"}
    shapes = [
        {"tools": [tool | {"inputSchema": WAYBILL, "title": "Parcel"}]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [tool | {"inputSchema": WAYBILL}]}},
        [{"type": "function", "function": tool | {"parameters": WAYBILL}}],
        {"model": "m", "tools": [{"type": "web_search"}, tool | {"type": "function", "parameters": WAYBILL}]},
        [tool | {"input_schema": WAYBILL}],
    ]
    expected = Behaviour(description="Finds it", parameters=WAYBILL)
    assert [read(json.dumps(shape), "t.json").behaviour for shape in shapes] == [expected] * 5


@pytest.mark.parametrize(
    ("hints", "level"),
    [
        ({"readOnlyHint": True, "destructiveHint": True}, "low"),
        ({"destructiveHint": False}, "medium"),
        ({"readOnlyHint": False}, "high"),
        ({"title": "Only a title"}, None),
    ],
)
def test_mcp_takes_a_tool_to_be_destructive_unless_it_says_otherwise(hints, level):
    behaviour = read(json.dumps([{"name": "a", "inputSchema": {}, "annotations": hints}]), "t.json").behaviour
    assert (behaviour.risk, (tool_lists.suggested_risk(behaviour) or [None])[0]) == ("unrated", level)


TRICKY_TEXT = (
    st.sampled_from(["no", "08", "1.10", "1e3", "~", "", "<<", "a\n---\nb", " a\n", "NULL", "\u3000a:\xa0"])
    | st.text()
)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TRICKY_TEXT
)
KEYS = st.sampled_from([*parser.KEYS, "type", "enum", "properties", "items", "required", "metadata"])
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8)


@settings(max_examples=60)
@given(
    TRICKY_TEXT,
    SCALARS,
    st.sampled_from(["string", "integer", "boolean"]),
    st.dictionaries(KEYS | TRICKY_TEXT, JSON),
)
def test_what_is_written_as_a_folder_reads_back_the_same(text, default, json_type, extra):
    parameters = {"type": "object", "properties": {text: {"type": json_type, "default": default}}}
    data = {
        "name": "010",
        "description": text,
        "instructions": text,
        "parameters": parameters,
        "extra": extra,
    }
    manifest = parser.manifest(data)
    for file, write in formats.FOLDER_FORMATS.values():
        reread = read(write(manifest), f"a/{file}")
        assert (reread.name, reread.version, reread.behaviour) == (
            "010",
            manifest.version,
            manifest.behaviour,
        )


@settings(max_examples=100)
@given(st.dictionaries(KEYS, JSON, max_size=3))
def test_any_json_gives_a_definition_or_an_error(data):
    for path, document in (("a/skill.json", data), ("t.json", {"tools": [{"name": "a", **data}]})):
        manifests, problems = try_read(json.dumps(document), path)
        assert manifests or problems.errors or problems.warnings


def test_folders_are_safe_and_distinct_whatever_skills_are_called():
    names = ["refund", "查询", "Pay", "pay", "..\\up", "C:x", "nul.txt", ".git", "end.", "-rf", "退" * 128]
    folders = formats.folder_names(names)
    assert [name for name in names if folders[name] == name] == ["refund", "查询"]
    assert len({folder.lower() for folder in folders.values()}) == len(names)
    assert not any(set(folder) & set("\\:.") or len(folder.encode()) > 255 for folder in folders.values())
