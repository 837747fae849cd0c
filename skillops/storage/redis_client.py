"""Creates Redis clients, with timeouts and TLS verification."""

from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit


def with_tls_checks(url: str) -> str:
    """The URL, set to verify the certificate and the host name unless it explicitly opts out.

    Kombu, unlike redis-py, verifies neither by default, and treats a misspelt `ssl_cert_reqs` as `none`.
    """
    if (parts := urlsplit(url)).scheme != "rediss":
        return url
    options = dict(parse_qsl(parts.query))
    requirement = options.get("ssl_cert_reqs", "").lower().removeprefix("cert_")
    options["ssl_cert_reqs"] = requirement if requirement in ("none", "optional") else "required"
    return parts._replace(query=urlencode(options)).geturl()


def connect(url: str, timeout_s: float) -> Any:
    """Return a client that never retries: a retried `take` would strand the batches of its first try."""
    from redis import Redis  # imported late, since a server without Redis never needs it

    return Redis.from_url(
        with_tls_checks(url), socket_connect_timeout=min(2, timeout_s), socket_timeout=timeout_s, retry=None
    )
