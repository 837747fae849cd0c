"""The SDK's reader of skill.yaml, and its agreement with the server's."""

from pathlib import Path

import pytest

from skillops.definitions import skill_yaml, yaml_json
from skillops.definitions import skill_yaml_rules as server_rules
from skillops.definitions.problems import ProblemLog
from skillops_sdk.loading import LoadError, definitions, skill_yaml_rules

BASIC_YAML = """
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
UNUSUAL_SPELLINGS_YAML = """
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
JSON_SCHEMA_YAML = """
parameters:
  type: object
  required: [123]
  additionalProperties: false
  properties:
    123: {type: [string, "null"], pattern: 12}
    type: {$ref: "#/$defs/day"}
  $defs: {day: {type: string, format: date}}
"""


def assert_parsers_agree(text, name="folder"):
    """Returns the SDK's definition, the server's manifest, and the problems that the server logged."""
    problems, sdk_definition = ProblemLog(), definitions.read(text.encode(), name)
    manifest = skill_yaml.read(f"{name}/skill.yaml", yaml_json.from_yaml(text), problems)
    behaviour = manifest.behaviour
    assert (sdk_definition.name, sdk_definition.version, sdk_definition.timeout_ms) == (
        manifest.name,
        manifest.declared_version,
        behaviour.timeout_ms or 30_000,  # the SDK's default
    )
    for key in ("description", "risk", "parameters", "result_schema", "aliases", "depends_on"):
        assert getattr(sdk_definition, key) == getattr(behaviour, key), key
    assert (sdk_definition.idempotency, sdk_definition.retry_on_timeout) == (
        behaviour.idempotency or "",
        behaviour.retry_on_timeout is not False,
    )
    return sdk_definition, manifest, problems


@pytest.mark.parametrize(
    "text", [BASIC_YAML, UNUSUAL_SPELLINGS_YAML, JSON_SCHEMA_YAML, "parameters: []"], ids=range(4)
)
def test_the_sdk_reads_a_file_and_its_export_as_the_registry_does(text):
    sdk_definition, manifest, _ = assert_parsers_agree(text)
    assert assert_parsers_agree(skill_yaml.write(manifest))[0] == sdk_definition
    assert definitions.read(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), "folder") == sdk_definition


def test_the_registry_does_not_warn_about_the_sdks_own_keys():
    sdk_definition, _, problems = assert_parsers_agree(UNUSUAL_SPELLINGS_YAML)
    assert (sdk_definition.permission, sdk_definition.serial, sdk_definition.max_result_bytes) == (
        ("member", "admin"),
        True,
        100,
    )
    assert sdk_definition.fallback == definitions.Fallback(retry=False, alternate=("b",))
    assert [warning.field for warning in problems.warnings] == ["shared"]


@pytest.mark.slow
def test_the_parsers_agree_on_the_public_tool_definitions(shared_data, member):
    admin = member("admin")
    paths = sorted((shared_data / "tool-definitions" / "function-tools").rglob("*.json"))
    paths += sorted((shared_data / "tool-definitions" / "mcp" / "captured").glob("*.json"))
    files = [
        {"path": f"{number}.json", "content": path.read_text("utf-8")} for number, path in enumerate(paths)
    ]
    assert (
        admin.post("registry/push", {"files": files, "baseline": True, "rate": ["*=low"]}).status_code < 300
    )
    exported_files = admin.get("registry/export")["files"]
    assert len([assert_parsers_agree(file["content"]) for file in exported_files]) > 30


@pytest.mark.parametrize(
    ("content", "message"),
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
def test_a_bad_file_says_what_is_wrong(content, message):
    with pytest.raises(LoadError, match=message):
        definitions.read(content if isinstance(content, bytes) else content.encode(), "folder")


def test_the_server_and_the_sdk_have_one_source_for_their_rules():
    assert Path(server_rules.__file__).resolve() == Path(skill_yaml_rules.__file__).resolve()
