"""Adding ids to a saved list, or taking some out, without sending the rest again."""

from collections.abc import Collection

from django.utils.translation import gettext as _

from skillops.core.ids import trimmed
from skillops.rollouts import cells
from skillops.rollouts.whitelists import Reading

MODES = ("replace", "add", "remove")


def amended(saved: Collection[str], given: Collection[str], mode: str) -> list[str]:
    """The whole list that results, with the given ids first."""
    if mode == "replace":
        return list(given)
    named = set(given)
    if mode == "remove":
        # Given ids are trimmed, so this is the only way to name one that was saved with a space around it.
        return [one for one in sorted(saved) if trimmed(one) not in named]
    ids = [*given, *sorted(set(saved) - named)]
    if len(ids) > cells.MAX_IDS:
        raise cells.too_many()
    return ids


def amend(saved: Collection[str], given: Reading, mode: str, awaited: Collection[str]) -> Reading:
    """With notes for a preview. `awaited` are the ids that pending requests would add to the list."""
    notes = []
    if mode == "remove":
        absent = set(given.ids).difference(map(trimmed, saved))
        if absent:
            notes.append(_("Not on the list, so not removed: %(count)d") % {"count": len(absent)})
        if count := len(absent.intersection(awaited)):
            text = _(
                "Of those, a pending request would add %(count)d. Withdraw or reject it to keep them out."
            )
            notes.append(text % {"count": count})
    elif awaited:
        text = _(
            "Users who already await approval for this list: %(count)d. Saving leaves that request open."
        )
        notes.append(text % {"count": len(awaited)})
    return Reading(amended(saved, given.ids, mode), [*given.notes, *notes])
