"""Pushing definitions, recording them as the baseline, and exporting the catalogue.

On a `GovernedSkill`, `do` asserts that an action applies at once, and `ask` that it waits for approval.
`GovernedSkill` is named "refund" and registers high-risk versions, unless a test says otherwise.
PARCEL is a sample skill.yaml of parcel_status 1.10, and WAYBILL is the JSON Schema of its parameters.
"""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from skillops.core.errors import InvalidRequest
from skillops.definitions import formats, source_files
from skillops.publishing.management.commands import registry
from tests.support.definitions import PARCEL, WAYBILL
from tests.support.governance import GovernedSkill

YAML_WITH_EVERY_FIELD = f"""{PARCEL}
risk: low
display_name: 包裹查询
systems: [wms]
launch_date: 2026-03-01
idempotency: read_only
retry_on_timeout: true
depends_on: [login]
result_schema: [{{name: place, type: string}}]
result_version: 2
aliases: {{waybill: {{无: none}}}}
tags: [a]
"""


def try_push(member, files, **options):
    file_list = [{"path": path, "content": content} for path, content in files.items()]
    return member.post("registry/push", {"files": file_list, **options})


def push(member, files, **options):
    response = try_push(member, files, **options)
    assert response.status_code == 200, response.content
    return response.json()


def outcomes(answer):
    return [item["outcome"] for item in answer["results"]]


def tool_list_file(*names, **fields):
    return {"tools.json": json.dumps([{"name": name, "inputSchema": WAYBILL, **fields} for name in names])}


def exported(member, format_name, **query):
    answer = member.get("registry/export", format=format_name, **query)
    if format_name in formats.FOLDER_FORMATS:
        return {file["path"]: file["content"] for file in answer["files"]}
    return {"tools.json": json.dumps(answer)}


def test_a_push_exposes_nothing_and_a_repeat_or_a_dry_run_changes_nothing(admin, project):
    files = {
        "parcel/skill.yaml": PARCEL,
        "LICENSE": "MIT",
        **tool_list_file("find", annotations={"readOnlyHint": True}),
    }
    entry_count = project.audit_entries.count()
    assert outcomes(push(admin, files, dry_run=True)) == ["new_skill"] * 2
    assert (project.skills.count(), project.audit_entries.count()) == (0, entry_count)
    answer = push(admin, files)
    assert [item["suggested_risk"] for item in answer["results"]] == ["low", None]
    assert "exposes nothing" in answer["next_steps"][0]
    assert admin.get("skills/find")["state"] == "offline"
    entry_count = project.audit_entries.count()
    assert push(admin, files)["detail"].startswith("Nothing changed")
    assert project.audit_entries.count() == entry_count


def test_all_errors_are_listed_and_nothing_is_applied(admin, project):
    push(admin, {"parcel/skill.yaml": PARCEL})
    response = try_push(
        admin,
        {
            "a/skill.yaml": "riks: high\ntimeout: soon",
            "b/skill.yaml": "name: b\nversion: 1",
            "c/skill.yaml": "name: b\nversion: 1\ndescription: Another",
            "parcel/skill.yaml": PARCEL.replace("3000", "4000"),
            **tool_list_file("pay", inputSchema={"type": "objekt"}),
        },
    )
    assert response.status_code == 400
    assert [(item["file"], item["field"]) for item in response.json()["problems"]] == [
        ("a/skill.yaml", "riks"),
        ("a/skill.yaml", "timeout"),
        ("c/skill.yaml", "version"),
        ("tools.json", "[pay].inputSchema.type"),
        ("parcel/skill.yaml", "version"),
    ]
    assert [skill.name for skill in project.skills.all()] == ["parcel_status"]


def test_several_numbered_versions_of_a_skill_give_no_warning(admin):
    answer = push(
        admin, {f"a-{n}/skill.yaml": f"name: a\nversion: {n}.0\ndescription: No. {n}" for n in (1, 2)}
    )
    assert (outcomes(answer), answer["warnings"]) == (["new_skill", "new_version"], [])


def test_one_name_in_several_files_gives_the_same_result_in_any_order(admin):
    files = {
        f"{n}.json": tool_list_file("a", title=f"Title {n}", description=f"{n % 2}")["tools.json"]
        for n in range(3)
    }
    answer = push(admin, files)
    assert outcomes(answer) == ["new_skill", "new_version"]
    assert "0.json, 1.json" in answer["warnings"][0]["message"]
    assert outcomes(push(admin, dict(reversed(files.items())))) == ["unchanged"] * 2


