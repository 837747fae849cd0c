"""The one server that an agent talks to: its model, its OTLP collector, and a proxy that lets nothing out."""

import gzip
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from benchmarks.frameworks import protocols
from benchmarks.frameworks.model import ScriptedModel


@dataclass(frozen=True)
class Export:
    path: str
    content_type: str
    body: bytes


class Loopback(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model = ScriptedModel()
        self.exports: list[Export] = []
        self.problems: list[str] = []


class Handler(BaseHTTPRequestHandler):
    server: Loopback

    def do_POST(self) -> None:
        address, body = urlsplit(self.path), self._body()
        content_type = self.headers.get("Content-Type", "")
        if address.netloc:
            self._refuse()
        elif address.path in ("/v1/traces", "/v1/logs", "/v1/metrics"):
            if address.path != "/v1/metrics":
                self.server.exports.append(Export(address.path, content_type, body))
            self._send(200, content_type, "{}" if "json" in content_type else "")
        else:
            try:
                self._send(200, *protocols.respond(self.server.model, address.path, json.loads(body)))
            except (LookupError, ValueError) as error:
                self.server.problems.append(f"the model could not answer: {error!r}")
                self._send(400, "text/plain", repr(error))

    def _refuse(self) -> None:
        """A request for another host means that some telemetry or update check is still on."""
        self.server.problems.append(f"unexpected request: {self.command} {self.path}")
        self._send(403, "text/plain", "")

    do_CONNECT = do_GET = _refuse

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _send(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving() -> Iterator[Loopback]:
    with Loopback() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
