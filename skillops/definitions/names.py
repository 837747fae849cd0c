"""The rule for the names of skills, versions and groups."""

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest

MAX_LENGTH = 128


def is_valid(name: str) -> bool:
    """A name must work as one segment of a URL's path, so it has no slash and is not `.` or `..`."""
    is_segment = "/" not in name and name not in (".", "..")
    return is_segment and 0 < len(name) <= MAX_LENGTH and name.isprintable() and name == name.strip()


def validate(name: str, field: str) -> str:
    """Return the name without surrounding spaces, or refuse it as the value of `field`."""
    name = name.strip()
    if not is_valid(name):
        message = _("%(field)s must be 1 to %(most)d printable characters without a slash, not %(name)r.")
        placeholders = {"field": field, "most": MAX_LENGTH, "name": name[: MAX_LENGTH + 1]}
        raise InvalidRequest(message % placeholders, field=field)
    return name
