"""What people come to do, in Chromium, on the demo's data."""

from playwright.sync_api import expect


def test_from_the_overview_to_a_trace(demo_server, new_page):
    page = demo_server.sign_in(new_page())
    expect(page.locator(".chart .main-svg").first).to_be_visible()
    expect(page.locator(".attention")).to_contain_text("payment_gateway")
    page.locator("#skills").get_by_role("link", name="p95").click()
    expect(page.locator("#skills tbody tr").first).to_contain_text("refund_apply")

    query = "SELECT trace_id FROM calls WHERE skill = 'refund_apply' AND failed_below = 'payment_gateway'"
    page.fill("#lookup", demo_server.sql(query)[0][0])
    page.press("#lookup", "Enter")
    expect(page.locator("#panel h2")).to_have_text("payment_gateway")
