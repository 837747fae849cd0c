"""Reading definitions as people write them."""

import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillops.definitions import formats, parser, tool_lists
from skillops.definitions.manifest import Behaviour
from skillops.definitions.problems import ProblemLog
from tests.support.definitions import PARCEL, WAYBILL


def attempt(content, path="a/skill.yaml"):
    notes = ProblemLog()
    data = content if isinstance(content, bytes) else content.encode()
    return list(filter(None, formats.read(path, data, notes))), notes


def read(content, path="a/skill.yaml"):
    found, notes = attempt(content, path)
    assert notes.errors == []
    return found[0]


@pytest.mark.parametrize("text", [PARCEL, "\ufeff" + PARCEL.replace("\n", "\r\n"), f"---\n{PARCEL}---\n"])
def test_the_files_that_teams_have_load_unchanged(text):
    found = read(text)
    assert (found.name, found.version, found.details.owner) == ("parcel_status", "1.10", "team-logistics")
    assert found.behaviour == Behaviour(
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
    found = read("description: x\nlaunch_date: 2026/3/1\nsystems: [erp]\ndisplay_name: 007")
    assert (found.details.launch_date, found.details.display_name) == (date(2026, 3, 1), "007")
    assert (found.name, found.version) == ("a", read("description: x").version)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("string", ["no", "on", "010", "1.10", "true"]), ("integer", ["no", "on", 10, 1.1, True])],
)
def test_the_type_says_what_an_enum_holds(kind, expected):
    found = read(f"parameters: [{{name: on, type: {kind}, enum: [no, on, 010, 1.10, true]}}]")
    assert found.behaviour.parameters["properties"]["on"]["enum"] == expected


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "field", "words"),
    [
        ("riks: high", "riks", "Did you mean `risk`"),
        ("Risk: high", "Risk", "Did you mean `risk`"),
        ("api: {endpont: x}", "api.endpont", "`endpoint`"),
        ("parameters: [{name: a, requried: true}]", "parameters[0].requried", "`required`"),
        ("parameters: [{name: a, required:true}]", "parameters[0].required:true", "no value"),
        ("name: a\nrisk:\xa0high\nowner: b", "", "Line 2 has a non-breaking"),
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
        pytest.param(BOMB, "", "too large", id="aliases"),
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
def test_an_error_names_the_file_and_the_field(text, field, words):
    found, notes = attempt(text)
    (error,) = notes.errors
    assert (found, error.file, error.field) == ([], "a/skill.yaml", field)
    assert words in error.message


def test_skill_md_has_instructions_and_a_version_in_its_metadata():
    text = "---\r\nname: pdf\r\nmetadata:\r\n  version: 1.10\r\n---\r\n\r\n# PDF\r\n---\r\nFill it.\r\n"
    found = read(text, "pdf/SKILL.md")
    assert (found.version, found.behaviour.instructions) == ("1.10", "# PDF\n---\nFill it.")
    assert "Line 3" in attempt("---\nname: a\nname: b\n---\n", "a/SKILL.md")[1].errors[0].message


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


TRICKY = st.sampled_from(["no", "08", "1.10", "1e3", "~", "", "<<", "a\n---\nb", " a\n", "NULL"]) | st.text()
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TRICKY
)
KEYS = st.sampled_from([*parser.KEYS, "type", "enum", "properties", "items", "required", "metadata"])
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8)


@settings(max_examples=60)
@given(
    TRICKY, SCALARS, st.sampled_from(["string", "integer", "boolean"]), st.dictionaries(KEYS | TRICKY, JSON)
)
def test_what_is_written_as_a_folder_reads_back_the_same(text, default, kind, extra):
    parameters = {"type": "object", "properties": {text: {"type": kind, "default": default}}}
    data = {
        "name": "010",
        "description": text,
        "instructions": text,
        "parameters": parameters,
        "extra": extra,
    }
    manifest = parser.manifest(data)
    for file, write in formats.FOLDER_FORMATS.values():
        again = read(write(manifest), f"a/{file}")
        assert (again.name, again.version, again.behaviour) == ("010", manifest.version, manifest.behaviour)


@settings(max_examples=100)
@given(st.dictionaries(KEYS, JSON, max_size=3))
def test_any_json_gives_a_definition_or_an_error(data):
    for path, document in (("a/skill.json", data), ("t.json", {"tools": [{"name": "a", **data}]})):
        found, notes = attempt(json.dumps(document), path)
        assert found or notes.errors or notes.warnings


def test_folders_are_safe_and_distinct_whatever_skills_are_called():
    names = ["refund", "查询", "Pay", "pay", "..\\up", "C:x", "nul.txt", ".git", "end.", "-rf", "退" * 128]
    places = formats.folder_names(names)
    assert [name for name in names if places[name] == name] == ["refund", "查询"]
    assert len({place.lower() for place in places.values()}) == len(names)
    assert not any(set(place) & set("\\:.") or len(place.encode()) > 255 for place in places.values())
