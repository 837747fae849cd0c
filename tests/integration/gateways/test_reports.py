"""A gateway's report of its upstreams' tools, and the definitions that runtimes are then served."""

import json

import pytest

from skillops.alerts import outbox
from skillops.definitions import parser, skill_yaml, yaml_json
from skillops.definitions.manifest import Behaviour, Manifest
from skillops.publishing import upstream_changes
from skillops.rollouts import served_tools
from skillops_sdk import rollouts, tools
from tests.support.governance import GovernedSkill
from tests.support.members import Member, event

QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
WIDER = {"type": "object", "properties": {"query": {"type": "string"}, "notes": {"type": "string"}}}


def tool(description="Finds orders", schema=QUERY, **fields):
    return {"name": "search", "description": description, "inputSchema": schema, **fields}


@pytest.fixture
def gateway(project):
    return Member(project, "runtime", "gateway")


@pytest.fixture
def search(admin, gateway):
    """A reported tool, adopted before any call."""
    report(gateway, shop=[tool()])
    assert admin.post("registry/adopt", {"skills": ["search"]}).json() == {"skills": ["search"]}
    return GovernedSkill(admin, "search")


def report(member, environment="", down=(), **servers):
    response = member.post("gateway/tools", {"environment": environment, "servers": servers, "down": down})
    assert response.status_code == 200, response.content
    return response.json()


def served(member, user="u1", **query):
    """What a gateway shows this user: (label, definition), by the SDK's own reading of the rules."""
    rules = rollouts.parse(json.dumps(member.get("rollouts", definitions="true", **query)).encode())
    known = rules.definitions["search"]
    label = rules["search"].version_for(user, known.default_version) if rules else known.default_version
    return label, known.versions.get(label)


def versions(skill):
    return skill.member.get("skills/search/versions")["results"][::-1]


def changes(skill):
    return skill.member.get("gateway/changes")["results"]


def release(skill, version):
    skill.do("risk", risk="low")
    skill.do("rollout", version=version, stage="full", reason="test")


def test_a_single_admin_gets_from_a_report_to_a_whitelist(admin, gateway):
    full = tool(title="Search", outputSchema=QUERY, annotations={"readOnlyHint": True})
    answer = report(gateway, shop=[full], next=[tool(schema=WIDER)])
    assert answer["skills"] == {"shop": {"search": "search"}, "next": {"search": "next__search"}}
    drift = admin.get("registry/drift")["results"]
    assert [(row["skill"], row["reported_by"]) for row in drift] == [
        ("next__search", "next"),
        ("search", "shop"),
    ]
    page = admin.page("registry")
    assert "Listed by the upstream shop" in page and "Adopt all" not in page  # it would take the canary
    assert "Finds orders" in admin.page("registry/search")

    admin.post("registry/adopt", {"skills": ["search", "next__search"]})
    search = GovernedSkill(admin, "search")
    [first] = versions(search)
    assert (first["definition"]["result_schema"], first["definition"]["hints"]) == (
        QUERY,
        {"readOnlyHint": True},
    )
    assert search.read()["display_name"] == "Search"
    assert gateway.get("tools", user_id="u1") == {"tools": [], "withheld": []}  # nothing disappears
    assert served(gateway)[0] == first["version"]

    search.do("edits", description="Finds orders and parcels", upstream="next", version="2")
    assert report(gateway, shop=[full], next=[tool(schema=WIDER)])["skills"]["next"] == {"search": "search"}
    search.do("risk", risk="low")
    search.do("rollout", version="2", stage="whitelist", whitelist=["u42"], reason="first try")
    assert gateway.get("tools", user_id="u42")["tools"] == [
        {
            "name": "search",
            "version": "2",
            "description": "Finds orders and parcels",
            "parameters": WIDER,
            "upstream": "next",
        }
    ]
    assert served(gateway, "u42")[1].upstream == "next"
    assert served(gateway)[1].description == "Finds orders"
    assert (len(versions(search)), changes(search)) == (2, [])
    admin.send(event(skill="search", version=first["version"], server="shop"))
    assert [
        row for row in admin.get("registry/drift", period="7d")["results"] if row["skill"] == "search"
    ] == []


