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


class Listener(ThreadingHTTPServer):
    """A fake SkillOps server or model provider, for tests that must choose the response."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.events, self.requests, self.rules = [], [], {}
        self.answer = None  # a function of the body, in place of the usual answer
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def release(self, name, stable, candidate=None, whitelist=(), **others):
        rule = {"state": "grey", "risk": "low", "stable_version": stable, "candidate_version": candidate}
        audience = {"internal_group": None, "whitelist": list(whitelist), "groups": [], "threshold": 0}
        self.rules = self.rules | {name: rule | audience | others}

    def spans(self):
        """What has been recorded, in the order in which it began."""
        assert skillops_sdk.flush()
        return sorted(self.events, key=lambda event: event["start_time"])

    def calls(self):
        return [event for event in self.spans() if event["kind"] == "skill"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        usual = 200, {"format": 1, "skills": self.server.rules, "groups": {}}
        self.send(*(self.server.answer and self.server.answer(b"")) or usual)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] else body
        self.server.requests.append((self.path, self.headers, body))
        if chosen := self.server.answer and self.server.answer(body):
            return self.send(*chosen)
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
def state(tmp_path, monkeypatch):
    """No server, a state folder of the test's own, and short pauses."""
    for module in (library, rollouts, sender):
        monkeypatch.setattr(module, "EVERY_S", 0.03)
    monkeypatch.setattr(rollouts, "FIRST_WAIT_S", 60)  # it ends with the first answer
    monkeypatch.setattr(fallbacks, "RETRY_AFTER_S", 0)
    monkeypatch.setenv("SKILLOPS_STATE_DIR", str(folder := tmp_path / "state"))
    skillops_sdk.configure()
    yield folder
    client.use(client.Client(folder))


@pytest.fixture
def listen():
    started = []
    yield lambda: started.append(Listener()) or started[-1]
    client.get().close()
    for one in started:
        one.shutdown()
        one.server_close()


@pytest.fixture
def backend(listen):
    skillops_sdk.configure((listener := listen()).url, "token")
    return listener


class Skills:
    def __init__(self, root):
        self.root, self.runtimes = root, []
        root.mkdir()

    def write(self, folder, body="return params", *, before="", files=None, is_async=False, **keys):
        """A skill of low risk that only reads, unless the keys say otherwise."""
        head = "import asyncio, os, time\nfrom pathlib import Path\nfrom skillops_sdk import *\n"
        head += f"HERE = Path({str(self.root.parent)!r})\n{textwrap.dedent(before)}\n"
        code = f"{head}{'async ' * is_async}def handle(params):\n{textwrap.indent(body, '    ')}\n"
        keys = {"version": "1", "risk": "low", "idempotency": "read_only"} | keys
        contents = {"handler.py": code, "skill.yaml": json.dumps(keys, ensure_ascii=False)} | (files or {})
        for name, content in contents.items():
            (path := self.root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")

    def runtime(self, **options):
        self.runtimes.append(Runtime(self.root, **{"governed": False} | options))
        return self.runtimes[-1]

    def noted(self, name="runs"):
        """The lines that handlers have added with NOTE."""
        return path.read_text().split() if (path := self.root.parent / name).exists() else []


@pytest.fixture
def skills(tmp_path):
    yield (made := Skills(tmp_path / "skills"))
    for one in made.runtimes:
        one.close()
