"""Fixtures of the SDK's tests: a fake server, and a folder of skills that each test writes."""

import gzip
import json
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import skillops_sdk
from skillops_sdk import client, rollouts, sender
from skillops_sdk.loading import library
from skillops_sdk.runtime import Runtime, fallbacks


class FakeServer(ThreadingHTTPServer):
    """A fake SkillOps server or model provider, for tests that must choose the response."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.events, self.requests, self.rules, self.tools = [], [], {}, {}
        self.override = None  # takes a request's body; returns (status, body[, headers]), or None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def release(self, name, stable, candidate=None, whitelist=(), **changes):
        """Serve a rollout rule for this skill: the users in `whitelist` get the version `candidate`."""
        rule = {"state": "grey", "risk": "low", "stable_version": stable, "candidate_version": candidate}
        audience = {"internal_group": None, "whitelist": list(whitelist), "groups": [], "threshold": 0}
        self.rules = self.rules | {name: rule | audience | changes}

    def spans(self):
        """Flush the SDK, and return the events that have arrived, ordered by start time."""
        assert skillops_sdk.flush()
        return sorted(self.events, key=lambda event: event["start_time"])

    def calls(self):
        return [event for event in self.spans() if event["kind"] == "skill"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        rule_set_response = (
            200,
            {"format": 1, "skills": self.server.rules, "groups": {}, "tools": self.server.tools},
        )
        self.send(*(self.server.override and self.server.override(b"")) or rule_set_response)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] else body
        self.server.requests.append((self.path, self.headers, body))
        if response := self.server.override and self.server.override(body):
            return self.send(*response)
        if self.path == "/api/v1/idempotency-keys":
            return self.send(200, {"answer": "granted"})
        self.server.events += map(json.loads, body.splitlines())
        return self.send(202, {"accepted": len(body.splitlines()), "rejected": []})

    def send(self, status, document, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(document if isinstance(document, bytes) else json.dumps(document).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def state_dir(tmp_path, monkeypatch):
    """No server, a state folder of the test's own, and short pauses."""
    for module in (library, rollouts):
        monkeypatch.setattr(module, "POLL_EVERY_S", 0.03)
    monkeypatch.setattr(sender, "SEND_EVERY_S", 0.03)
    monkeypatch.setattr(rollouts, "FIRST_WAIT_S", 60)  # the wait ends when the server first answers
    monkeypatch.setattr(fallbacks, "RETRY_AFTER_S", 0)
    monkeypatch.setenv("SKILLOPS_STATE_DIR", str(folder := tmp_path / "state"))
    skillops_sdk.configure()
    yield folder
    client.use(client.Client(folder))


@pytest.fixture
def start_fake_server():
    """A function that starts a FakeServer, without pointing the SDK at it."""
    servers = []
    yield lambda: servers.append(FakeServer()) or servers[-1]
    client.get().close()
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def fake_server(start_fake_server):
    """A FakeServer that the SDK is configured to use."""
    skillops_sdk.configure((server := start_fake_server()).url, "token")
    return server


class Skills:
    """A folder of skills. In a handler, `HERE` is its parent, where handlers and the test exchange files."""

    def __init__(self, root):
        self.root, self.runtimes = root, []
        root.mkdir()

    def write(self, folder, body="return params", *, module_code="", files=None, is_async=False, **yaml_keys):
        """Write a skill whose `handle(params)` has this body. By default it is read-only and low-risk.

        Its name is its folder's, and its version is 1. `yaml_keys` go into its skill.yaml.
        """
        imports = "import asyncio, os, time\nfrom pathlib import Path\nfrom skillops_sdk import *\n"
        imports += f"HERE = Path({str(self.root.parent)!r})\n{textwrap.dedent(module_code)}\n"
        code = f"{imports}{'async ' * is_async}def handle(params):\n{textwrap.indent(body, '    ')}\n"
        yaml_keys = {"version": "1", "risk": "low", "idempotency": "read_only"} | yaml_keys
        contents = {"handler.py": code, "skill.yaml": json.dumps(yaml_keys, ensure_ascii=False)} | (
            files or {}
        )
        for name, content in contents.items():
            (path := self.root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")

    def runtime(self, **options):
        """A new Runtime on this folder. It ignores the server's rollouts unless `governed=True`."""
        self.runtimes.append(Runtime(self.root, **{"governed": False} | options))
        return self.runtimes[-1]

    def create_go_file(self):
        """Let the handlers that wait in WAIT_FOR_GO_FILE continue."""
        (self.root.parent / "go").touch()

    def logged_runs(self):
        """The words that handlers have written with `log_run`, of tests/support/sdk.py."""
        return path.read_text().split() if (path := self.root.parent / "runs").exists() else []


@pytest.fixture
def skills(tmp_path):
    yield (folder := Skills(tmp_path / "skills"))
    for runtime in folder.runtimes:
        runtime.close()
