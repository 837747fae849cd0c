"""Pushing a folder of skills, rating them and recording the baseline, in a browser."""

import json
from collections import Counter

from playwright.sync_api import expect

from tests.support.members import event


def write_sixty_definitions(root):
    """15 payment skills (one declares high risk), 40 tools marked read-only, and 5 with no hint of risk."""
    files = {f"pay_{n}/skill.yaml": "description: 转账\nversion: 1.0" for n in range(15)}
    files["pay_0/skill.yaml"] += "\nrisk: high"
    files["pay_1/next/skill.yaml"] = "name: pay_1\nversion: 2.0"
    files |= {f"misc_{n}/skill.yaml": "description: Does a chore" for n in range(5)}
    read_only_tool = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    files["tools.json"] = json.dumps({"tools": [{"name": f"read_{n}", **read_only_tool} for n in range(40)]})
    # Invalid files that a push must skip.
    files |= dict.fromkeys(["pay_0/fixtures.json", "node_modules/x/skill.yaml", "ci.yaml"], "{ not read")
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content, encoding="utf-8")


def test_one_admin_pushes_sixty_live_skills_and_records_the_baseline(server, new_page, tmp_path):
    write_sixty_definitions(tmp_path)
    # The skill `stray` will have traffic but no definition.
    api = server.api("founding", user="founder")
    api.post(
        "/api/v1/events", json=[event("a", skill="pay_1", version="1.0"), event("b", skill="stray")]
    ).raise_for_status()
    api.wait_until_stored()
    page = server.sign_in(new_page(), "founder")

    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    page.goto(f"{server.url}/p/founding/registry")
    page.set_input_files("[name=folder]", tmp_path)
    expect(page.locator("#preview")).to_contain_text("New skills: 60. New versions of known skills: 1.")
    assert api.read("skills")["results"] == []
    press("Apply this push")
    expect(page.locator("#catalogue tbody tr")).to_have_count(60)
    press("Adopt stray")
    expect(page.locator("#catalogue tbody tr")).to_have_count(61)

    page.get_by_role("link", name="Set up the baseline").click()
    page.wait_for_load_state()
    press("Accept suggestions")
    page.fill("#filter", "PAY_")
    page.check("#tick-all")
    press("Low")
    expect(page.locator("[data-count=high]")).to_have_text("1")
    press("High")
    page.fill("#filter", "")
    page.get_by_role("checkbox", name="stray").check()
    press("Leave out")
    page.check("#only-unrated")
    press("Medium")
    page.uncheck("#only-unrated")
    press("Low")
    expect(page.locator("#record .legend")).to_have_text("High 15 Medium 5 Low 40 Unrated 0 Left out 1")
    page.check("[name=once]")  # confirms that the baseline can be recorded only once
    press("Record the baseline")
    expect(page.locator("#recorded")).to_contain_text("60")

    skills = {row["name"]: row for row in api.read("skills")["results"]}
    assert Counter((row["state"], row["risk"]) for row in skills.values()) == {
        ("online", "high"): 15,
        ("online", "medium"): 5,
        ("online", "low"): 40,
        ("offline", "unrated"): 1,
    }
    assert skills["pay_1"]["stable_version"] == "1.0"
    assert (
        api.post("/api/v1/skills/pay_1/rollout", json={"version": "2.0", "stage": "full"}).status_code == 202
    )
    # A lone admin is offered an invitation for the second person that approvals need.
    press("Create link")
    expect(page.locator("#invitation-url")).to_contain_text("/join/")
    assert [row["role"] for row in api.read("invitations")["results"]] == ["approver"]
