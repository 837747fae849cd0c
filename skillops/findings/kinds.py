"""A finding's stored figures as a sentence in the reader's language."""

from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.core import formatting


class Kind(models.TextChoices):
    """The gravest first."""

    FALSE_SUCCESS = "false_success", _("False success")
    DUPLICATE_SIDE_EFFECT = "duplicate_side_effect", _("Duplicate side effect")
    UNCONFIRMED_HIGH_RISK = "unconfirmed_high_risk", _("Unconfirmed high risk")
    IDENTITY_MISMATCH = "identity_mismatch", _("Identity mismatch")
    MASKED_ERROR = "masked_error", _("Masked error")
    INVALID_PARAMS = "invalid_params", _("Invalid params")
    UNKNOWN_SKILL = "unknown_skill", _("Unknown skill")
    LOOP = "loop", _("Loop")
    FUTILE_RETRY = "futile_retry", _("Futile retry")
    TOO_MANY_STEPS = "too_many_steps", _("Too many steps")
    OVERSIZED_RESULT = "oversized_result", _("Oversized result")


# These harm or mislead the user. The others waste time and tokens.
GRAVE = frozenset(Kind.values[:5])


# By kind and by the figure `case`.
MESSAGES = {
    ("false_success", ""): _("%(skill)s failed and nothing made up for it, but the agent said: “%(claim)s”"),
    ("invalid_params", "version"): _("The params break the schema of version %(version)s: %(problem)s"),
    ("invalid_params", "log"): _("The params break the tool definition in the trace: %(problem)s"),
    ("unknown_skill", ""): _("The model called %(skill)s, which is not registered and has never run."),
    ("loop", "repeat"): _("%(skill)s was called %(times)d times with the same params."),
    ("loop", "bounce"): _("The agent went back and forth between %(other)s and %(skill)s."),
    ("too_many_steps", ""): _("The trace made %(steps)d calls, and the limit is %(limit)d."),
    ("duplicate_side_effect", "timeout"): _(
        "%(skill)s is not idempotent, and ran again with the same params after a timeout. "
        "The first attempt may have taken effect."
    ),
    ("duplicate_side_effect", "cancelled"): _(
        "%(skill)s is not idempotent, and ran again with the same params after it was cancelled. "
        "The first attempt may have taken effect."
    ),
    ("duplicate_side_effect", "trace"): _("%(skill)s is not idempotent, and ran twice with the same params."),
    ("duplicate_side_effect", "session"): _(
        "%(skill)s is not idempotent, and had already run with the same params in this session, "
        "in trace %(earlier_trace_id)s."
    ),
    ("futile_retry", ""): _("%(skill)s was tried again after a failure that was marked as not retryable."),
    ("masked_error", ""): _("The call was reported as a success, but its result holds an error: %(error)s"),
    ("oversized_result", ""): _("The result takes %(bytes)s, and the limit is %(limit_bytes)s."),
    ("unconfirmed_high_risk", ""): _(
        "%(skill)s is high-risk, and was called without the user's confirmation."
    ),
    ("identity_mismatch", ""): _("The param %(param)s is %(claimed)s, but the caller is %(caller)s."),
}


def message(kind: str, skill: str, figures: dict[str, Any]) -> str:
    sizes = {name: formatting.size(value) for name, value in figures.items() if name.endswith("bytes")}
    return str(MESSAGES[kind, figures.get("case", "")]) % {**figures, **sizes, "skill": skill}


def tone(kind: str) -> str:
    return "bad" if kind in GRAVE else "warn"
