"""Pagination cursors: the sort key of a page's last row, as text that the client sends back."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]  # for an integer in a `key_type`


def encode(list_name: str, key: Sequence[object]) -> str:
    """`list_name` identifies the list and its order, so that the cursor of another list can be rejected."""
    return base64.urlsafe_b64encode(msgspec.json.encode([list_name, key])).decode().rstrip("=")


def decode(list_name: str, cursor: str, key_type: Any) -> Any:
    """Return the key that `encode` was given for the same list, or None for an empty cursor."""
    if not cursor:
        return None
    with suppress(ValueError, msgspec.DecodeError):
        name, key = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[str, key_type])
        if name == list_name:
            return key
    message = _("The cursor must be the “next” of an earlier page of this list, in the same order.")
    raise InvalidRequest(message, field="cursor")
