"""What a skill, a version or a group may be called."""

from django.utils.translation import gettext as _

from skillops.errors import Refused

MAX_LENGTH = 128


def checked(name: str, field: str) -> str:
    """Each name is one segment of a route, so it holds no slash and is not a dot segment."""
    name = name.strip()
    if not 0 < len(name) <= MAX_LENGTH or not name.isprintable() or "/" in name or name in (".", ".."):
        raise Refused(
            _("%(field)s must be 1 to %(most)d printable characters without a slash, not %(name)r.")
            % {"field": field, "most": MAX_LENGTH, "name": name[: MAX_LENGTH + 1]},
            field=field,
        )
    return name
