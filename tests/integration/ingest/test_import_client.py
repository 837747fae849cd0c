"""The HTTP client that commands such as `skillops import` use to reach a server."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from skillops.core.api_client import Client
from skillops.core.errors import InvalidRequest, Unavailable


@pytest.fixture
def scripted_server(monkeypatch):
    """Yield a client, a list to fill with its server's responses, and a list of the client's sleeps."""
    responses, pauses = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = responses.pop(0)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setattr("skillops.core.api_client.time.sleep", pauses.append)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with Client(f"http://127.0.0.1:{server.server_port}/", "token") as client:
            yield client, responses, pauses
        server.shutdown()


def test_it_waits_as_long_as_a_busy_server_asks(scripted_server):
    client, responses, pauses = scripted_server
    date_in_the_past = {"Retry-After": "Wed, 01 Jan 2025 00:00:00 GMT"}
    responses += [
        (429, {"Retry-After": "7"}, b""),
        (503, {}, b""),
        (503, date_in_the_past, b""),
        (200, {}, b'{"a": 1}'),
    ]
    assert (client.get("/"), pauses) == ({"a": 1}, [7, 5, 1])


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ((429, {"Retry-After": "9999"}, b'{"detail": "full"}'), "still busy: full"),
        ((200, {}, b"<html>"), "does not answer as SkillOps"),
        ((404, {}, b"<html>"), "does not answer as SkillOps"),
        ((301, {"Location": "/new"}, b""), "redirects to '/new'"),
        ((502, {}, b"<html>"), "HTTP 502"),
    ],
)
def test_a_wrong_answer_is_explained(scripted_server, response, reason):
    client, responses, _ = scripted_server
    responses.append(response)
    with pytest.raises((InvalidRequest, Unavailable), match=reason):
        client.get("/")


def test_a_server_that_is_not_listening():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with (
            Client(f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}", "token") as client,
            pytest.raises(Unavailable, match="cannot reach"),
        ):
            client.get("/")


def test_an_unknown_token(server):
    with (
        Client(server.url, "sko_wrong") as client,
        pytest.raises(InvalidRequest, match="unknown or has been revoked"),
    ):
        client.get("/api/v1/status")


@pytest.mark.parametrize(
    ("url", "token", "reason"),
    [
        ("localhost:8000", "t", "--url must be an address"),
        ("http://localhost:port", "t", "--url must be an address"),
        ("http://localhost", "", "SKILLOPS_TOKEN"),
        ("http://localhost", "“t”", "copy it again"),
    ],
)
def test_bad_options_are_refused_before_connecting(url, token, reason):
    with pytest.raises(InvalidRequest, match=reason):
        Client(url, token)
