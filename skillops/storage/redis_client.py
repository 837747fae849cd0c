"""The one way to connect to Redis."""

from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit


def with_tls_checks(url: str) -> str:
    """The URL, with a check of the certificate and host name unless it says otherwise itself.

    Kombu, unlike redis-py, checks neither by default, and takes a misspelt `ssl_cert_reqs` for `none`.
    """
    if (parts := urlsplit(url)).scheme != "rediss":
        return url
    options = dict(parse_qsl(parts.query))
    needs = options.get("ssl_cert_reqs", "").lower().removeprefix("cert_")
    options["ssl_cert_reqs"] = needs if needs in ("none", "optional") else "required"
    return parts._replace(query=urlencode(options)).geturl()


def connect(url: str, timeout_s: float) -> Any:
    """It never repeats a command: a `take` whose answer was lost would hold batches for nothing."""
    from redis import Redis  # which the embedded server need not load

    return Redis.from_url(
        with_tls_checks(url), socket_connect_timeout=min(2, timeout_s), socket_timeout=timeout_s, retry=None
    )
