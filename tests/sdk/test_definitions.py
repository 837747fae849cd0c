"""The SDK's reader of skill.yaml, and its agreement with the server's."""

from pathlib import Path

import pytest

from skillops.definitions import skill_yaml, yaml_json
from skillops.definitions import skill_yaml_rules as server_rules
from skillops.definitions.problems import ProblemLog
from skillops_sdk.loading import LoadError, definitions, skill_yaml_rules

SIX_KEYS = """
name: parcel_status
description: |
  功能：按运单号查询包裹位置。
version: 1.10
api:
  endpoint: parcel.status
  method: post
  parameters:
    - name: waybill
      type: string
      required: true
      description: 运单号
timeout: 3000
owner: team-logistics
"""
RICH = """
version: 007
risk: 高风险
idempotency: Read-Only
timeout: 1.5 秒
retry_on_timeout: no
depends_on: a，b
permission: [member, admin]
serial: yes
fallback: {retry: off, alternate: [b]}
max_result_bytes: 100
shared: &text {type: str, description: 2026}
parameters:
  - {name: channel, type: string, enum: [no, on, 007], aliases: {线上: on}, default: no}
  - {name: count, type: int, required: 是, minimum: 1, enum: [01, 2]}
  - {name: note, <<: *text}
  - {name: lines, type: list, items: {type: dict, properties: [{name: sku, type: text, required: true}]}}
aliases:
  count: {两个: 2}
result_schema: {total: float, paid: {type: bool, default: no}}
"""
SCHEMA = """
parameters:
  type: object
  required: [123]
  additionalProperties: false
  properties:
    123: {type: [string, "null"], pattern: 12}
    type: {$ref: "#/$defs/day"}
  $defs: {day: {type: string, format: date}}
"""


def agree(text, name="folder"):
    notes, ours = ProblemLog(), definitions.read(text.encode(), name)
    theirs = skill_yaml.read(f"{name}/skill.yaml", yaml_json.from_yaml(text), notes)
    stated = theirs.behaviour
    assert (ours.name, ours.version, ours.timeout_ms) == (
        theirs.name,
        theirs.declared_version,
        stated.timeout_ms or 30_000,
    )
    for key in ("description", "risk", "parameters", "result_schema", "aliases", "depends_on"):
        assert getattr(ours, key) == getattr(stated, key), key
    assert (ours.idempotency, ours.retry_on_timeout) == (
        stated.idempotency or "",
        stated.retry_on_timeout is not False,
    )
    return ours, theirs, notes


@pytest.mark.parametrize("text", [SIX_KEYS, RICH, SCHEMA, "parameters: []"], ids=range(4))
def test_it_reads_a_file_and_its_export_as_the_registry_does(text):
    ours, theirs, _ = agree(text)
    assert agree(skill_yaml.write(theirs))[0] == ours
    assert definitions.read(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), "folder") == ours


def test_the_registry_does_not_warn_about_the_sdks_own_keys():
    ours, _, notes = agree(RICH)
    assert (ours.permission, ours.serial, ours.max_result_bytes) == (("member", "admin"), True, 100)
    assert ours.fallback == definitions.Fallback(retry=False, alternate=("b",))
    assert [warning.field for warning in notes.warnings] == ["shared"]


@pytest.mark.slow
def test_it_agrees_on_the_public_tool_definitions(shared_data, member):
    editor = member("admin")
    paths = sorted((shared_data / "tool-definitions" / "function-tools").rglob("*.json"))
    paths += sorted((shared_data / "tool-definitions" / "mcp" / "captured").glob("*.json"))
    files = [
        {"path": f"{number}.json", "content": path.read_text("utf-8")} for number, path in enumerate(paths)
    ]
    assert (
        editor.post("registry/push", {"files": files, "baseline": True, "rate": ["*=low"]}).status_code < 300
    )
    exported = editor.get("registry/export")["files"]
    assert len([agree(file["content"]) for file in exported]) > 30


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "must be a mapping"),
        ("a: [", "not valid YAML at line 1"),
        ("risk: low\n\tname: x", "not valid YAML at line 2"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
        ("risk: low\nrisk: high", "gives `risk` twice"),
        ("timeout: 3\napi: {timeout: 4}", "gives `timeout` twice"),
        ("permissions: admin", "did you mean `permission`"),
        ("riks: high", "did you mean `risk`"),
        ("risk: severe", "`risk` in skill.yaml must be low, medium or high, not 'severe'"),
        ("timeout: 3.000", "`timeout` in skill.yaml must be whole milliseconds"),
        ("timeout: 0", "must be whole milliseconds"),
        ("name: a/b", "without a slash"),
        ("fallback: {retries: no}", "not retries"),
        ("parameters: [{name: a, type: money}]", "not valid JSON Schema"),
        ("parameters: {$ref: 'other.json'}", "not valid JSON Schema"),
        ("parameters: [{type: string}]", "a name of its own"),
        ("parameters: [{name: a, enum: [x], aliases: {y: z}}]", "not in its enum"),
        ("aliases: {a: {y: z}}", "no parameter"),
        ("name: !!python/name:os.system", "not valid YAML"),
        ("description: 退款".encode("gbk"), "not UTF-8"),
    ],
)
def test_a_bad_file_says_what_is_wrong(content, says):
    with pytest.raises(LoadError, match=says):
        definitions.read(content if isinstance(content, bytes) else content.encode(), "folder")


def test_the_server_and_the_sdk_have_one_source_for_their_rules():
    assert Path(server_rules.__file__).resolve() == Path(skill_yaml_rules.__file__).resolve()
