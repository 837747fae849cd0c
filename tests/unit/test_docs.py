"""The generated reference is current, every setting is declared, and the manual's links work."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from scripts import reference
from skillops.cli import OWN_PACKAGES
from skillops.core import api_client
from skillops.settings.variables import declared
from tests.support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def server_source():
    paths = (path for package in OWN_PACKAGES for path in (ROOT / package).rglob("*.py"))
    return "".join(path.read_text("utf-8") for path in paths)


@pytest.mark.parametrize("name", reference.PAGES)
def test_generated_page_is_current(name):
    assert (reference.FOLDER / name).read_text("utf-8") == reference.render(name), "run `make reference`"


def test_every_setting_that_the_code_names_is_declared():
    assert set(re.findall(r"\bSKILLOPS_[A-Z0-9_]+", server_source())) == set(declared)


def test_the_declared_server_address_is_the_one_that_commands_use():
    assert declared["SKILLOPS_URL"].default == api_client.DEFAULT_URL


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = {docs / link.path for link in links(docs / "README.md")}
    assert set(docs.glob("*/*.md")) - listed == set()


def test_every_page_that_the_code_names_exists():
    assert [
        name for name in re.findall(r"docs/[\w/-]+\.md", server_source()) if not (ROOT / name).exists()
    ] == []


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.M | re.S)


def links(page):
    return map(urlsplit, re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_lead_to_a_file_and_a_heading(page):
    def works(link):
        target = page.parent / unquote(link.path) if link.path else page
        if link.fragment and target.suffix == ".md" and target.exists():
            return unquote(link.fragment) in anchors(target)
        return target.exists()

    assert [link.geturl() for link in links(page) if not link.scheme and not works(link)] == []


@each_page
def test_no_page_installs_the_unrelated_pypi_package_named_skillops(page):
    command = r"(?:pipx?|uv|tool) (?:install|add) +(?:-\S+ +)*['\"]?skillops(?![\w/-])(?! *@)"
    assert re.findall(command, page.read_text("utf-8")) == []
