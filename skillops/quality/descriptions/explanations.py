"""Warnings, previews and the reasons for a draft, as sentences in the reader's language."""

from django.utils.translation import gettext as _

from skillops.core.formatting import percent
from skillops.quality.descriptions.checks import Warnings
from skillops.quality.descriptions.drafts import DescriptionDraft
from skillops.quality.descriptions.proposals import Preview

MAX_LISTED = 8  # items named in one sentence


def describe_warnings(warnings: Warnings) -> list[str]:
    lines = [
        _("It overlaps %(share)s with the description of %(skill)s: %(words)s")
        % {"share": percent(overlap.share), "skill": overlap.skill, "words": _join(overlap.shared_words)}
        for overlap in warnings.overlaps
    ]
    if warnings.lacks:
        parts = [str(part.label) for part in warnings.lacks]
        lines.append(_("The description does not say: %s") % _join(parts))
    return lines


def describe_preview(preview: Preview) -> list[str]:
    lines = describe_warnings(preview.warnings)
    if preview.quotes:
        text = _("It quotes what users said, and every user's model will read it. Check for private details.")
        lines.append(text)
    if cases := sum(quote.case_id is not None for quote in preview.quotes):
        text = _("Cases that this description quotes, which makes its eval score too high: %d.")
        lines.append(text % cases)
    if preview.identifiers:
        lines.append(_("These look like someone's identifiers: %s") % _join(preview.identifiers))
    return lines


def describe_draft(draft: DescriptionDraft) -> list[str]:
    if not (draft.confirmed or draft.takes_from):  # its own requests, and those that it wrongly took
        return [_("No verdict or case names this skill yet, so the draft is the current description.")]
    lines = [_("Requests confirmed as its own: %d.") % draft.confirmed]
    for skill, requests in draft.takes_from.items():
        values = {"skill": skill, "requests": requests}
        if skill:
            lines.append(_("Requests that it must leave to %(skill)s: %(requests)d.") % values)
        else:
            lines.append(_("Requests that need no skill: %(requests)d.") % values)
    for skill in dict.fromkeys(clause.skill for clause in draft.dropped):
        words = _join([clause.text for clause in draft.dropped if clause.skill == skill])
        lines.append(_("Taken out, as belonging to %(skill)s: %(words)s") % {"skill": skill, "words": words})
    if draft.examples:
        lines.append(_("Added as examples: %s") % _join(draft.examples))
    return lines


def _join(items: list[str]) -> str:
    return " · ".join(items[:MAX_LISTED]) + " …" * (len(items) > MAX_LISTED)
