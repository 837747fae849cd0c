"""The rollout and group pages.

`GovernedSkill` and `GuardedSkill` default to the name "refund". A `GuardedSkill` is low risk and stable at
version 1, and its `roll_out` gives version 2 to 10% of users, `at` minutes after a fixed time.
"""

import json
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from skillops import clock
from tests.support.governance import GovernedSkill
from tests.support.guard import GuardedSkill

HOSTILE_HTML = '<img src=x onerror="1">'


@pytest.fixture
def refund(admin, member):
    """High risk, with the candidate 2 on the whitelist and a plan of 10%."""
    skill, approver = GovernedSkill(admin), member("approver")
    skill.register("1")
    skill.register("2")
    skill.approved(approver, "rollout", version="1", stage="full")
    plan = [{"stage": "percent", "percent": 10}]
    skill.approved(approver, "rollout", version="2", stage="whitelist", whitelist=["007"], plan=plan)
    return skill


def test_html_in_user_text_is_escaped(admin):
    skill = GovernedSkill(admin, HOSTILE_HTML)
    skill.register(HOSTILE_HTML, risk="low")
    admin.post("groups", {"name": HOSTILE_HTML, "members": [HOSTILE_HTML]})
    skill.do(
        "rollout",
        version=HOSTILE_HTML,
        stage="whitelist",
        whitelist=[HOSTILE_HTML],
        groups=[HOSTILE_HTML],
        reason=HOSTILE_HTML,
    )
    skill_path = f"rollouts/{HOSTILE_HTML}"
    fragments = [
        admin.page(skill_path, part=part, user_id=HOSTILE_HTML)
        for part in ("", "guard", "decision", "status")
    ]
    for html in [admin.page("rollouts"), admin.page("groups", group=HOSTILE_HTML), *fragments]:
        assert "<img src=x" not in html
        assert "&lt;img src=x" in html


def test_a_viewer_has_no_controls_while_clickhouse_is_down(admin, member, refund, settings):
    settings.CLICKHOUSE_URL = ""
    viewer = member("viewer")
    assert "Roll back now" in admin.page("rollouts/refund")
    html = viewer.page("rollouts/refund")
    assert "Not enforced" in html
    assert html.count("data-api=") == html.count(" disabled><i>") == 1  # the disabled whitelist switch
    assert "data-api=" not in viewer.page("groups", group="internal")
    assert "Whitelist of refund" in viewer.page("rollouts")
    assert "cannot read the calls" in viewer.page("rollouts/refund", part="guard")
    assert "Unguarded" in viewer.page("rollouts/refund", part="outlook")
    assert "They are on the whitelist." in viewer.page("rollouts/refund", part="decision", user_id="007")


@pytest.mark.parametrize(
    ("form", "status"),
    [
        ({"stage": "percent", "percent": 10}, 200),
        ({"stage": "percent", "percent": 11}, 202),
        ({"stage": "percent", "percent": 10, "plan[3]stage": "full"}, 202),
        ({"stage": "internal"}, 200),
        ({"stage": "whitelist"}, 200),
    ],
)
def test_the_forecast_says_correctly_whether_approval_is_needed(admin, refund, form, status):
    form = {"version": "2", "plan": "", **form}
    forecast = admin.page("rollouts/refund", part="forecast", **form)
    assert ("takes effect at once" if status == 200 else "waits for another") in forecast
    assert admin.api.post("/api/v1/skills/refund/rollout", form).status_code == status


def test_a_planned_step_that_would_undo_a_switch_is_shown_as_needing_approval(admin, member, refund):
    refund.approved(
        member("approver", "bob"), "rollout", stage="percent", percent=20, plan=[{"stage": "full"}]
    )
    assert "The next step of the plan takes effect at once" in admin.page("rollouts/refund")
    refund.do("whitelist/off")
    assert "This waits for another" in admin.page("rollouts/refund")
    assert refund.post("advance").status_code == 202


def test_a_switch_says_who_may_restore_it(admin, member, refund):
    refund.do("whitelist/off")
    assert "You may undo this yourself until" in admin.page("rollouts/refund")
    assert "Switching on needs approval" in member("editor").page("rollouts")
    with clock.at(clock.now() + timedelta(minutes=61)):  # past the hour in which undoing needs no approval
        assert "Undoing this needs another" in admin.page("rollouts/refund")
        change = refund.ask("whitelist/on")
    assert f'/changes/{change}"' in admin.page("rollouts/refund")
    assert "has changed since" in admin.page("rollouts/refund", part="status", revision=1)


