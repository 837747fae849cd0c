"""Translated labels for the values that telemetry stores."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

STATUS = {"success": _("Success"), "failed": _("Failed"), "paused": _("Paused"), "cancelled": _("Cancelled")}
ERROR_CLASS = {
    "system": _("System"),
    "param": _("Parameter"),
    "permission": _("Permission"),
    "business": _("Business"),
    "unknown": _("Unknown"),
}
FALLBACK = {"retry": _("Retry"), "alternate": _("Alternate"), "exhausted": _("Nothing left to try")}
OUTCOME = {
    "direct": _("Succeeded directly"),
    "retry": _("Rescued by a retry"),
    "alternate": _("Rescued by an alternate"),
    "lost": _("Lost after fallbacks"),
    "failed": _("Failed with no fallback"),
    "paused": _("Paused"),
    "cancelled": _("Cancelled"),
}
ACTION = {
    "respond": _("Respond"),
    "call_skill": _("Call a skill"),
    "retry": _("Retry"),
    "ask_user": _("Ask the user"),
    "handoff": _("Hand off to a person"),
    "stop": _("Stop"),
}
TRIGGER = {"model": _("Chosen by the model"), "user": _("Chosen by the user")}
KIND = {
    "skill": pgettext_lazy("kind of span", "skill"),
    "llm": pgettext_lazy("kind of span", "model"),
    "agent": pgettext_lazy("kind of span", "agent"),
    "route": pgettext_lazy("kind of span", "route"),
    "other": pgettext_lazy("kind of span", "span"),
}
PURPOSE = {"inside": _("Inside skills"), "routing": _("Routing"), "answering": _("Answering")}
# Why a model call's cost may be wrong.
UNCERTAIN = {
    "tokens": _("The reported total includes tokens of no known kind."),
    "tier": _("The service tier has no price, so the standard price was used."),
    "provider": _("The provider has no price for the model, so the price of its maker was used."),
}
# The optional fields of a call, whose coverage the set-up page shows.
OPTIONAL_FIELD = {
    "params": _("Params"),
    "context": _("Context"),
    "result": _("Results"),
    "duration": _("Durations"),
    "user": _("User"),
    "version": _("Version"),
    "price": _("Prices"),
}
# Chart legends, short enough for three charts side by side.
LEGEND = {
    "success_rate": _("Success rate"),
    "success_rate_excluding_business": _("Excl. business"),
    "p50_ms": "p50",
    "p95_ms": "p95",
    "p99_ms": "p99",
}

# The template filter `label` takes one of these keys as its argument.
BY_GROUP: dict[str, dict[str, Any]] = {
    "status": STATUS,
    "error_class": ERROR_CLASS,
    "fallback": FALLBACK,
    "outcome": OUTCOME,
    "action": ACTION,
    "trigger": TRIGGER,
    "uncertain": UNCERTAIN,
    "kind": KIND,
    "purpose": PURPOSE,
    "optional_field": OPTIONAL_FIELD,
}