def test_the_named_author_cannot_approve(member):
    ci, ann, bob = member("editor", "ci"), member("approver", "ann"), member("approver", "bob")
    files = {"refund/skill.yaml": "version: 1\nrisk: high"}
    assert push(ci, files, author="nobody", dry_run=True)["warnings"][0]["field"] == "author"
    assert push(ci, files, author="Ann <ann@example.com>")["warnings"] == []
    change = GovernedSkill(ci).ask("rollout", version="1", stage="full")
    assert [item.post(f"changes/{change}/approve").status_code for item in (ann, bob)] == [403, 200]


def test_a_first_push_records_the_baseline_and_rates_by_pattern(admin, member, project):
    names = [f"pay_{n}" for n in range(14)] + [f"get_{n}" for n in range(45)]
    files = {f"{name}/skill.yaml": "version: 1.0" for name in names} | {"wipe/skill.yaml": "risk: high"}
    options = {"baseline": True, "rate": ["pay_*=high", "*=low"]}
    assert try_push(member("editor"), files, **options).status_code == 403
    assert "matches no skill" in try_push(admin, files, baseline=True, rate=["pya_*=high"]).json()["detail"]

    answer = push(admin, files, **options)
    assert "15 high, 0 medium, 45 low, 0 unrated" in answer["detail"]
    assert answer["next_steps"][-1].endswith(f"http://testserver/p/{project.slug}/settings/members")
    assert {item["state"] for item in admin.get("skills")["results"]} == {"online"}
    assert project.audit_entries.filter(action="skill.baseline").count() == 60

    member("approver")
    entry_count = project.audit_entries.count()
    repeat = push(admin, files, **options)
    assert (repeat["baseline"], repeat["next_steps"]) == ("unchanged", [])
    for response in (
        try_push(admin, files, baseline=True, rate=["*=low"]),
        try_push(admin, tool_list_file("x"), baseline=True),
    ):
        assert (response.status_code, "baseline was recorded on" in response.json()["detail"]) == (409, True)
    assert project.audit_entries.count() == entry_count

    push(admin, {"pay_0/skill.yaml": "version: 1.1"})
    GovernedSkill(admin, "pay_0").ask("rollout", version="1.1", stage="full")


def test_a_baseline_takes_the_highest_version_and_leaves_governed_skills_out(admin):
    in_rollout = GovernedSkill(admin, "off")
    in_rollout.register("1", risk="low")
    in_rollout.do("rollout", version="1", stage="internal")
    files = {f"{item}.yaml": f"name: a\nversion: {item}" for item in ("1.9", "1.10", "1.10-rc1")}
    answer = push(admin, files | {"off/skill.yaml": "version: 2"}, baseline=True)
    assert [(item["name"], item["version"]) for item in answer["results"] if item["stable"]] == [
        ("a", "1.10")
    ]
    assert "leaves it out" in answer["warnings"][-1]["message"]


def test_export_then_push_changes_nothing_in_any_format(admin, project):
    files = {
        "parcel/skill.yaml": YAML_WITH_EVERY_FIELD,
        "pdf/SKILL.md": "---\ndescription: Fills forms\nlicense: MIT\n---\nRead it first.",
        "bare/skill.yaml": "name: 'a: b?'",
        **tool_list_file("find", title="Find", annotations={"readOnlyHint": True}, outputSchema=WAYBILL),
    }
    push(admin, files, baseline=True, rate=["find=suggested"])
    entry_count = project.audit_entries.count()
    for name in formats.NAMES:
        assert outcomes(push(admin, exported(admin, name))) == ["unchanged"] * 4, name
    assert project.audit_entries.count() == entry_count
    assert exported(admin, "skill-md")["pdf/SKILL.md"] == (
        "---\nname: pdf\ndescription: Fills forms\nlicense: MIT\n---\n\nRead it first.\n"
    )
    assert outcomes(push(admin, tool_list_file("find", annotations={"readOnlyHint": False}))) == [
        "new_version"
    ]


def test_a_runtime_exports_what_one_user_gets(admin, member):
    skill, runtime = GovernedSkill(admin), member("runtime")
    for version, step in (("1", {"stage": "full"}), ("2", {"stage": "whitelist", "whitelist": ["007"]})):
        skill.register(version, risk="low", description=f"v{version}")
        skill.do("rollout", version=version, **step)
    GovernedSkill(admin, "unreleased").register("1")

    def exported_descriptions(**query):
        return [tool["description"] for tool in runtime.get("registry/export", format="anthropic", **query)]

    assert (
        exported_descriptions(),
        exported_descriptions(user_id="7"),
        exported_descriptions(user_id="007"),
    ) == (["v1"], ["v1"], ["v2"])
    skill.do("offline")
    assert exported_descriptions() == exported_descriptions(user_id="007") == []


