"""Reading and decompressing a request's body, within the size limit."""

import zlib
from typing import IO

from django.conf import settings
from django.http import HttpRequest

from skillops.core.errors import InvalidRequest, TooLarge, UnsupportedType

# Some senders concatenate gzip streams ("members"), one for each write.
MAX_GZIP_MEMBERS = 100_000
_CHUNK_BYTES = 2**14


def read(request: HttpRequest) -> bytes:
    limit = settings.MAX_REQUEST_BYTES
    too_large = TooLarge(f"the request is larger than {limit} bytes; send smaller batches")
    content_length = request.META.get("CONTENT_LENGTH") or ""
    if content_length.isdecimal() and int(content_length) > limit:
        raise too_large
    # Django reads a chunked body as empty. That is valid protobuf, so the spans would be lost with a 200.
    is_chunked = not content_length and request.META.get("wsgi.input_terminated")
    stream: IO[bytes] | HttpRequest = request.META["wsgi.input"] if is_chunked else request
    try:
        data = stream.read(limit + 1)
    except OSError as error:
        raise InvalidRequest("the body ended early or its chunks are malformed") from error
    if content_length.isdecimal() and len(data) < int(content_length):
        raise InvalidRequest(f"the body ended after {len(data)} of {content_length} bytes")
    if len(data) <= limit:
        data = decompress(data, request.headers.get("Content-Encoding", "").strip().lower(), limit + 1)
    if len(data) > limit:
        raise too_large
    return data


def decompress(data: bytes, encoding: str, max_bytes: int) -> bytes:
    """Return at most `max_bytes` of the decompressed data."""
    if encoding in ("", "identity"):
        # These bytes start gzip data. Neither JSON nor protobuf can start with them.
        if data.startswith(b"\x1f\x8b"):
            raise InvalidRequest("the body is compressed; add the header Content-Encoding: gzip")
        return data
    try:
        if encoding in ("gzip", "x-gzip"):
            return _inflate(data, zlib.MAX_WBITS | 16, max_bytes)
        if encoding == "deflate":
            return _inflate(data, zlib.MAX_WBITS, max_bytes)
    except zlib.error as error:
        raise InvalidRequest(f"the body is not valid {encoding}: {error}") from error
    raise UnsupportedType(f"Content-Encoding {encoding!r} is not supported; use gzip or none")


def _inflate(data: bytes, wbits: int, max_bytes: int) -> bytes:
    """Decompress with zlib: the `gzip` module takes a minute on a body of empty members or padding."""
    pieces: list[bytes] = []
    inflater, members = None, 0
    for start in range(0, len(data), _CHUNK_BYTES):
        rest = data[start : start + _CHUNK_BYTES]
        while rest := rest if inflater else rest.lstrip(b"\0"):
            if inflater is None:
                inflater, members = zlib.decompressobj(wbits), members + 1
            if members > MAX_GZIP_MEMBERS:
                raise zlib.error(f"it has more than {MAX_GZIP_MEMBERS} members")
            pieces.append(inflater.decompress(rest, max_bytes))
            if (max_bytes := max_bytes - len(pieces[-1])) <= 0:
                return b"".join(pieces)
            rest, inflater = inflater.unused_data, None if inflater.eof else inflater
    if inflater or (data and not members):
        raise zlib.error("it ends early")
    return b"".join(pieces)
