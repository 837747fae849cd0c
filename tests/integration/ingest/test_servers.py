"""Two MCP servers that each have a tool `search`, in traffic and in pushed tool lists."""

import json
import re

import msgspec
import pytest
from django.core.management import call_command

from ingest.process import pipeline, reprocessing, servers
from skillops.core.times import SECOND, to_us
from skillops.telemetry import servers as server_tools
from skillops.telemetry.spans import AnsweredCall, Span
from tests.support.members import T0, consume, event, model_call


def search(span_id, server, **fields):
    return event(span_id, "search", server=server, **fields)


def calls_by_skill(member):
    return {name: row["calls"] for name, row in member.skills().items()}


def tool_list(*names, description, **head):
    tools = [{"name": name, "description": description, "inputSchema": {"type": "object"}} for name in names]
    return json.dumps({**head, "tools": tools})


def versioned(tools, version):
    return tools.replace('"inputSchema"', f'"version": "{version}", "inputSchema"')


def push(member, files, **options):
    file_list = [{"path": path, "content": content} for path, content in files.items()]
    response = member.post("registry/push", {"files": file_list, **options})
    assert response.status_code == 200, response.content
    return {entry["name"]: entry["outcome"] for entry in response.json()["results"]}


@pytest.mark.slow
def test_a_second_servers_tool_is_another_skill_until_the_server_is_known_as_renamed(admin, project):
    offer = ["search", "fetch"]
    admin.send(search("a", "crm", trace_id="t0"), search("b", None, trace_id="t0"))
    admin.send(
        search("a", "crm", at=1, status="failed", error_message="down", candidates=offer),
        model_call("m", 10, at=2),
        search("b", "wiki", at=3, status="failed", error_message="down", candidates=offer),
        search("c", "wiki", at=4, fallback="retry", fallback_of="b"),
    )
    assert calls_by_skill(admin) == {"search": 3, "wiki__search": 2}
    calls = admin.calls()
    assert calls["a"]["next_decision"]["action"] == "call_skill"
    assert calls["a"]["next_decision"]["skill"] == "wiki__search"
    assert calls["b"]["candidates"] == ["search", "wiki__search", "fetch"]

    call_command("servers", "assign", "crm", "search", "contacts", project=project.name)
    reprocessing.work()
    assert calls_by_skill(admin) == {"search": 1, "contacts": 2, "wiki__search": 2}
    call_command("servers", "rename", "crm", "wiki", project=project.name)
    reprocessing.work()
    assert calls_by_skill(admin) == {"search": 1, "contacts": 4}


def test_names_follow_the_environment_and_the_stated_version(admin, project, django_assert_num_queries):
    push(admin, {f"{v}/skill.yaml": f"name: search\nversion: {v}" for v in ("1.0.0", "1.4.0")})

    def name(*key):
        return servers.SkillNames(project.id, []).name_of("search", *key)

    assert [name("crm", "production"), name("wiki", "production")] == ["search", "wiki__search"]
    assert [name("wiki", "staging"), name("crm-staging", "staging")] == ["wiki__search", "search"]
    assert name("crm-canary", "production", "1.4.0") == name("crm-canary", "production") == "search"
    assert name("mail", "production", "1.0.0") == "mail__search"
    assert name("wiki", "production", "1.4.0") == "wiki__search"
    with django_assert_num_queries(0):
        assert name("", "production") == "search"


def test_two_workers_agree_and_the_table_is_bounded(project, monkeypatch):
    monkeypatch.setattr(server_tools, "MAX_ROWS", 3)
    first, second = (servers.SkillNames(project.id, []) for _ in range(2))
    assert [first.name_of("fetch", "crm", ""), second.name_of("search", "wiki", "")] == ["fetch", "search"]
    assert [first.name_of("search", f"s{n}", "") for n in range(4)] == [f"s{n}__search" for n in range(4)]
    assert project.server_tools.count() == 3


def test_qualified_names_are_distinct_and_valid_for_model_providers():
    pairs = [
        ("知识库", "search"),
        ("客户库", "search"),
        ("a/b.c", "search"),
        ("s", "t" * 64),
        ("s", "t" * 63),
    ]
    names = {server_tools.qualified_name(*pair) for pair in pairs}
    assert len(names) == len(pairs) and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


CRM, WIKI = tool_list("search", "call", description="CRM"), tool_list("search", "edit", description="Wiki")