@pytest.mark.slow
def test_all_the_public_definitions_load_in_one_push(admin, shared_data):
    collected, _skipped = source_files.collect([shared_data / "tool-definitions"])
    files = {file.path: file.content.decode() for file in collected}
    answer = push(admin, files, baseline=True)
    assert {item["file"] for item in answer["results"]} <= files.keys()
    assert len({item["name"] for item in answer["results"]}) == 174 + 26  # tools, and SKILL.md folders
    for name in ("skill-yaml", "mcp"):
        assert set(outcomes(push(admin, exported(admin, name)))) == {"unchanged"}


def test_a_page_uploads_files_with_their_paths(admin):
    def upload(count, **fields):
        files = [SimpleUploadedFile("skill.yaml", b"risk: low") for _ in range(count)]
        return admin.api.post("/api/v1/registry/push", {"files": files, **fields})

    answer = upload(
        2, paths=["a/skill.yaml", "b\\skill.yaml"], baseline="on", rate="a=high\r\nb=中\r\n"
    ).json()
    assert [(item["name"], item["risk"]) for item in answer["results"]] == [("a", "high"), ("b", "medium")]
    assert upload(source_files.MAX_FILES + 1).status_code == 413


def test_oversized_or_empty_pushes_are_refused(admin, project):
    assert (
        try_push(admin, tool_list_file(*map(str, range(source_files.MAX_DEFINITIONS + 1)))).status_code == 413
    )
    assert try_push(admin, {"a.json": " " * (source_files.MAX_FILE_BYTES + 1)}).status_code == 413
    assert "at most 1 MiB" in try_push(admin, tool_list_file("a", description="x" * 2**20)).json()["detail"]
    assert "No definition was found" in try_push(admin, {"package.json": '{"name": "a"}'}).json()["detail"]


def test_the_versions_route_reads_a_manifest(admin):
    assert admin.post("skills/a/versions", '{"version": 1.10, "risk": "low"}').json()["version"] == "1.10"
    assert admin.post("skills/a/versions", {"version": 2, "name": "a"}).json()["version"] == "2"
    refusal = admin.post("skills/a/versions", {"version": "3", "name": "b"})
    assert (refusal.status_code, refusal.json()["field"]) == (400, "name")
    assert [admin.post("skills/a/versions", body).status_code for body in ("", "[]", "{", b"\xff")] == [
        400
    ] * 4


def test_a_folder_is_searched_for_definitions_only(tmp_path):
    names = ["a/SKILL.md", "a/assets/form.json", "b/skill.yaml", "ci.yaml", ".git/x.json", "tools.json"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    files, skipped = source_files.collect([tmp_path, tmp_path / "b"])
    definitions = ("a/SKILL.md", "b/skill.yaml", "tools.json")
    assert [file.path for file in files] == [str(tmp_path / name) for name in definitions]
    assert skipped == [tmp_path / "ci.yaml"]
    with pytest.raises(InvalidRequest, match="No such file"):
        source_files.collect([tmp_path / "absent"])
    with pytest.raises(InvalidRequest, match="new or empty"):
        registry.write_folders(tmp_path, [])


def test_the_commands_against_a_real_server(server, tmp_path):
    token = server.api(project="definitions").token

    def run(*arguments):
        remote = ("--url", server.url, "--token", token)
        return server.run(
            "registry", *arguments, *remote, check=False, SKILLOPS_DATA_DIR=str(tmp_path / "data")
        )

    (tmp_path / "skill.yaml").write_bytes(PARCEL.encode("gbk"))
    failed = run("push", tmp_path)
    assert (failed.returncode, "skill.yaml: The file is not in UTF-8" in failed.stderr) == (1, True)
    (tmp_path / "skill.yaml").write_bytes(PARCEL.encode())
    printed = run("push", tmp_path, "--baseline", "--rate", "*=high").stdout
    assert printed.split()[:6] == ["new", "skill", "parcel_status", "1.10", "high", "stable"]
    assert printed.endswith(f"{server.url}/p/definitions/settings/members\n")
    assert run("export", "--out", tmp_path / "out").returncode == 0
    assert "version: '1.10'" in (tmp_path / "out" / "parcel_status" / "skill.yaml").read_text("utf-8")
    assert not (tmp_path / "data").exists()
