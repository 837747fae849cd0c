"""A webhook receiver on loopback, which records what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from apprise.plugins.dingtalk import NotifyDingTalk
from apprise.plugins.feishu import NotifyFeishu
from apprise.plugins.wecombot import NotifyWeComBot


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response(self.server.status)
        self.send_header("Location", "/moved")
        self.end_headers()
        self.wfile.write(json.dumps(self.server.answer).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver(monkeypatch):
    """A local HTTP server that also gets what is sent to DingTalk, Feishu and WeCom.

    `got` lists each request's path and JSON. Set `status` and `answer` to choose the response.
    """
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.answer = [], 200, {"errcode": 0, "code": 0}
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(NotifyDingTalk, "notify_url", server.url + "/?access_token={token}")
        monkeypatch.setattr(NotifyFeishu, "notify_url", server.url + "/{token}")
        monkeypatch.setattr(NotifyWeComBot, "notify_url", server.url + "/?key={key}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
