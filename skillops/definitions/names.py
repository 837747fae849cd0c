"""What a skill, a version or a group may be called."""

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest

MAX_LENGTH = 128


def is_valid(name: str) -> bool:
    """Each name is one segment of a route, so it holds no slash and is not a dot segment."""
    is_segment = "/" not in name and name not in (".", "..")
    return is_segment and 0 < len(name) <= MAX_LENGTH and name.isprintable() and name == name.strip()


def validate(name: str, field: str) -> str:
    name = name.strip()
    if not is_valid(name):
        raise InvalidRequest(
            _("%(field)s must be 1 to %(most)d printable characters without a slash, not %(name)r.")
            % {"field": field, "most": MAX_LENGTH, "name": name[: MAX_LENGTH + 1]},
            field=field,
        )
    return name
