"""The set-up page, and the overview of a project without data.

Unless told otherwise, `event(span_id, skill)` is a call of "weather" with span id s1 in trace t1.
Its `at` is in seconds after T0, a whole hour two days ago.
"""

import subprocess

from tests.support.members import event, model_call

OPTIONAL_FIELDS = {
    "params": {},
    "context": "hi",
    "result": "ok",
    "duration_ms": 5,
    "version": "1",
    "user_id": "u",
}


def coverage_by_field(admin):
    return {
        row["field"]: (row["have"], row["total"], row["state"])
        for row in admin.get("metrics/coverage")["results"]
    }


def test_the_overview_asks_for_results_only_of_agents_that_can_send_them(admin):
    fields = {"duration_ms": 1, "params": {"n": 1}, "context": "Go"}
    admin.send(event("a", agent="claude-code", **fields), event("b", agent="shop", **fields))

    assert "calls lack: Result" in admin.page()
    assert "calls lack" not in admin.page("?agent=claude-code")


def test_missing_fields_are_counted_and_the_overview_mentions_them_until_they_are_sent(admin):
    admin.send(
        event("a", duration_ms=1, result="ok", version="1"),
        event("b", duration_ms=1, status="failed"),
        model_call("m", input_tokens=10, model="home-made", parent_span_id="a"),
    )

    assert coverage_by_field(admin) == {
        "params": (0, 2, "missing"),
        "context": (0, 2, "missing"),
        "result": (1, 1, "present"),
        "duration": (2, 2, "present"),
        "user": (0, 2, "missing"),
        "version": (1, 2, "partial"),
        "price": (0, 1, "missing"),
    }
    assert "Most of these calls lack: Params, Context." in admin.page()
    assert "Give the unpriced models a price" in admin.page("settings/setup")

    admin.send(*(event(trace_id=f"full{n}", **OPTIONAL_FIELDS) for n in range(18)))

    assert coverage_by_field(admin)["params"] == (18, 20, "present")
    assert "calls lack" not in admin.page()


def test_old_traffic_and_traffic_without_calls_are_explained(admin):
    sixty_days_ago = -60 * 86400
    admin.send(event(kind="other", at=sixty_days_ago))
    assert "none of the latest is a skill call" in admin.page("settings/setup")

    admin.send(event("s2", at=sixty_days_ago))
    assert 'id="params" data-state="missing"' in admin.page("settings/setup")


def test_the_copied_curl_command_works_and_the_page_notices_its_event(server, new_page):
    server.run("project", "create", "Onboarding")
    server.run("user", "link", "newcomer", "--role", "admin", "--project", "Onboarding")
    page = new_page()
    server.sign_in(page, "newcomer")

    page.get_by_role("button", name="Create a token for the examples").click()
    page.get_by_text("The token is now in the examples below").wait_for()
    curl_command = page.inner_text("#curl")
    curl_result = subprocess.run(["sh", "-c", curl_command], capture_output=True, text=True, timeout=60)

    assert '"accepted":1' in curl_result.stdout.replace(" ", "")
    page.get_by_text("The first event has arrived").wait_for(timeout=60_000)
    assert page.inner_text("#curl") == curl_command

    page.goto(f"{server.url}/p/onboarding/settings/tokens")
    page.fill("[name=label] >> nth=0", "laptop")
    page.click("text=Create token >> nth=0")
    page.locator("#tokens").get_by_text("laptop").wait_for()
    assert page.inner_text("#own-secret").startswith(page.inner_text("#tokens a >> nth=0"))
