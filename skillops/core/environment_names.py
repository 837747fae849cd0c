"""The names of the environments that releases and tokens belong to."""

import string

from django.utils.translation import gettext as _

from skillops.core import ids
from skillops.core.errors import InvalidRequest

PRODUCTION = "production"
MAX_LENGTH = 128
# A release under one of these names would take production's own users away from its switches.
_PRODUCTION_SPELLINGS = ("", "prod", "prd", "生产", "生產")
_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)  # as ClickHouse's `lower`


def canonical(name: str) -> str:
    """The stored form of a name. It accepts any text, so that a runtime always gets rules."""
    name = ids.trimmed(name).translate(_LOWER_CASE)
    return PRODUCTION if name in _PRODUCTION_SPELLINGS else name


def validate(name: str, field: str = "environment") -> str:
    """Return the canonical form of a name that is about to be stored, or refuse it."""
    name = canonical(name)
    if len(name) > MAX_LENGTH or not name.isprintable():
        message = _("An environment's name is at most %d printable characters.") % MAX_LENGTH
        raise InvalidRequest(message, field=field)
    return name
