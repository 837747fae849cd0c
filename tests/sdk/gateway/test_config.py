"""The gateway's file, as people save it."""

import json
import re
import sys

import pytest

from skillops_sdk import cli
from skillops_sdk.gateway import config

EDITED_BY_HAND = """{
  // comments and trailing commas, as editors allow
  "mcpServers": {
    "files": {"command": "./server", "args": ["--port", 7, "a // b,]"], "env": {"KEY": "${SHOP_KEY}"}},
    "商店": {"url": "https://shop.example/mcp", "headers": {"X-Key": "${env:SHOP_KEY}"}, "autoApprove": []},
    "wiki": {"url": "${WIKI:-http://wiki.example}/sse", "timeout": 120000}, /* milliseconds */
    "crm": {"transport": "streamable_http", "serverUrl": "http://crm.example/sse", "timeout": 90},
    "old": {"command": "${NOT_SET}", "disabled": true},
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("SHOP_KEY", "k")
    (path := tmp_path / "servers.json").write_text(EDITED_BY_HAND, encoding, newline="\r\n")
    files, shop, wiki, crm = config.read(path)
    assert (files.command, files.args, files.env) == ("./server", ["--port", "7", "a // b,]"], {"KEY": "k"})
    assert (shop.name, shop.transport, shop.headers) == ("商店", "http", {"X-Key": "k"})
    assert (wiki.transport, wiki.url, wiki.timeout_s) == ("sse", "http://wiki.example/sse", 120)
    assert (crm.transport, crm.timeout_s) == ("http", 90)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n"mcpServers": {oops}}', "cannot be read as JSON: Expecting property name"),
        ("[]", 'must have the form {"mcpServers"'),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' appears twice"),
        ({"command": "x", "disabled": True}, "has no enabled server"),
        ({}, "server 'a': it needs either `command` or `url`"),
        ({"url": "shop.example"}, "`url` must start with http://"),
        ({"url": "http://x", "type": "ws"}, "must be stdio, http or sse, not 'ws'"),
        ({"url": "http://x", "type": "stdio"}, "the type stdio needs `command`"),
        ({"url": "http://x", "headers": {"A": "b\r\nC: d"}}, "the header 'A' must be printable ASCII"),
        ({"command": "x", "args": "-y"}, "`args` must be a list"),
        ({"command": "x", "timeout": "soon"}, "`timeout` must be a positive number"),
        ({"command": "x", "env": {"K": "${NOT_SET}"}}, "`env.K` uses the environment variable NOT_SET"),
        ({"command": "x", "env": {"K": "${SKILLOPS_TOKEN}"}}, "which no upstream may have"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    text = content if isinstance(content, str) else json.dumps({"mcpServers": {"a": content}})
    (path := tmp_path / "servers.json").write_text(text)
    with pytest.raises(ValueError, match=re.escape(message)):
        config.read(path)


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "skillops_sdk.gateway.serving", raising=False)
    monkeypatch.delattr("skillops_sdk.gateway.serving", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert cli.main(["gateway", "servers.json"]) == 2
    assert "install the SDK with its extra [mcp]" in capsys.readouterr().err
