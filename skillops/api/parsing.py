"""How the body of an ordinary route is read, within limits. The routes that take spans read their own."""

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
    """What a JSON body may hold. A view that needs more than the usual sets `body_limits`."""

    mib: int = 2
    values: int = 20_000


def read_body(stream: IO[bytes], context: Mapping[str, Any] | None, mib: int) -> str:
    headers = context["request"].headers if context else {}
    if headers.get("Content-Encoding", "").strip().lower() not in ("", "identity"):
        raise UnsupportedType(_("Only the routes that take spans accept a compressed body."))
    declared = headers.get("Content-Length", "")
    if (declared.isdecimal() and int(declared) > mib << 20) or len(
        body := stream.read((mib << 20) + 1)
    ) > mib << 20:
        raise TooLarge(_("The body is larger than %d MiB.") % mib)
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise exceptions.ParseError(f"The body is not valid JSON in UTF-8: {error}") from error


def decode(text: str, most: int = BodyLimits().values, kind: Any = Any) -> Any:
    """JSON from outside, in a body or inside one of its fields. Bad syntax raises msgspec's DecodeError."""
    if json_limits.has_too_many_values(text, most):
        raise TooLarge(_("The JSON holds more than %s values.") % f"{most:,}")
    try:
        value = msgspec.json.decode(text, type=kind)
        if not json_limits.is_too_deep(value, settings.MAX_NESTING):
            return value
    except RecursionError:
        pass
    raise InvalidRequest(_("The JSON is nested too deep: more than %d levels.") % settings.MAX_NESTING)


class JSONParser(parsers.BaseParser):
    """Unlike DRF's own, it refuses a lone surrogate, which can be neither stored nor quoted back."""

    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        body_limits = getattr((parser_context or {}).get("view"), "body_limits", BodyLimits())
        try:
            return decode(read_body(stream, parser_context, body_limits.mib), body_limits.values)
        except msgspec.DecodeError as error:
            raise exceptions.ParseError(f"The body is not valid JSON in UTF-8: {error}") from error


class UploadTooLarge(RequestDataTooBig):
    pass


class UploadLimit(FileUploadHandler):
    """Django spools files of any size to disk, also for the sign-in form, before any view sees them."""

    def handle_raw_input(
        self, input_data: Any, META: Any, content_length: int, boundary: Any, encoding: str | None = None
    ) -> None:
        if content_length > settings.MAX_REQUEST_BYTES:
            raise UploadTooLarge(f"The upload is larger than {settings.MAX_REQUEST_BYTES} bytes.")

    def receive_data_chunk(self, raw_data: bytes, start: int) -> bytes:
        return raw_data

    def file_complete(self, file_size: int) -> None:
        return None