@pytest.mark.parametrize(
    "pushes",
    [
        [{"crm.json": CRM, "wiki.json": WIKI}],
        [{"crm.json": versioned(CRM, "1.0"), "wiki.json": versioned(WIKI, "1.0")}],
        [{"crm.json": versioned(CRM, "1.0"), "wiki.json": versioned(WIKI, "2.0")}],
        [{"crm.json": versioned(CRM, "1.0")}, {"wiki.json": versioned(WIKI, "1.0")}],
        [{"crm/tools.json": CRM}, {"wiki/tools.json": WIKI}],
        [{"tools.json": CRM}, {"tools.json": WIKI.replace("{", '{"serverInfo": {"name": "wiki"}, ', 1)}],
    ],
)
def test_two_servers_tool_lists_register_two_skills_that_their_traffic_matches(admin, project, pushes):
    for files in pushes:
        assert set(push(admin, files).values()) == {"new_skill"}
    descriptions = {skill.name: skill.versions.get().behaviour.description for skill in project.skills.all()}
    assert descriptions == {"search": "CRM", "call": "CRM", "wiki__search": "Wiki", "edit": "Wiki"}
    assert push(admin, {"wiki.json": [*pushes[-1].values()][-1]}) == {
        "wiki__search": "unchanged",
        "edit": "unchanged",
    }
    assert servers.SkillNames(project.id, []).name_of("search", "wiki", "") == "wiki__search"


def test_a_skill_stays_with_its_server_when_files_are_renamed_or_added(admin):
    push(admin, {"wiki.json": WIKI})
    newer = WIKI.replace("Wiki", "Wiki pages")
    assert push(admin, {"pages.json": newer}) == {"search": "new_version", "edit": "new_version"}
    assert push(admin, {"crm.json": CRM, "pages.json": newer}, dry_run=True)["crm__search"] == "new_skill"
    assert push(admin, {"tools.json": newer}, server="wiki")["search"] == "unchanged"
    assert "mail__search" in push(admin, {"tools.json": newer}, server="mail")


@pytest.mark.parametrize("order", [("built-in", "files"), ("files", "built-in")])
def test_a_servers_tool_keeps_its_name_beside_a_built_in_one(admin, order):
    for server in order:
        admin.post("events", [search("a", server, trace_id=server)])
        consume()
    reprocessing.work()
    assert [admin.calls(server)["a"]["skill"] for server in sorted(order)] == ["built-in__search", "search"]


def test_a_long_name_is_its_servers_tool_unless_it_is_registered_or_unknown(admin):
    push(admin, {"crm.json": CRM, "wiki.json": WIKI, "a/skill.yaml": "name: mcp__crm__call\nversion: 1.0.0"})
    names = ["mcp__wiki__search", "mcp__wiki__edit", "mcp__crm__call", "mcp__mail__search"]
    admin.send(*(event(name, name) for name in names))
    calls = admin.calls()
    assert [(calls[name]["skill"], calls[name]["server"]) for name in names] == [
        ("wiki__search", "wiki"),
        ("edit", "wiki"),
        ("mcp__crm__call", None),
        ("mcp__mail__search", None),
    ]


def model_span(trace_id, span_id, second, description="", **fields):
    """A model call of the agent sales, which may be offered `search`."""
    span = Span(trace_id, span_id, to_us(T0) + second * SECOND, kind="llm", agent="sales", **fields)
    if description:
        definitions = [{"name": "search", "description": description}]
        span.attributes = json.dumps({"gen_ai.tool.definitions": definitions})
    return span


def test_a_rejected_call_gets_the_server_of_its_definition_or_its_agent(admin, project):
    def rejected(trace_id, description):
        answer = AnsweredCall(
            True,
            "c",
            "search",
            msgspec.Raw(b"{}"),
            msgspec.Raw(b"null"),
            error_class="param",
            error_message="name is required",
        )
        asked = model_span(
            trace_id, "m1", 10, description, requested='[["c","search"]]', requested_params="[{}]"
        )
        answered = model_span(trace_id, "m2", 12, tool_results=msgspec.json.encode([answer]).decode())
        pipeline.store_spans(project.id, [asked, answered])
        [call] = admin.calls(trace_id).values()
        return call["skill"], call["server"]

    push(admin, {"crm.json": CRM, "wiki.json": WIKI})
    assert rejected("unknown", "") == ("search", None)
    assert rejected("registered", "Wiki") == ("wiki__search", "wiki")
    admin.send(search("a", "wiki", agent="sales"), search("b", "crm", agent="support"))
    assert rejected("habit", "Edited") == ("wiki__search", "wiki")


def test_a_list_in_a_log_record_is_its_model_calls_offer(admin, project):
    logged = model_span("t1", "log", 0, "Wiki", parent_span_id="m", role="messages")
    logged.kind = "other"
    call = Span("t1", "s", logged.start_us + SECOND, kind="skill", name="search")
    pipeline.store_spans(project.id, [model_span("t1", "m", 0), call])
    pipeline.store_spans(project.id, [logged])

    assert admin.calls()["s"]["candidates"] == ["search"]
    assert [row["description"] for row in admin.get("skills/search/observed")["results"]] == ["Wiki"]


def test_a_long_name_and_its_servers_own_span_are_one_call(admin, project):
    outer = Span("t1", "a", to_us(T0), kind="skill", name="mcp__wiki__search")
    inner = Span("t1", "b", to_us(T0) + 1, "a", kind="skill", name="search", role="mcp_server", server="wiki")
    pipeline.store_spans(project.id, [outer, inner])
    assert [(call["skill"], call["server"]) for call in admin.calls().values()] == [("search", "wiki")]
