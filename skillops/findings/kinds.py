from django.db import models
from django.utils.translation import gettext_lazy as _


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
