"""What an open page does once the member's sign-in session has ended."""

from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.server import PASSWORD


@pytest.mark.parametrize(
    ("current_url", "return_path"),
    [("http://testserver/p/shop/cost?period=1h", "/p/shop/cost?period=1h"), ("", "/"), ("http://[", "/")],
)
def test_an_htmx_request_redirects_the_whole_page_to_sign_in_with_a_return_path(
    admin, client, current_url, return_path
):
    headers = {"HX-Request": "true", "HX-Current-URL": current_url}

    response = client.get(admin.url("cost/users"), headers=headers, follow=True)

    target = urlsplit(response["HX-Redirect"])
    assert (response.content, target.path, parse_qs(target.query)) == (
        b"",
        "/sign-in",
        {"next": [return_path]},
    )
    assert "HX-Redirect" not in admin.browser.get(admin.url("cost/users"), headers=headers)


def test_a_polling_page_goes_to_sign_in_unless_something_was_typed(server, new_page):
    server.api(project="ended", user="leaver")
    page = server.sign_in(new_page(), "leaver")  # an empty project's page polls for its first event
    page.evaluate("() => document.querySelector('main').append(document.createElement('textarea'))")
    page.fill("main > textarea", "half a thought")

    page.context.clear_cookies()
    expect(page.locator("#signed-out")).to_be_visible()
    expect(page.locator("main > textarea")).to_have_value("half a thought")
    expect(page.locator("[name=password]")).to_have_count(0)

    with page.expect_popup() as popup:
        page.get_by_role("link", name="Sign in from another tab").click()
    popup.value.fill("[name=username]", "leaver")
    popup.value.fill("[name=password]", PASSWORD)
    popup.value.press("[name=password]", "Enter")
    expect(page.locator("#signed-out")).to_be_hidden()
    save_result = page.evaluate("() => callApi('/api/v1/project?project=ended', 'PATCH', {name: 'Renamed'})")
    assert save_result["ok"], save_result

    page.reload()
    page.context.clear_cookies()
    page.wait_for_url("**/sign-in?next=/p/ended")
