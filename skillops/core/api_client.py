"""The HTTP client with which commands call a running SkillOps server, which may be on another machine."""

import os
import sys
import time
from argparse import ArgumentParser
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self

import httpx

from skillops.core.errors import Conflict, Forbidden, InvalidRequest, NotFound, TooLarge, Unavailable

DEFAULT_URL = "http://127.0.0.1:8000"
# How long one request keeps retrying a server that answers 429 or 503.
MAX_BUSY_WAIT_S = 600

_BUSY_STATUSES = (429, 503)
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_ERRORS_BY_STATUS = {error.status: error for error in (Forbidden, NotFound, Conflict, TooLarge)}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--url", help=f"the server (default: SKILLOPS_URL, else {DEFAULT_URL})")
    parser.add_argument("--token", help="an API token, which names the project (default: SKILLOPS_TOKEN)")


class Client:
    """Retries while the server is busy. Raises InvalidRequest or Unavailable, with a one-line message."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        address = _parse_url(os.environ.get("SKILLOPS_URL") or DEFAULT_URL if url is None else url)
        secret = _parse_token(os.environ.get("SKILLOPS_TOKEN", "") if token is None else token)
        self.url = str(address).rstrip("/")
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {secret}"},
            timeout=httpx.Timeout(120, connect=10),
            # A proxy in the environment is meant for other machines, and should not see a local token.
            trust_env=address.host not in LOOPBACK_HOSTS,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> dict[str, Any]:
        return self.json_object(self.request("GET", path, params=query))

    def post(self, path: str, body: Any) -> dict[str, Any]:
        return self.json_object(self.request("POST", path, json=body))

    def request(
        self, method: str, path: str, *, allow: Container[int] = (), **options: Any
    ) -> httpx.Response:
        """Return a response that succeeded, or whose status is in `allow`. `options` go to httpx."""
        deadline = time.monotonic() + MAX_BUSY_WAIT_S
        while (response := self._send(method, path, options)).status_code in _BUSY_STATUSES:
            pause_s, reason = retry_after_s(response), error_detail(response)
            if time.monotonic() + pause_s > deadline:
                raise Unavailable(f"{self.url} is still busy: {reason}")
            print(f"The server is busy; trying again in {pause_s:.0f} s: {reason}", file=sys.stderr)
            time.sleep(pause_s)
        if response.is_success or response.status_code in allow:
            return response
        raise self._error_for(response)

    def json_object(self, response: httpx.Response) -> dict[str, Any]:
        if not isinstance(body := self.json_value(response), dict):
            raise self._not_skillops_error(response)
        return body

    def json_value(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise self._not_skillops_error(response) from None

    def _send(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        try:
            return self._http.request(method, path, **options)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            hint = "check --url, and that `skillops serve` is running"
            raise Unavailable(f"cannot reach {self.url} ({error}); {hint}") from error
        except httpx.RequestError as error:
            raise Unavailable(f"{self.url} stopped answering ({error or type(error).__name__})") from error

    def _error_for(self, response: httpx.Response) -> Exception:
        status = response.status_code
        if status == 401:
            return InvalidRequest(f"{self.url} refused the token: {error_detail(response)}")
        if response.has_redirect_location:
            return InvalidRequest(f"{self.url} redirects to {response.headers['Location']!r}; correct --url")
        if status >= 500:
            return Unavailable(f"{self.url} failed: {error_detail(response)}")
        if status != TooLarge.status and _json_object_or_none(response) is None:
            return self._not_skillops_error(response)
        return _ERRORS_BY_STATUS.get(status, InvalidRequest)(error_detail(response))

    def _not_skillops_error(self, response: httpx.Response) -> InvalidRequest:
        return InvalidRequest(
            f"{self.url} does not answer as SkillOps does (HTTP {response.status_code}); "
            "--url is the server's root, under a host name that the server allows"
        )


def error_detail(response: httpx.Response) -> str:
    """The reason in an error response: `detail` from the API, `message` from OTLP, or else the status."""
    body = _json_object_or_none(response) or {}
    status = f"HTTP {response.status_code} {response.reason_phrase}"
    return " ".join(str(body.get("detail") or body.get("message") or status).split())


def _json_object_or_none(response: httpx.Response) -> dict[str, Any] | None:
    with suppress(ValueError):
        if isinstance(body := response.json(), dict):
            return body
    return None


def retry_after_s(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "").strip()
    with suppress(ValueError, TypeError):
        if value.isdecimal():
            return max(1, float(value))
        return max(1, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return Unavailable.retry_after_s


def _parse_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url.strip())
        if address.userinfo:
            raise InvalidRequest("--url must not hold a user name or password; the token signs in")
        if address.scheme in ("http", "https") and address.host and 0 < (address.port or 80) < 2**16:
            return address.copy_with(query=None, fragment=None)
    raise InvalidRequest(f"--url must be an address such as {DEFAULT_URL}, not {url!r}")


def _parse_token(token: str) -> str:
    secret = token.strip().removeprefix("Bearer ")
    if not secret:
        raise InvalidRequest("give --token or set SKILLOPS_TOKEN; `skillops token create` prints one")
    if not (secret.isascii() and secret.isprintable()):
        raise InvalidRequest("the token holds characters that no token has; copy it again")
    return secret
