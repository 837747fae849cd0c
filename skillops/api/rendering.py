"""Renders the API's responses and errors as JSON."""

import logging
from collections.abc import Iterable
from typing import Any

import msgspec
from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.db import DataError, InterfaceError, OperationalError
from django.utils.functional import Promise
from django.utils.translation import gettext as _
from rest_framework import negotiation, renderers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.api.parsing import UploadTooLarge
from skillops.core.errors import InvalidRequest, TooLarge, Unavailable

logger = logging.getLogger(__name__)


def _as_text(value: object) -> str:
    if isinstance(value, str | Promise):
        return "".join(str(value))  # a plain str, since msgspec refuses subclasses
    raise NotImplementedError(type(value))


# msgspec writes stored JSON (`msgspec.Raw`) as it is, so numbers keep their digits.
encode = msgspec.json.Encoder(enc_hook=_as_text, decimal_format="number").encode


class JSONRenderer(renderers.BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: Any = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else encode(data)


class AlwaysJSON(negotiation.DefaultContentNegotiation):
    """Ignores the Accept header: exporters send all sorts of values, and a 406 would lose their data."""

    def select_renderer(self, request: Request, renderers: Iterable, format_suffix: Any = None) -> tuple:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


def handle_error(error: Exception, context: dict[str, Any]) -> Response | None:
    from rest_framework.views import exception_handler  # that module imports this one through the settings

    if isinstance(error, RequestDataTooBig | TooManyFieldsSent | TooManyFilesSent):
        error = TooLarge(_too_large_message(error))
    if isinstance(error, DataError):  # PostgreSQL enforces a column's size, and SQLite does not
        error = InvalidRequest(_("A value is too long or too large to be stored."))
    if isinstance(error, Unavailable):
        headers = {"Retry-After": str(error.retry_after_s)}
        return Response({"detail": str(error)}, error.status, headers=headers)
    if isinstance(error, InvalidRequest):
        field_at_fault = {"field": error.field} if error.field else {}
        return Response({"detail": str(error), **field_at_fault}, error.status)
    response = exception_handler(error, context)
    if response is not None and "detail" not in response.data:
        response.data = {"detail": _flatten_errors(response.data), "errors": response.data}
    return response


def _too_large_message(error: Exception) -> str:
    """Replaces Django's message, which names Django settings that users cannot change."""
    if isinstance(error, UploadTooLarge):
        return _("An upload may be %s bytes.") % f"{settings.MAX_REQUEST_BYTES:,}"
    if isinstance(error, RequestDataTooBig):
        return _("This is too much text for one request. Upload it as a file.")
    fields, files = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS, settings.DATA_UPLOAD_MAX_NUMBER_FILES
    return _("A request may have %(fields)d fields and %(files)d files.") % {"fields": fields, "files": files}


def _flatten_errors(errors: Any) -> str:
    if isinstance(errors, dict):
        return " ".join(f"{field}: {_flatten_errors(problem)}" for field, problem in errors.items())
    return " ".join(map(_flatten_errors, errors)) if isinstance(errors, list) else str(errors)


def as_outage(error: BaseException | None) -> Unavailable | None:
    """An Unavailable if the error means that a store is down, or None if it is some other fault."""
    if isinstance(error, OperationalError | InterfaceError):
        # The driver's message names hosts and users, so it goes to the log and not to the caller.
        logger.warning("The database is not answering: %s", " ".join(str(error).split()))
        return Unavailable(_("The database is not answering."))
    return error if isinstance(error, Unavailable) else None
