"""Adding ids to a saved list, or taking some out, without sending the rest again."""

from collections.abc import Collection

from django.utils.translation import gettext as _

from skillops.rollouts import cells
from skillops.rollouts.whitelists import Reading

MODES = ("replace", "add", "remove")


def amend(saved: Collection[str], given: Reading, mode: str) -> Reading:
    """The whole list that results, with any new ids first."""
    if mode == "replace":
        return given
    named = set(given.ids)
    others = [one for one in sorted(saved) if one not in named]
    if mode == "add":
        if len(given.ids) + len(others) > cells.MAX_IDS:
            raise cells.too_many()
        return Reading([*given.ids, *others], given.notes)
    absent = len(named.difference(saved))
    notes = [_("Not on the list, so not removed: %(count)d") % {"count": absent}] if absent else []
    return Reading(others, [*given.notes, *notes])
