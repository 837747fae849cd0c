"""Parses request bodies within limits on size and depth. The intake routes have parsers of their own."""

from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import msgspec
from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadhandler import FileUploadHandler
from django.utils.translation import gettext as _
from rest_framework import exceptions, parsers

from skillops.core import json_limits
from skillops.core.errors import InvalidRequest, TooLarge, UnsupportedType


class BodyLimits(NamedTuple):
    """A JSON body's maximum size and number of values. A view overrides them with `body_limits`."""

    mib: int = 2  # mebibytes
    values: int = 20_000


def read_body(stream: IO[bytes], parser_context: Mapping[str, Any] | None, max_mib: int) -> str:
    headers = parser_context["request"].headers if parser_context else {}
    if headers.get("Content-Encoding", "").strip().lower() not in ("", "identity"):
        raise UnsupportedType(_("Only the routes that take spans accept a compressed body."))
    length, limit = headers.get("Content-Length", ""), max_mib * 2**20
    if (length.isdecimal() and int(length) > limit) or len(body := stream.read(limit + 1)) > limit:
        raise TooLarge(_("The body is larger than %d MiB.") % max_mib)
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise exceptions.ParseError(f"The body is not valid JSON in UTF-8: {error}") from error


def decode(text: str, max_values: int = BodyLimits().values, kind: Any = Any) -> Any:
    """Parse untrusted JSON into the type `kind`. Bad syntax raises msgspec's DecodeError."""
    if json_limits.has_too_many_values(text, max_values):
        raise TooLarge(_("The JSON holds more than %s values.") % f"{max_values:,}")
    try:
        value = msgspec.json.decode(text, type=kind)
        if not json_limits.is_too_deep(value, settings.MAX_NESTING):
            return value
    except RecursionError:
        pass
    raise InvalidRequest(_("The JSON is nested too deep: more than %d levels.") % settings.MAX_NESTING)


class JSONParser(parsers.BaseParser):
    """Unlike DRF's parser, it refuses a lone surrogate, which can be neither stored nor sent back."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Mapping | None = None) -> Any:
        body_limits = getattr((parser_context or {}).get("view"), "body_limits", BodyLimits())
        try:
            return decode(read_body(stream, parser_context, body_limits.mib), body_limits.values)
        except msgspec.DecodeError as error:
            raise exceptions.ParseError(f"The body is not valid JSON in UTF-8: {error}") from error


class UploadTooLarge(RequestDataTooBig):
    pass


class UploadLimit(FileUploadHandler):
    """Refuses a large upload, which Django would spool to disk before any view runs, even at sign-in."""

    def handle_raw_input(
        self, input_data: Any, META: Any, content_length: int, boundary: Any, encoding: str | None = None
    ) -> None:
        if content_length > settings.MAX_REQUEST_BYTES:
            raise UploadTooLarge(f"The upload is larger than {settings.MAX_REQUEST_BYTES} bytes.")

    def receive_data_chunk(self, raw_data: bytes, start: int) -> bytes:
        return raw_data

    def file_complete(self, file_size: int) -> None:
        return None
