"""Reading a request's body whole, within the size limit."""

import zlib
from typing import IO

from django.conf import settings
from django.http import HttpRequest

from skillops.core.errors import InvalidRequest, TooLarge, UnsupportedType

# Some senders join gzip members, one for each write.
MAX_MEMBERS = 100_000
_STEP = 2**14


def read(request: HttpRequest) -> bytes:
    limit = settings.MAX_REQUEST_BYTES
    too_large = TooLarge(f"the request is larger than {limit} bytes; send smaller batches")
    declared = request.META.get("CONTENT_LENGTH") or ""
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    # Django reads a chunked body as empty, and empty protobuf is valid: it would vanish behind a 200.
    chunked = not declared and request.META.get("wsgi.input_terminated")
    stream: IO[bytes] | HttpRequest = request.META["wsgi.input"] if chunked else request
    try:
        data = stream.read(limit + 1)
    except OSError as error:
        raise InvalidRequest("the body ended early or its chunks are malformed") from error
    if declared.isdecimal() and len(data) < int(declared):
        raise InvalidRequest(f"the body ended after {len(data)} of {declared} bytes")
    if len(data) <= limit:
        data = decompress(data, request.headers.get("Content-Encoding", "").strip().lower(), limit + 1)
    if len(data) > limit:
        raise too_large
    return data


def decompress(data: bytes, encoding: str, at_most: int) -> bytes:
    if encoding in ("", "identity"):
        # Neither JSON nor protobuf can start like this.
        if data.startswith(b"\x1f\x8b"):
            raise InvalidRequest("the body is compressed; add the header Content-Encoding: gzip")
        return data
    try:
        if encoding in ("gzip", "x-gzip"):
            return _inflated(data, zlib.MAX_WBITS | 16, at_most)
        if encoding == "deflate":
            return _inflated(data, zlib.MAX_WBITS, at_most)
    except zlib.error as error:
        raise InvalidRequest(f"the body is not valid {encoding}: {error}") from error
    raise UnsupportedType(f"Content-Encoding {encoding!r} is not supported; use gzip or none")


def _inflated(data: bytes, container: int, at_most: int) -> bytes:
    """Not with `gzip`, which takes a minute over a body of empty members or of padding."""
    pieces: list[bytes] = []
    inflater, members = None, 0
    for start in range(0, len(data), _STEP):
        rest = data[start : start + _STEP]
        while rest := rest if inflater else rest.lstrip(b"\0"):
            if inflater is None:
                inflater, members = zlib.decompressobj(container), members + 1
            if members > MAX_MEMBERS:
                raise zlib.error(f"it has more than {MAX_MEMBERS} members")
            pieces.append(inflater.decompress(rest, at_most))
            if (at_most := at_most - len(pieces[-1])) <= 0:
                return b"".join(pieces)
            rest, inflater = inflater.unused_data, None if inflater.eof else inflater
    if inflater or (data and not members):
        raise zlib.error("it ends early")
    return b"".join(pieces)
