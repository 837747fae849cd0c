"""A place in an ordered list, as the text that a client sends back for the next page."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


def encode(listing: str, key: Sequence[object]) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode([listing, key])).decode().rstrip("=")


def decode(listing: str, cursor: str, shape: Any) -> Any:
    """The key, of the type `shape`, that `write` was given for this same listing. None for no cursor."""
    if not cursor:
        return None
    try:
        named, key = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[str, shape])
    except (ValueError, msgspec.DecodeError):
        named = None
    if named != listing:
        message = _("The cursor must be the “next” of an earlier page of this list, in the same order.")
        raise InvalidRequest(message, field="cursor")
    return key
