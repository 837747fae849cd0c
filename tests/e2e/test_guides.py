"""The four guides can be followed on the demo, and doing so produces every screenshot in the manual."""

import re

from scripts.screenshots import Guides
from tests.support.paths import ROOT
from tests.support.server import Server


def test_following_the_guides_gives_the_manuals_pictures(new_page, tmp_path):
    # A server of its own, because the guides approve a change and give a verdict.
    with Server(tmp_path / "server", "--demo", env={"SKILLOPS_DEMO_TRACES": "3000"}) as server:
        server.wait_for_output("demo is ready", timeout=180)
        page = new_page()
        Guides(server, page, tmp_path).follow_all()
        page.close()
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    images_in_manual = {
        name for page in pages for name in re.findall(r"images/([\w-]+\.png)", page.read_text("utf-8"))
    }
    assert {picture.name for picture in tmp_path.glob("*.png")} == images_in_manual