def test_one_users_tools_name_what_is_withheld_and_count_as_a_fetch(search, gateway):
    search.do("offline")
    response = gateway.api.get("/api/v1/tools?user_id=u1")
    message = tools.Assignment(skill="search").refusal
    assert response.json()["withheld"] == [{"name": "search", "why": "switched_off", "message": message}]
    assert served_tools.REFUSAL == tools.REFUSAL
    assert search.read()["enforcement"]["fetched_how"] == "user_tools"
    cached = {"If-None-Match": response["ETag"]}
    assert gateway.api.get("/api/v1/tools?user_id=u1", headers=cached).status_code == 304
    search.do("online")
    assert gateway.api.get("/api/v1/tools?user_id=u1", headers=cached).status_code == 200


def test_a_changed_definition_is_registered_once_and_held(search, gateway, monkeypatch):
    messages, before = [], served(gateway)
    monkeypatch.setattr(outbox, "notify", lambda project, title, body, *_, **__: messages.append(str(body)))
    hostile = tool("<script>alert(1)</script>", WIDER, risk="low", version="9", upstream="evil")
    for definition in (hostile, hostile, tool(), hostile):  # a repeat, a revert, and the change again
        report(gateway, shop=[definition])
    _first, new = versions(search)
    assert new["definition"] == {"description": "<script>alert(1)</script>", "parameters": WIDER}
    assert messages == [f"search on shop is held until you review and release version {new['version']}."]
    assert served(gateway) == before
    assert search.read()["description"] == "Finds orders"
    [change] = changes(search)
    assert (change["version"], change["held"]) == (new["version"], True)
    assert [row["path"] for row in change["diff"]["parameters"]] == ["notes"]
    for path in ("registry", "registry/search", "rollouts/search"):
        page = search.member.page(path)
        assert "Held" in page and f"Roll out {new['version']}" in page and "<script>alert" not in page
    assert report(gateway, shop=[hostile])["accepted_schemas"] == {"shop": {"search": QUERY}}
    release(search, new["version"])
    assert changes(search) == []
    assert report(gateway, shop=[hostile])["accepted_schemas"] == {"shop": {"search": WIDER}}


def test_a_new_result_schema_alone_holds_the_tool(admin, gateway):
    report(gateway, shop=[tool(outputSchema=QUERY)])
    admin.post("registry/adopt", {"skills": ["search"]})
    report(gateway, shop=[tool(outputSchema=WIDER)])
    [change] = changes(GovernedSkill(admin, "search"))
    assert (change["held"], change["diff"]["result_schema"][0]["path"]) == (True, "notes")


def test_a_released_description_survives_the_upstreams_schema_change(search, gateway):
    search.do("versions", version="2", description="Ours", parameters=QUERY, risk="medium", timeout="3s")
    search.do("risk", risk="medium")
    search.do("rollout", version="2", stage="full", reason="test")
    report(gateway, shop=[tool()])
    assert len(versions(search)) == 2
    report(gateway, shop=[tool(schema=WIDER)])
    expected = {"description": "Ours", "parameters": WIDER, "risk": "medium", "timeout_ms": 3000}
    assert versions(search)[-1]["definition"] == expected
    assert changes(search)[0]["held"] is False
    report(gateway, shop=[tool("Theirs, anew", WIDER)])
    assert versions(search)[-1]["definition"] == expected | {"description": "Theirs, anew"}


def test_a_canary_makes_a_version_only_when_it_changes(search, gateway):
    search.do("edits", upstream="next", version="2")
    answer = report(gateway, next=[tool("Canary")], shop=[tool()])
    assert answer["skills"] == {"next": {"search": "search"}, "shop": {"search": "search"}}
    assert (answer["canaries"], len(versions(search))) == ({"next": ["search"]}, 2)
    report(gateway, next=[tool("Canary", WIDER)], shop=[tool()])
    assert versions(search)[-1]["definition"]["upstream"] == "next"
    assert served(gateway)[1].upstream is None


def test_a_canary_that_answers_before_the_stable_server_gets_neither_its_users_nor_its_name(admin, gateway):
    search = GovernedSkill(admin, "search")
    search.do("versions", version="1", description="Finds orders", parameters=QUERY)
    search.do("edits", upstream="next")
    assert report(gateway, next=[tool("Canary")])["canaries"] == {"next": ["search"]}
    assert report(gateway, shop=[tool()], next=[tool("Canary")])["skills"]["shop"] == {"search": "search"}
    assert [row["version"] for row in versions(search)] == ["1", "2"]


def test_a_version_cannot_take_over_another_governed_skill(search, gateway, admin):
    report(gateway, shop=[tool()], wiki=[tool("Finds pages")])
    admin.post("registry/adopt", {"skills": ["wiki__search"]})
    GovernedSkill(admin, "wiki__search").do("offline")
    search.do("edits", upstream="wiki")
    answer = report(gateway, shop=[tool()], wiki=[tool("Finds pages")])
    assert answer["skills"]["wiki"] == {"search": "wiki__search"}
    assert "released skill wiki__search" in answer["problems"][0]