def test_the_list_takes_no_more_queries_for_more_rollouts(admin):
    counts = []
    for name in ("a", "b", "c"):
        GuardedSkill(admin, name).roll_out(at=0)
        with CaptureQueriesContext(connection) as queries:
            assert f"Whitelist of {name}" in admin.page("rollouts")
        counts.append(len(queries))
    assert counts[1] == counts[2]


def test_a_long_list_is_amended_and_never_shown_whole(admin):
    GuardedSkill(admin).roll_out(at=0, whitelist=[f"u{number}" for number in range(100_000)])
    html = admin.page("rollouts/refund")
    assert "Not shown: 99,900" in html
    assert len(html) < 50_000
    # The list is full, so one more id is refused.
    assert (
        admin.post("whitelists/preview", {"skill": "refund", "whitelist": "new1", "mode": "add"}).status_code
        == 413
    )
    answer = admin.post(
        "whitelists/preview", {"skill": "refund", "whitelist": "u7,x1", "mode": "remove"}
    ).json()
    assert (len(answer["ids"]), answer["added"], answer["removed"]) == (99_999, [], ["u7"])


def test_a_rollout_and_its_whitelist_are_managed_in_a_browser(server, new_page):
    server.run("project", "create", "Rolling")
    api = server.api("rolling", user="roller")
    for version in "12":
        api.post(
            "/api/v1/skills/search/versions", json={"version": version, "description": "Finds", "risk": "low"}
        )
    api.post("/api/v1/skills/search/rollout", json={"version": "1", "stage": "full"}).raise_for_status()
    page = server.sign_in(new_page(), "roller")
    page.goto(f"{server.url}/p/rolling/rollouts")

    def button(name):
        return page.get_by_role("button", name=name, exact=True)

    def version_of(user):
        return api.read("skills/search/decision", user_id=user)["version"]

    page.get_by_role("link", name="Start a rollout").click()
    page.get_by_label("Paste user ids").fill("007，u8\n007")
    button("Preview").click()
    expect(page.locator("[data-list=added] li")).to_have_text(["007", "u8"])
    expect(page.locator("[data-list=never_seen] b")).to_have_text("2")
    with page.expect_navigation():
        button("Save").click()

    page.get_by_role("combobox", name="Stage", exact=True).select_option("whitelist")
    button("Plan a further step").click()
    expect(page.locator("#forecast")).to_contain_text("at once")
    button("Roll out").click()
    reason = page.get_by_role("textbox", name="Reason for skipping a stage")
    expect(reason).to_be_focused()
    assert version_of("007") == "1"
    reason.fill("No staff accounts")
    button("Roll out").click()
    expect(button("Advance to 10% of users")).to_be_visible()
    assert version_of("007") == "2"

    page.wait_for_load_state()
    page.get_by_role("radio", name="Remove").check()
    upload = {"name": "ids.json", "mimeType": "application/json", "buffer": json.dumps(["u8"]).encode()}
    page.get_by_label("Or upload a file").set_input_files(upload)
    button("Preview").click()
    expect(page.locator("[data-list=removed] li")).to_have_text(["u8"])
    with page.expect_navigation():
        button("Save").click()
    assert (version_of("007"), version_of("u8")) == ("2", "1")

    # A colleague removes a user between the preview and the click, from the whitelist and then from a group.
    for address, route, field, body in [
        ("rollouts/search", "skills/search/whitelist", "whitelist", {}),
        ("groups?group=vip", "groups", "members", {"name": "vip"}),
    ]:
        api.post(f"/api/v1/{route}", json={**body, field: ["007", "gone"]}).raise_for_status()
        page.goto(f"{server.url}/p/rolling/{address}")
        page.get_by_label("Paste user ids").fill("Email\nnew\ngone")
        button("Preview").click()
        expect(page.locator("[data-notes]")).to_contain_text("Line 1 is a header")
        api.post(f"/api/v1/{route}", json={**body, field: ["007"]}).raise_for_status()
        with page.expect_navigation():
            button("Save").click()
        expect(page.get_by_label("Saved ids").locator("li")).to_have_text(["007", "new"])
    page.goto(f"{server.url}/p/rolling/rollouts/search")

    # Someone else acts before each of the next two clicks, which must still work.
    api.post("/api/v1/skills/search/whitelist", json={"whitelist": ["007", "u9"]}).raise_for_status()
    with page.expect_navigation():
        page.get_by_role("switch", name="Whitelist of search").click()
    assert version_of("007") == "1"

    api.post("/api/v1/skills/search/pause").raise_for_status()
    button("Take offline…").click()
    page.get_by_label("Type the skill's name to confirm").fill("searc")
    expect(button("Take offline now")).to_be_disabled()
    page.get_by_label("Type the skill's name to confirm").fill("search")
    button("Take offline now").click()
    expect(button("Bring back online")).to_be_visible()
    assert version_of("007") is None
