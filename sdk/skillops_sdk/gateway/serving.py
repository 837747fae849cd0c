"""Running the gateway over stdio or HTTP: who may connect, and shutting down."""

import asyncio
import hmac
import ipaddress
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlencode

import uvicorn
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from skillops_sdk import client, files
from skillops_sdk.gateway import config
from skillops_sdk.gateway.callers import MAX_ID_LENGTH
from skillops_sdk.gateway.config import TOKEN_VARIABLE
from skillops_sdk.gateway.server import Gateway
from skillops_sdk.rollouts import FIRST_WAIT_S
from skillops_sdk.transport import Unreachable


def serve(path: Path, bind: str | None, user: str) -> NoReturn:
    """Serve until a signal, or the end of standard input, and then exit. Raises ValueError or OSError."""
    upstreams, token = config.read(path), os.environ.get(TOKEN_VARIABLE, "").strip()
    if len(user := user.strip()) > MAX_ID_LENGTH:
        raise ValueError(f"--user is longer than {MAX_ID_LENGTH} characters")
    skillops = client.get()
    # MCP clients start a command with almost no environment, and it would then enforce nothing.
    if not (isinstance(skillops, client.ConnectedClient) and skillops.server.token):
        raise ValueError("set SKILLOPS_URL and SKILLOPS_TOKEN in the gateway's environment")
    listener = None if bind is None else _listen(bind, has_token=bool(token))
    _check_access(skillops)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    logging.root.handlers[0].addFilter(_without_upstream_traceback)
    name = files.hashed_name(
        skillops.server.url, skillops.server.token, skillops.environment, str(path.resolve())
    )
    gateway = Gateway(upstreams, skillops, skillops.state_dir / "gateways" / f"{name}.json", user)
    status = asyncio.new_event_loop().run_until_complete(_run(gateway, listener, token))
    skillops.close()
    os._exit(status)  # a normal exit would wait for the thread that reads standard input


def _check_access(skillops: client.ConnectedClient) -> None:
    """With a wrong token or address there would never be any rules, and tools that are off would run."""
    if (rules := skillops.rules()) is not None and (rules or rules.definitions):
        return
    server, advice = skillops.server, "check SKILLOPS_URL, SKILLOPS_TOKEN and SKILLOPS_ENVIRONMENT"
    if not (server.url.startswith(("http://", "https://")) and server.token.isascii()):
        raise ValueError(f"{advice}: the URL starts with http:// or https://, and a token is ASCII")
    path = "/api/v1/rollouts?" + urlencode({"environment": skillops.environment}, errors="replace")
    with suppress(Unreachable):  # an outage must not take the agent down too
        response = server.request(path, None, {}, timeout_s=FIRST_WAIT_S)
        if response.status in (400, 401, 403, 404):
            raise ValueError(f"{advice}: {server.url} gave no rules, as {response}")


def _without_upstream_traceback(record: logging.LogRecord) -> bool:
    """The SDK logs a traceback whenever an upstream drops a stream or prints a stray line."""
    if record.name.startswith("mcp.client"):
        record.exc_info = None
        # A dead upstream is logged once, and not again for each user's session.
        return not record.getMessage().startswith("Session termination failed")
    return True


def _listen(bind: str, *, has_token: bool) -> socket.socket:
    host, _, port = bind.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ValueError(f"--bind takes HOST:PORT, such as 127.0.0.1:8100, not {bind!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first
        if not has_token and not ipaddress.ip_address(address[0]).is_loopback:
            raise ValueError(
                f"anyone who can reach {bind} could call the tools as any user. Set {TOKEN_VARIABLE} to a "
                "long random secret, which clients then send as `Authorization: Bearer SECRET`"
            )
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise OSError(f"cannot listen on {bind}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small writes wait 40 ms
    return listener


async def _run(gateway: Gateway, listener: socket.socket | None, token: str) -> int:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        with suppress(AttributeError, NotImplementedError):  # on Windows
            if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN or name != "SIGHUP":
                loop.add_signal_handler(number, stopping.set)
    serving = asyncio.create_task(
        _serve_http(gateway, listener, token) if listener else _serve_stdio(gateway)
    )
    serving.add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    if error := serving.done() and serving.exception():
        logging.error("The gateway has failed", exc_info=error)
    await gateway.stop()
    return 1 if error else 0


async def _serve_stdio(gateway: Gateway) -> None:
    async with stdio_server() as (reader, writer):  # it sends whatever else is printed to standard error
        await gateway.server.run(reader, writer, gateway.server.create_initialization_options())


async def _serve_http(gateway: Gateway, listener: socket.socket, token: str) -> None:
    host, port = listener.getsockname()[:2]
    host = f"[{host}]" if ":" in host else host
    hosts = [each + suffix for each in {host, "localhost", "127.0.0.1", "[::1]"} for suffix in ("", ":*")]
    # A web page can reach loopback under a name of its own, but it cannot know the token.
    security = TransportSecuritySettings(
        enable_dns_rebinding_protection=not token,
        allowed_hosts=hosts,
        allowed_origins=[f"http://{each}" for each in hosts],
    )
    app: ASGIApp = gateway.server.streamable_http_app(transport_security=security)
    await gateway.start()
    print(f"The gateway is ready at http://{host}:{port}/mcp", file=sys.stderr, flush=True)
    app = _require_token(app, token) if token else app
    settings = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_keep_alive=75)
    await _WebServer(settings).serve([listener])


class _WebServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `_run` handles them; uvicorn would wait for streams that never end


def _require_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        is_right = hmac.compare_digest(given.strip(), os.fsencode(token)) and scheme.lower() == b"bearer"
        if is_right or scope["type"] == "lifespan":
            await app(scope, receive, send)
        else:
            body = {
                "error": "invalid_token",
                "error_description": "Send the gateway's token as a Bearer token",
            }
            await JSONResponse(body, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return guarded