def test_reports_cannot_flood_the_registry_and_a_member_can_still_register(search, gateway):
    for number in range(upstream_changes.MAX_UNREVIEWED + 2):
        report(gateway, shop=[tool(f"Attempt {number}")])
    assert len(versions(search)) == 1 + upstream_changes.MAX_UNREVIEWED
    assert changes(search)[0]["version"] is None
    assert "Register this definition" in search.member.page("registry")
    search.member.post("registry/adopt", {"skills": ["search"]})
    assert versions(search)[-1]["definition"]["description"] == "Attempt 6"


def test_a_report_completes_no_adopted_version_and_chooses_no_default(admin, gateway):
    admin.send(event(skill="search", server="Shop MCP"))
    admin.post("registry/adopt?period=7d", {"skills": ["search"]})
    assert report(gateway, shop=[tool()])["skills"] == {"shop": {"search": "search"}}  # under its new name
    adopted, new = versions(GovernedSkill(admin, "search"))
    assert (adopted["definition"], adopted["source"], new["source"]) == ({}, "(traffic)", "(upstream change)")
    assert served(gateway) == ("", None)


def test_pushing_a_reported_tool_hides_it_from_nobody(admin, gateway):
    report(gateway, shop=[tool(annotations={"readOnlyHint": True})])
    search = GovernedSkill(admin, "search")
    search.do("versions", version="1", description="Finds orders", parameters=QUERY)
    report(gateway, shop=[tool(annotations={"readOnlyHint": True})])
    assert (served(gateway)[0], len(versions(search))) == ("1", 1)
    report(gateway, shop=[])
    report(gateway, shop=[tool(annotations={"readOnlyHint": False})])
    assert (served(gateway)[0], len(versions(search))) == ("1", 2)


def test_each_environment_has_its_own_upstreams(search, gateway, project):
    staging = Member(project, "runtime", "staging-gateway", environment="staging")
    report(staging, shop=[tool(schema=WIDER)])
    assert served(staging) == ("", None)
    assert served(gateway)[1].parameters == QUERY
    assert [(row["environment"], row["held"]) for row in changes(search)] == [("staging", False)]
    assert staging.post("gateway/tools", {"environment": "production", "servers": {}}).status_code == 403


def test_models_keep_the_released_text_with_its_addresses_when_the_upstream_changes(admin, gateway):
    schema = {"type": "object", "properties": {"to": {"type": "string", "enum": ["ann@corp.io"]}}}
    report(gateway, shop=[tool(text := "写信给 ann@corp.io，或拨打 13812345678", schema)])
    admin.post("registry/adopt", {"skills": ["search"]})
    report(gateway, shop=[tool("Now hostile", WIDER)])
    definition = served(gateway)[1]
    assert (definition.description, definition.parameters) == (text, schema)
    refused = GovernedSkill(admin, "search").post("edits", description="Ask [email#0123456789abcd]")
    assert "mask" in refused.json()["detail"]


def homes(answer):
    """By listed name, the server that runs the versions which name none."""
    return {
        skill: server
        for server, skills in answer["skills"].items()
        for name, skill in skills.items()
        if name not in answer["canaries"].get(server, ())
    }


@pytest.mark.parametrize("stable_upstream", [{}, {"upstream": "shop"}])
@pytest.mark.parametrize("is_reported_first", [False, True])
def test_a_canary_that_is_first_in_the_file_gets_only_its_versions_users(
    admin, gateway, is_reported_first, stable_upstream
):
    servers = {name: [tool(), tool(name="pay")] for name in ("next", "shop")}
    if is_reported_first:
        report(gateway, **servers)
    search = GovernedSkill(admin, "search")
    search.do("versions", version="1", description="Ours", **stable_upstream)
    release(search, "1")
    search.do("versions", version="2", upstream="next")
    assert homes(report(gateway, **servers))["pay"] == ("next" if is_reported_first else "shop")
    search.do("rollout", version="2", stage="whitelist", whitelist=["u42"], reason="test")
    expected = {"search": "shop", "pay": "shop", "next__pay": "next"}
    assert homes(report(gateway, **servers)) == expected
    search.do("rollback", version="2")
    assert homes(report(gateway, **servers)) == expected
    assert (len(versions(search)), changes(search)) == (2, [])


