"""The kinds of finding, each with its name, label and message. `ingest.process.findings` detects them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _

from skillops.core import formatting


@dataclass(frozen=True)
class Kind:
    name: str  # as stored, and as the API shows it
    label: Promise
    # The message, filled in from the finding's `figures` (its details). `figures["case"]` selects a variant.
    template: Promise | Mapping[str, Promise]
    severe: bool = False  # this kind harms or misleads the end user; other kinds waste time and tokens

    @property
    def tone(self) -> str:
        """The CSS class of its badge."""
        return "bad" if self.severe else "warn"

    def message(self, skill: str, figures: dict[str, Any]) -> str:
        case = figures.get("case", "")
        template = self.template[case] if isinstance(self.template, dict) else self.template
        sizes = {name: formatting.size(value) for name, value in figures.items() if name.endswith("bytes")}
        return str(template) % {**figures, **sizes, "skill": skill}


_MOST_SEVERE_FIRST = [
    Kind(
        "false_success",
        _("False success"),
        _("%(skill)s failed and nothing made up for it, but the agent said: “%(claim)s”"),
        severe=True,
    ),
    Kind(
        "duplicate_side_effect",
        _("Duplicate side effect"),
        {
            "timeout": _(
                "%(skill)s is not idempotent, and ran again with the same params after a timeout. "
                "The first attempt may have taken effect."
            ),
            "cancelled": _(
                "%(skill)s is not idempotent, and ran again with the same params after it was cancelled. "
                "The first attempt may have taken effect."
            ),
            "trace": _("%(skill)s is not idempotent, and ran twice with the same params."),
            "session": _(
                "%(skill)s is not idempotent, and had already run with the same params in this session, "
                "in trace %(earlier_trace_id)s."
            ),
        },
        severe=True,
    ),
    Kind(
        "unconfirmed_high_risk",
        _("Unconfirmed high risk"),
        _("%(skill)s is high-risk, and was called without the user's confirmation."),
        severe=True,
    ),
    Kind(
        "identity_mismatch",
        _("Identity mismatch"),
        _("The param %(param)s is %(claimed)s, but the caller is %(caller)s."),
        severe=True,
    ),
    Kind(
        "masked_error",  # hidden in a successful result; nothing to do with masking
        _("Hidden error"),
        _("The call was reported as a success, but its result holds an error: %(error)s"),
        severe=True,
    ),
    Kind(
        "invalid_params",
        _("Invalid params"),
        {
            "version": _("The params break the schema of version %(version)s: %(problem)s"),
            "log": _("The params break the tool definition in the trace: %(problem)s"),
            "observed": _("The params break the definition that models were being shown: %(problem)s"),
        },
    ),
    Kind(
        "unknown_skill",
        _("Unknown skill"),
        {
            "": _("The model called %(skill)s, which is not registered and has never run."),
            "not_offered": _(
                "The model called %(skill)s, which was not among the tools that it was offered."
            ),
        },
    ),
    Kind(
        "loop",
        _("Loop"),
        {
            "repeat": _("%(skill)s was called %(times)d times with the same params."),
            "bounce": _("The agent went back and forth between %(other)s and %(skill)s."),
        },
    ),
    Kind(
        "futile_retry",
        _("Futile retry"),
        _("%(skill)s was tried again after a failure that was marked as not retryable."),
    ),
    Kind(
        "too_many_steps",
        _("Too many steps"),
        _("The trace made %(steps)d calls, and the limit is %(limit)d."),
    ),
    Kind(
        "oversized_result",
        _("Oversized result"),
        _("The result takes %(bytes)s, and the limit is %(limit_bytes)s."),
    ),
]
KINDS = {kind.name: kind for kind in _MOST_SEVERE_FIRST}
