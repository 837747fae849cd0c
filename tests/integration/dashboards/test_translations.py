"""The Chinese catalogue is complete and current. When one of these tests fails, run `make messages`."""

import gettext
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.members import event
from tests.support.paths import ROOT

CATALOGUE = Path("dashboards/locale/zh_Hans/LC_MESSAGES/django.po")

needs_gettext = pytest.mark.skipif(not shutil.which("msgattrib"), reason="GNU gettext is not on PATH")


def compiled_messages(root):
    with (root / CATALOGUE).with_suffix(".mo").open("rb") as file:
        return {source: text for source, text in gettext.GNUTranslations(file)._catalog.items() if source}


def command_output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


@pytest.fixture(scope="module")
def regenerated_source(tmp_path_factory):
    """A copy of the source, after `make messages`."""
    copy = tmp_path_factory.mktemp("messages")
    for package in ("skillops", "ingest", "dashboards"):
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Makefile", "manage.py"):
        shutil.copy(ROOT / name, copy)
    command_output("make", "-C", copy, "messages", "ARGS=", f"BIN={Path(sys.executable).parent}")
    return copy


@needs_gettext
def test_every_message_in_the_source_is_translated(regenerated_source):
    assert command_output("msgattrib", "--untranslated", regenerated_source / CATALOGUE) == ""
    assert command_output("msgattrib", "--only-fuzzy", ROOT / CATALOGUE) == ""


@needs_gettext
def test_the_compiled_catalogue_is_current(regenerated_source):
    assert compiled_messages(ROOT) == compiled_messages(regenerated_source)


def test_translations_keep_their_placeholders_and_markup():
    def placeholders_and_tags(text):
        return Counter(re.findall(r"%(?:\(\w+\))?[.\d]*[sdfr%]|\{\w*\}|</?\w+>|`\w+`", text))

    # A plural's key is its singular and an index.
    pairs = [(key if isinstance(key, str) else key[0], text) for key, text in compiled_messages(ROOT).items()]
    assert (
        pairs
        and [
            (source, text)
            for source, text in pairs
            if placeholders_and_tags(source) != placeholders_and_tags(text)
        ]
        == []
    )


def test_pages_and_errors_come_in_the_language_of_the_browser_until_another_is_chosen(admin):
    admin.send(event())
    admin.browser.defaults["HTTP_ACCEPT_LANGUAGE"] = "zh-CN,zh;q=0.9"
    page = admin.page(period="7d")
    assert '<html lang="zh-hans">' in page and "<h1>技能</h1>" in page and "Success rate" not in page
    assert "时间范围由数字和单位组成" in admin.browser.get(admin.url(), {"period": "soon"}).text

    admin.browser.post("/language", {"language": "en"})
    assert "<h1>Skills</h1>" in admin.page(period="7d")
