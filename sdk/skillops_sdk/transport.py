"""HTTP requests with a bearer token."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.message import Message
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener, getproxies_environment, urlopen

_IMPORTING_PID = os.getpid()  # any other pid is a forked child


class Unreachable(Exception):
    """The server gave no usable response."""


class Response(NamedTuple):
    status: int
    headers: Message
    body: bytes

    @property
    def document(self) -> dict[str, Any]:
        """The body as a JSON object, or else {}, as when a proxy answers for the server."""
        try:
            value = json.loads(self.body)
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}

    def __str__(self) -> str:
        detail = self.document.get("detail") or " ".join(self.body[:300].decode(errors="replace").split())
        return f"it answered {self.status}: {detail}"


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = field(repr=False)

    def request(
        self, path: str, body: bytes | None, headers: Mapping[str, str], *, timeout_s: float
    ) -> Response:
        if not self.url.startswith(("http://", "https://")):
            raise Unreachable("its address must start with http:// or https://")
        if not (self.token.isascii() and self.token.isprintable()):
            raise Unreachable("the token holds a character that no token has")
        try:
            request = Request(self.url.rstrip("/") + path, body, {"User-Agent": "skillops-sdk", **headers})
            if self.token:
                request.add_unredirected_header("Authorization", f"Bearer {self.token}")
            try:
                response = _open(request, timeout_s)
            except HTTPError as error_response:
                response = error_response
            with response:
                return Response(response.status, response.headers, response.read())
        except (OSError, HTTPException, ValueError) as error:
            raise Unreachable(str(getattr(error, "reason", error))) from error


def _open(request: Request, timeout_s: float) -> Any:
    if sys.platform == "darwin" and os.getpid() != _IMPORTING_PID:
        # Asking macOS for its proxy settings can crash a forked process.
        return build_opener(ProxyHandler(getproxies_environment())).open(request, timeout=timeout_s)
    return urlopen(request, timeout=timeout_s)
