"""From a proposal to an automatic rollback, by two people in a browser and a runtime."""

import time

from playwright.sync_api import expect

from tests.support.server import wait_until


def test_a_high_risk_change_is_approved_toggled_and_rolled_back(server, new_page):
    server.run("project", "create", "Governed")
    ann_api, _bob_api = (server.api("governed", user=name) for name in ("author", "second"))
    runtime = server.api("governed", role="runtime", user="governed-agent")
    for version, description in [("1", "Refunds an order"), ("2", "Refunds part of an order")]:
        manifest = {"version": version, "description": description, "risk": "high"}
        ann_api.post("/api/v1/skills/refund/versions", json=manifest).raise_for_status()
    baseline = {"skills": [{"name": "refund", "version": "1"}]}
    ann_api.post("/api/v1/registry/baseline", json=baseline).raise_for_status()
    ann, bob = (server.sign_in(new_page(), name) for name in ("author", "second"))
    rollout_url, whitelisted_ids = (
        f"{server.url}/p/governed/rollouts/refund",
        [f"00{number}" for number in range(12)],
    )

    def version_for(user):
        body = {"context": {"targetingKey": user}}
        return runtime.post("/ofrep/v1/evaluate/flags/refund", json=body).json()["value"]

    def press(page, name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).click()

    ann.goto(f"{rollout_url}?version=2")
    ann.get_by_label("Paste user ids").fill("，".join(whitelisted_ids))
    ann.get_by_role("button", name="Preview", exact=True).click()
    press(ann, "Save")
    ann.get_by_role("combobox", name="Stage", exact=True).select_option("whitelist")
    ann.get_by_role("textbox", name="Reason for skipping a stage").fill("No staff accounts")
    ann.locator("form:has(#forecast) button[type=submit], form:has(#forecast) button.primary").first.click()
    ann.locator("#pending a").first.click()
    expect(ann.locator("#objection")).to_contain_text("someone else must approve")
    expect(ann.get_by_role("button", name="Approve", exact=True)).to_have_count(0)
    assert ann_api.post(f"/api/v1/changes/{ann.url.rpartition('/')[2]}/approve").status_code == 403
    assert version_for("001") == "1"

    bob.goto(f"{server.url}/p/governed/changes")
    press(bob, "Roll out refund 2 to the whitelist", "link")
    expect(bob.locator("main ins").first).to_contain_text("part of")
    expect(bob.locator("#warnings")).to_contain_text("Unguarded")
    bob.get_by_label("Comment").fill("Agreed")
    press(bob, "Approve")
    assert (version_for("001"), version_for("1")) == ("2", "1")

    ann.goto(rollout_url)
    for version in "12":  # switch the whitelist off, then on again
        press(ann, "Whitelist of refund", "switch")
        assert version_for("001") == version

    # The guard waits until a call is ten seconds old.
    call = {"span_id": "1", "skill": "refund", "start_time": time.time() - 15}
    failure = {"status": "failed", "error_class": "system"}
    events = [
        call
        | {"trace_id": f"t{user}", "version": version, "caller": {"user_id": user}}
        | (failure if version == "2" else {})
        for user in [*whitelisted_ids, *(f"u{number}" for number in range(60))]
        for version in [version_for(user)]
    ]
    assert runtime.post("/api/v1/events", json=events).json()["accepted"] == 72
    wait_until(lambda: version_for("001") == "1", pause=0.25)

    ann.reload()
    expect(ann.get_by_role("region", name="Guard")).to_contain_text("was rolled back automatically")
    [audit_entry] = ann_api.read("audit", action="skill.rolled_back")["results"]
    assert (audit_entry["actor"], audit_entry["details"]["guard"]["candidate"]["failed_users"]) == (
        "(guard)",
        12,
    )
