"""From an alert to the skill at fault, in Chromium, on the demo. `new_page` fails on any console error."""

import re

import pytest
from playwright.sync_api import expect


@pytest.mark.parametrize(
    ("locale", "alerts_label", "own_fault_label"),
    [
        ("en-US", "Alerts", "In this skill"),
        ("zh-CN", "告警", "本技能"),
    ],
    ids=["English", "Chinese"],
)
def test_from_an_alert_to_the_downstream_skill_at_fault(
    demo_server, new_page, locale, alerts_label, own_fault_label
):
    page = demo_server.sign_in(new_page(locale), "admin")
    expect(page.locator(".chart .main-svg").first).to_be_visible()
    expect(page.locator(".attention")).to_contain_text("payment_gateway")

    page.locator("nav.sections").get_by_role("link", name=alerts_label).click()
    page.wait_for_url("**/alerts*")
    page.locator("#firing").get_by_role("link", name="refund_apply").click()
    expect(page.locator("h1")).to_have_text("refund_apply")
    expect(page).to_have_url(re.compile(r"/skills/refund_apply\?from="))  # since the alert's window
    expect(page.locator(".trends .chart:has(.main-svg)")).to_have_count(3)

    page.locator("#latest header a").click()
    failed_row = page.locator("tbody tr", has_text="payment_gateway: Acquiring bank timed out").first
    expect(page).to_have_url(re.compile(r"/calls\?.*status=failed"))
    failed_row.get_by_role("link").first.click()
    expect(page).to_have_url(re.compile("/traces/"))
    panel = page.locator("#panel")
    expect(panel.locator("h2")).to_have_text("refund_apply")

    panel.get_by_role("link", name="payment_gateway").first.click()
    expect(panel.locator("h2")).to_have_text("payment_gateway")
    expect(panel).to_contain_text("Acquiring bank timed out")

    panel.locator("a[href$='/skills/payment_gateway']").click()
    expect(page.locator("h1")).to_have_text("payment_gateway")
    expect(page.locator("#origins tr", has_text=own_fault_label)).to_contain_text("100%")
    expect(page.locator(".trends .chart:has(.main-svg)")).to_have_count(3)
