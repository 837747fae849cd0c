"""Why a choice is suspect. A reason is stored as a code with values, and shown in the reader's language."""

from django.utils.translation import gettext_lazy as _

from skillops.quality.suspects.models import Suspect

MESSAGES = {  # `other` is the suggested skill. A code ends in `_none` where the suggestion is "no skill".
    "not_offered": _("%(skill)s was not among the skills on offer."),
    "verdict": _("A reviewer said that this same request belongs to %(other)s."),
    "verdict_none": _("A reviewer said that this same request needs no skill."),
    "same_request": _("The same request went to %(other)s %(count)s times out of %(total)s."),
    "same_request_none": _("The same request was answered without a skill %(count)s times out of %(total)s."),
    "similar_requests": _("Requests like this one usually go to %(other)s, such as “%(example)s”."),
    "similar_requests_none": _("Requests like this one usually need no skill, such as “%(example)s”."),
    "description": _("The request fits the description of %(other)s better."),
    "close_call": _("The request may also fit %(other)s."),  # when the text gives no other reason
    "close_call_none": _("The request may need no skill."),
    "no_call": _("No skill was called."),
    "history": _("The request says little by itself, so it was read with the turns before it."),
    "low_confidence": _("The router's confidence was only %(confidence)s."),
    "alternate": _("An alternate skill had to take over."),
    "switched": _("The agent switched to %(other)s at once."),
    "moved": _(
        "Users who have %(changed)s %(version)s call a different mix of skills, and this request may be one "
        "that moved. If such requests are mis-routes, your verdicts can roll that version back."
    ),
    "feedback": _("The user gave this answer a thumbs down."),
    "feedback_comment": _("The user gave this answer a thumbs down: “%(comment)s”"),
}
SAMPLED_MESSAGE = _("Drawn at random, to estimate how often the choice is wrong.")


def describe(suspect: Suspect) -> list[str]:
    messages = [MESSAGES[reason["code"]] % {"skill": suspect.skill, **reason} for reason in suspect.reasons]
    return [*messages, str(SAMPLED_MESSAGE)] if suspect.rank is None else messages  # unranked: only sampled
