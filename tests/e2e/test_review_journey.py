"""From a suspect to a verdict, a case, a new description and a passing eval, in a browser."""

import time

from playwright.sync_api import expect

PARCEL_DESCRIPTION = "查询包裹的位置和配送进度。当用户询问快递到哪了时使用。"
ORDER_DESCRIPTION_BY_VERSION = {
    "1": "查询订单的金额和付款状态。",
    "2": "查询订单的金额、付款状态和配送进度。",
}
MISROUTED_REQUEST = "帮我看看订单的配送进度"


def test_a_wrong_call_becomes_a_case_and_a_fix_that_passes_its_eval(server, new_page):
    server.run("project", "create", "Reviewed")
    api = server.api("reviewed", user="reviewer")
    for skill, version, description in [
        ("parcel", "1", PARCEL_DESCRIPTION),
        *(("order", version, text) for version, text in ORDER_DESCRIPTION_BY_VERSION.items()),
    ]:
        manifest = {"version": version, "description": description, "risk": "low"}
        api.post(f"/api/v1/skills/{skill}/versions", json=manifest).raise_for_status()
        api.post(
            f"/api/v1/skills/{skill}/rollout", json={"version": version, "stage": "full"}
        ).raise_for_status()
    products = ["台灯", "耳机", "水壶", "背包", "键盘", "风扇"]
    calls = [  # (skill, request, confidence)
        ("parcel", text.format(product), 0.9)
        for product in products
        for text in ("帮我看看{}的配送进度", "{}快递到哪了")
    ]
    calls += [
        ("order", text.format(product), 0.9)
        for product in products
        for text in ("{}付款成功了吗", "{}的金额是多少")
    ]
    # Enough other calls, without a request, that the wrong call is unlikely to be one of the random sample.
    calls += [("order", MISROUTED_REQUEST, 0.4)] * 3 + [("order", "", 0.9)] * 200
    now = time.time()
    events = [
        {"trace_id": f"t{number}", "span_id": "1", "start_time": now, "skill": skill, "context": request}
        | {"confidence": confidence, "version": "2" if skill == "order" else "1"}
        for number, (skill, request, confidence) in enumerate(calls)
    ]
    assert api.post("/api/v1/events", json=events).json()["accepted"] == len(events)
    api.post("/api/v1/suspects/scan", json={"week": api.read("review/queue")["week"]}).raise_for_status()
    api.wait_until_stored()
    page = server.sign_in(new_page(), "reviewer")

    page.goto(f"{server.url}/p/reviewed/review")
    expect(page.locator("#request")).to_have_text(MISROUTED_REQUEST)
    expect(page.get_by_role("region", name="Suggested")).to_contain_text(PARCEL_DESCRIPTION)
    expect(page.locator("#review")).to_have_attribute("aria-busy", "false")
    for key in ("a", "d", "m", "Enter"):  # accept the suggestion, blame the description, make a case, save
        page.keyboard.press(key)
    expect(page.locator("#last-verdict")).to_contain_text("Should have been parcel")
    expect(page.locator("#review")).to_have_attribute("aria-busy", "false")
    page.keyboard.press("s")  # add similar requests

    expect(page.get_by_label("Expected skill")).to_have_value("parcel")
    page.get_by_label("帮我看看台灯的配送进度").check()
    page.get_by_role("button", name="Add the ticked requests as cases").click()
    expect(page.locator("#cases tbody tr")).to_have_count(2)

    page.get_by_role("link", name="Weekly report").click()
    expect(page.locator(".onset mark")).to_have_text(["配送进度"])
    page.get_by_role("link", name="Draft a better description").click()
    expect(page.locator("#change del")).to_contain_text("配送进度")
    expect(page.locator("#result")).to_contain_text("Passed", timeout=20_000)
    expect(page.locator("#result")).to_contain_text("2 fixed, 0 broken")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download as a patch").click()
    assert download.value.path().read_text().startswith("--- a/order/skill.yaml")

    page.get_by_role("button", name="Submit as a new version").click()
    expect(page.get_by_role("region", name="Eval of 3")).to_contain_text("Passed")

    page.goto(f"{server.url}/p/reviewed/cases/sample")
    expect(page.get_by_label("Expected skill").first).to_be_focused()  # autofocus may come after `load`
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Open the case")).to_have_count(1)
    expect(page.get_by_label("Expected skill").nth(1)).to_be_focused()
    assert len(api.read("cases")["results"]) == 3
