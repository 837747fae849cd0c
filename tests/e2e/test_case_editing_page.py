"""Two editors with the same case open, in a browser."""

from playwright.sync_api import expect


def test_a_save_keeps_a_colleagues_change_or_reports_the_conflict(server, browser):
    server.run("project", "create", "Edited")
    api = server.api("edited", user="editor")
    history = [{"role": "user", "content": "你好"}]
    case = {"request": 'track "7"\nplease', "expected_skill": "orders", "history": history}
    path = f"cases/{api.post('/api/v1/cases', json=case).json()['id']}"
    # Not `new_page`, which would fail the test when the browser logs the expected 409.
    page = server.sign_in(browser.new_page(), "editor")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{server.url}/p/edited/{path.replace('/', '?case=')}")

    api.patch(f"/api/v1/{path}", json={"expected_skill": "parcel"}).raise_for_status()
    page.fill("#case [name=note]", "mine")
    page.fill("#case [name=history]", "")
    page.click("text=Save case")
    expect(page.locator("#case [name=expected_skill]")).to_have_value("parcel")
    assert [api.read(path)[name] for name in ("note", "history")] == ["mine", []]

    api.patch(f"/api/v1/{path}", json={"note": "theirs"}).raise_for_status()
    page.fill("#case [name=note]", "mine again")
    for button in ("Save case", "Delete"):
        with page.expect_response(lambda response: path in response.url) as refusal:
            page.locator("#case").get_by_role("button", name=button).click()
        assert refusal.value.status == 409
        expect(page.locator("#case .problem")).to_contain_text('note: "theirs"')
    expect(page.locator("#case [name=note]")).to_have_value("mine again")
    assert api.read(path)["note"] == "theirs"
    page.close()
