"""Pagination cursors: the sort key of a page's last row, as text that the client sends back."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


def encode(listing: str, key: Sequence[object]) -> str:
    """`listing` names the list and its order, so that the cursor of another list can be rejected."""
    return base64.urlsafe_b64encode(msgspec.json.encode([listing, key])).decode().rstrip("=")


def decode(listing: str, cursor: str, key_type: Any) -> Any:
    """Return the key that `encode` was given for the same listing, or None for an empty cursor."""
    if not cursor:
        return None
    with suppress(ValueError, msgspec.DecodeError):
        name, key = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[str, key_type])
        if name == listing:
            return key
    message = _("The cursor must be the “next” of an earlier page of this list, in the same order.")
    raise InvalidRequest(message, field="cursor")
