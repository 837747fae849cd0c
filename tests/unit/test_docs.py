"""The manual names every setting and command, and its links lead somewhere."""

import argparse
import re
from urllib.parse import unquote, urlsplit

import pytest
from django.core.management import BaseCommand, get_commands, load_command_class

from tests.support.paths import ROOT

PACKAGES = ("skillops", "ingest", "dashboards")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")])
CONFIGURATION = (ROOT / "docs" / "reference" / "settings.md").read_text(encoding="utf-8")


def test_the_settings_described_are_those_that_are_read():
    source = "".join(path.read_text("utf-8") for name in PACKAGES for path in (ROOT / name).rglob("*.py"))
    read = set(re.findall(r'"(SKILLOPS_[A-Z0-9_]+)"', source))
    assert set(re.findall(r"^\| `(SKILLOPS_\w+)` \|", CONFIGURATION, re.M)) == read


def usages(words, parser):
    """Each command line, such as `token create`, with its options."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from usages(f"{words} {name}", subparser)
            return
    yield words, set(parser._option_string_actions)


def test_every_command_is_described_with_its_options():
    # `--project` is described once, above the table.
    common = {"--project", *BaseCommand().create_parser("", "")._option_string_actions}
    rows = re.findall(r"^\| `skillops ([a-z][a-z -]*?)( [^a-z`][^`]*)?` \|", CONFIGURATION, re.M)
    described = {words: set(re.findall(r"--[a-z-]+", rest)) - common for words, rest in rows}
    assert described == {
        words: {option for option in options - common if option.startswith("--")}
        for name, app in get_commands().items()
        if app.partition(".")[0] in PACKAGES
        for words, options in usages(name, load_command_class(app, name).create_parser("skillops", name))
    }


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    def works(link):
        target = page.parent / unquote(link.path) if link.path else page
        if link.fragment and target.suffix == ".md" and target.exists():
            return unquote(link.fragment) in anchors(target)
        return target.exists()

    links = map(urlsplit, re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))))
    assert [link.geturl() for link in links if not link.scheme and not works(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_page_installs_the_other_project_of_this_name(page):
    command = r"(?:pipx?|uv|tool) (?:install|add) +(?:-\S+ +)*['\"]?skillops(?![\w/-])(?! *@)"
    assert re.findall(command, page.read_text("utf-8")) == []
