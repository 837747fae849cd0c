"""From a rollout in staging to an approved promotion, by two people in a browser and two runtimes."""

import time

from playwright.sync_api import expect

from tests.support.server import Api


def test_a_version_is_tried_in_staging_and_promoted(server, new_page):
    ann_api, _bob_api = (server.api("staged", user=name) for name in ("stager", "checker"))
    production = server.api("staged", role="runtime", user="live-agent")
    options = ("--role", "runtime", "--project", "staged", "--environment", "staging")
    staging = Api(server.url, server.ask("token", "create", "--user", "staging-agent", *options))
    for version in "12":
        manifest = {"version": version, "description": f"Refunds an order, take {version}", "risk": "high"}
        ann_api.post("/api/v1/skills/refund/versions", json=manifest).raise_for_status()
    ann_api.post("/api/v1/registry/baseline", json={"skills": [{"name": "refund", "version": "1"}]})
    ann, bob = (server.sign_in(new_page(), name) for name in ("stager", "checker"))

    def versions():
        body, path = {"context": {"targetingKey": "u1"}}, "/ofrep/v1/evaluate/flags/refund"
        return [runtime.post(path, json=body).json()["value"] for runtime in (production, staging)]

    def press(page, name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).click()

    def roll_out(stage, button):
        ann.get_by_role("combobox", name="Stage", exact=True).select_option(stage)
        ann.get_by_role("textbox", name="Reason for skipping a stage").fill("It is small")
        press(ann, button)

    ann.goto(f"{server.url}/p/staged/rollouts/refund")
    press(ann, "staging", "link")
    ann.get_by_label("Paste user ids").fill("u1")
    ann.get_by_role("button", name="Preview", exact=True).click()
    press(ann, "Save")
    roll_out("whitelist", "Roll out")
    assert versions() == ["1", "2"]
    call = {"span_id": "1", "skill": "refund", "version": "2", "start_time": time.time() - 15}
    staging.post("/api/v1/events", json=[call | {"trace_id": f"t{n}"} for n in range(40)]).raise_for_status()
    ann_api.wait_until_stored()

    press(ann, "Promote 2…", "link")
    roll_out("full", "Promote")
    assert versions() == ["1", "2"]
    bob.goto(f"{server.url}/p/staged/changes")
    press(bob, "Promote refund 2 from staging to everyone", "link")
    expect(bob.locator("#promotion").get_by_role("row", name="Calls")).to_contain_text("40")
    press(bob, "Approve")
    assert versions() == ["2", "2"]