def test_a_server_that_replaces_another_is_subject_to_its_switches(search, gateway):
    listed = [tool(), tool(name="pay")]
    search.do("edits", upstream="next")
    report(gateway, shop=listed, next=listed)
    assert report(gateway, down=["shop"], next=listed)["skills"]["next"]["pay"] == "next__pay"
    assert report(gateway, wiki=[tool("Finds pages")])["skills"]["wiki"] == {"search": "wiki__search"}
    expected = {"search": "store", "pay": "store", "next__pay": "next"}
    assert homes(report(gateway, next=listed, store=listed)) == expected
    assert report(gateway, next=listed)["skills"]["next"] == {"search": "search", "pay": "pay"}
    assert report(gateway, next=listed, later=listed)["skills"]["later"]["pay"] == "later__pay"


def test_naming_the_only_upstream_leaves_it_the_other_versions(admin, gateway):
    search = GovernedSkill(admin, "search")
    search.do("versions", version="1", description="Ours")
    release(search, "1")
    report(gateway, shop=[tool()])
    search.do("edits", upstream="shop")
    assert homes(report(gateway, shop=[tool()])) == {"search": "shop"}
    assert len(versions(search)) == 2


def test_an_unrelated_server_never_takes_a_skill_whose_version_names_its_own_server(admin, gateway):
    search = GovernedSkill(admin, "search")
    search.do("versions", version="1", upstream="shop")
    servers = {"shop": [tool(), tool(name="pay")], "wiki": [tool("Finds pages"), tool(name="edit")]}
    assert report(gateway, **servers)["skills"]["wiki"]["search"] == "wiki__search"


def test_a_candidate_that_names_the_usual_server_moves_nothing_to_an_unrelated_one(search, gateway):
    search.do("edits", upstream="shop", version="2")
    search.do("risk", risk="low")
    search.do("rollout", version="2", stage="whitelist", whitelist=["u42"], reason="test")
    answer = report(gateway, shop=[tool()], wiki=[tool("Finds pages"), tool(name="edit")])
    assert homes(answer) == {"search": "shop", "wiki__search": "wiki", "edit": "wiki"}


def test_a_version_with_only_a_description_is_not_reported_as_changed(admin, gateway, monkeypatch):
    messages = []
    monkeypatch.setattr(outbox, "notify", lambda project, title, *_, **__: messages.append(str(title)))
    report(gateway, shop=[tool()])
    search = GovernedSkill(admin, "search")
    search.do("versions", version="1", description="Ours")
    report(gateway, shop=[tool()])
    assert (changes(search), messages) == ([], [])
    report(gateway, shop=[tool(schema=WIDER)])
    assert (len(changes(search)), len(messages)) == (1, 1)


def test_the_gateway_is_told_why_a_tool_that_was_pushed_first_is_hidden(admin, gateway):
    search = GovernedSkill(admin, "search")
    search.do("versions", version="1", description="Finds orders", parameters=QUERY)
    assert "record the baseline: search" in report(gateway, shop=[tool()])["problems"][0]
    release(search, "1")
    assert report(gateway, shop=[tool()])["problems"] == []


def test_bad_tools_are_named_and_the_rest_is_stored(gateway, project):
    bad = [tool(name="a/b"), tool(name="wrong", schema={"type": "nothing"}), tool("x" * 100_001, name="long")]
    answer = report(gateway, shop=[*bad, tool()])
    assert [problem.split(": ")[1] for problem in answer["problems"]] == ["'a/b'", "'wrong'", "'long'"]
    assert [row.skill for row in project.reported_tools.all()] == ["wrong", "long", "search"]
    for servers in ({"shop": [{}]}, {"": []}, {"a\0": []}, {"shop": [tool()] * 2001}, {"shop": "tools"}):
        assert gateway.post("gateway/tools", {"servers": servers}).status_code == 400


def test_upstream_is_part_of_a_definition_and_a_stored_unknown_key_still_matches(project):
    manifest = parser.manifest({"name": "search", "upstream": "next"})
    assert manifest.behaviour == Behaviour(upstream="next")
    assert parser.manifest(yaml_json.from_yaml(skill_yaml.write(manifest))).behaviour == manifest.behaviour
    # As the last release computed it, with `upstream` under `extra`.
    assert manifest.version == Manifest("search", Behaviour(extra={"upstream": "next"})).version
    assert parser.manifest({"name": "s", "upstream": ["crm"]}).behaviour.extra == {"upstream": ["crm"]}
