"""Follows the four guides on a fresh demo, and saves their pictures. Run it with `make screenshots`."""

import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from playwright.sync_api import Page, expect, sync_playwright

from skillops.quality.suspects.weeks import Week
from tests.support.server import Server

FOLDER = Path(__file__).parents[1] / "docs" / "images"
WIDTH = 1280


class Guides:
    """Does what each guide tells its reader to do, and checks that the page shows what the guide says."""

    def __init__(self, server: Server, page: Page, folder: Path) -> None:
        self.page, self.folder = server.sign_in(page, "admin"), folder
        self.project_url = f"{server.url}/p/demo-shop"

    def follow_all(self) -> None:
        expect(self.page.locator(".chart .main-svg").first).to_be_visible()
        self.save("overview", height=860)
        self.debug_a_request()
        self.review_misroutes()
        self.approve_a_change()
        self.toggle_a_whitelist()

    def debug_a_request(self) -> None:
        page = self.page
        page.locator("#lookup").fill("Acquiring bank timed out")
        page.keyboard.press("Enter")
        page.wait_for_url("**/find?*")
        self.save("search", height=545)
        page.goto(f"{self.project_url}/calls?skill=refund_apply&status=failed&q=Acquiring+bank")
        link = page.locator("tbody a[href*='/traces/']").first.get_attribute("href") or ""
        page.locator("#lookup").fill(link.rpartition("/")[2].partition("?")[0])
        page.keyboard.press("Enter")
        expect(page.locator("#panel h2")).to_have_text("payment_gateway")
        expect(page.locator("#panel")).to_contain_text("Acquiring bank timed out")
        self.save("trace", height=1100)

    def review_misroutes(self) -> None:
        page = self.page
        page.goto(f"{self.project_url}/review?week={_week_of_the_misroutes()}")
        suspects = page.locator("a[data-show-item]:not(.done)", has_text="order_query")
        suspects.filter(has_not_text="Random sample").filter(has_not_text="Failing case").first.click()
        expect(page.locator("#review .badge.warn", has_text="Suspect")).to_be_visible()
        expect(page.locator("#review")).to_have_attribute("aria-busy", "false")
        for key in ("a", "d", "m"):  # accept the suggested skill, blame the description, make it a case
            page.keyboard.press(key)
        self.save("review-queue", height=1100)
        page.keyboard.press("Enter")
        expect(page.locator("#last-verdict")).to_be_visible()
        page.get_by_role("link", name="Weekly report").click()
        expect(page.get_by_role("heading", name="Most confused skills")).to_be_visible()
        self.save("weekly-report", height=820)

    def approve_a_change(self) -> None:
        page = self.page
        self.open_section("Approvals")
        page.get_by_role("link", name="Roll out refund_apply 2.2.0 to the whitelist").click()
        expect(page.get_by_text("The new parameter reason is required").first).to_be_visible()
        self.save("change-request", height=1540)
        page.get_by_label("Comment").fill("order_cancel now sends a reason")
        with page.expect_navigation():
            page.get_by_role("button", name="Approve", exact=True).click()
        self.open_section("Rollouts")
        expect(page.locator("#in-progress")).to_contain_text("refund_apply")

    def toggle_a_whitelist(self) -> None:
        page = self.page
        page.locator("#in-progress").get_by_role("link", name="product_search").click()
        self.check_user("u10003", "2.0.0")
        self.save("whitelist", height=920)
        for version in ("1.4.0", "2.0.0"):
            with page.expect_navigation():
                page.get_by_role("switch", name="Whitelist of product_search").click()
            self.check_user("u10003", version)

    def check_user(self, user_id: str, version: str) -> None:
        self.page.get_by_role("textbox", name="User id", exact=True).fill(user_id)
        self.page.get_by_role("button", name="Check", exact=True).click()
        expect(self.page.locator("#assignment-result")).to_contain_text(version)

    def open_section(self, name: str) -> None:
        with self.page.expect_navigation():
            self.page.locator("nav.sections").get_by_role("link", name=name).click()

    def save(self, name: str, height: int) -> None:
        self.page.wait_for_load_state("networkidle")
        self.page.set_viewport_size({"width": WIDTH, "height": height})
        self.page.evaluate("scrollTo(0, 0)")
        self.page.screenshot(path=self.folder / f"{name}.png")


def _week_of_the_misroutes() -> Week:
    """The demo's mis-routes span the last six days, so early in a week most are in the week before."""
    return Week.containing(datetime.now(UTC) - timedelta(days=3), ZoneInfo("Asia/Shanghai"))


def main() -> None:
    with tempfile.TemporaryDirectory() as data, Server(data, "--demo") as server, sync_playwright() as driver:
        server.wait_for_output("demo is ready", timeout=600)
        expect.set_options(timeout=20_000)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, locale="en-US")
        Guides(server, page, FOLDER).follow_all()


if __name__ == "__main__":
    main()
