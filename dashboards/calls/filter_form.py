"""The filter controls of the Calls page, and a removable chip for each active filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.utils.translation import gettext_lazy as _

from dashboards.common import labels
from dashboards.common.call_query import CHOICE_FILTERS
from dashboards.common.pages import PageContext
from skillops.telemetry.queries import metrics

LABELS = {
    "q": _("Text"),
    "skill": _("Skill"),
    "version": _("Version"),
    "environment": _("Environment"),
    "channel": _("Channel"),
    "agent": _("Agent"),
    "server": _("Server"),
    "hide_built_in": _("Hide built-in tools"),
    "trigger": _("Trigger"),
    "status": _("Status"),
    "error_class": _("Error class"),
    "error_group": _("Error"),
    "outcome": _("Outcome"),
    "fallback": _("Fallback"),
    "next_action": _("Next decision"),
    "user_id": _("User"),
    "session_id": _("Session"),
    "min_ms": _("At least (ms)"),
    "max_ms": _("At most (ms)"),
    "min_confidence": _("Confidence from"),
    "max_confidence": _("Confidence up to"),
    "attribute": _("Attribute"),
    "spent_on": _("Model calls"),
    "called_by": _("Called by"),
    "came_after": _("Came after"),
    "stood_in_for": _("Alternate for"),
    "failed_below": _("Failure started in"),
    "passed_up": _("Failure came from a nested skill"),
    "reached_caller": _("Failure reached the caller"),
}
SELECTS = ("skill", "status", "error_class", "fallback")
MORE_SELECTS = ("outcome", "next_action", "trigger")  # these and `MORE_INPUTS` are in the "More filters" menu
MORE_INPUTS = ("user_id", "session_id", "min_ms", "max_ms", "min_confidence", "max_confidence", "attribute")
YES_OR_NO = {"true": _("Yes"), "false": _("No")}
VALUE_LABELS: dict[str, Mapping[str, Any]] = {
    **CHOICE_FILTERS,
    "hide_built_in": YES_OR_NO,
    "passed_up": YES_OR_NO,
    "reached_caller": YES_OR_NO,
    "spent_on": labels.PURPOSE,
}


@dataclass
class Control:
    name: str
    label: Any
    value: str
    choices: list[tuple[str, Any]]  # each value and its label; empty for a text box


@dataclass
class Chip:
    label: Any
    value: Any
    remove_link: str


@dataclass
class Form:
    selects: list[Control]
    more_controls: list[Control]  # inside the "More filters" menu
    hidden: list[tuple[str, str]]  # the parameters that no control shows
    chips: list[Chip]
    clear_link: str


def build(ctx: PageContext) -> Form:
    """Read the raw query string, not the validated values, so that the form shows what was typed."""
    parameters = {name: list(filter(None, values)) for name, values in ctx.request.GET.lists()}
    parameters.pop("cursor", None)
    skills = metrics.calls_by(ctx.scope.replace(skill=None), "skill")
    options = {**CHOICE_FILTERS, "skill": {skill: skill for skill in skills}}

    # A control shows one value. Several values of a filter go in hidden fields, and the control adds more.
    control_values = {
        name: values[0]
        for name in ("q", *SELECTS, *MORE_SELECTS, *MORE_INPUTS)
        if name != "attribute" and len(values := parameters.get(name, [])) == 1
    }

    def control(name: str) -> Control:
        value, choices = control_values.get(name, ""), options.get(name)
        if choices is not None and value and value not in choices:
            choices = {**choices, value: value}
        return Control(name, LABELS[name], value, list((choices or {}).items()))

    def link(query: Mapping[str, Sequence[str]]) -> str:
        return f"{ctx.link('calls')}?{urlencode(query, doseq=True)}".rstrip("?")

    chips = []
    for name, label in LABELS.items():
        value_labels = VALUE_LABELS.get(name, {})
        for value in dict.fromkeys(parameters.get(name, [])):
            remove_link = link(parameters | {name: [other for other in parameters[name] if other != value]})
            chips.append(Chip(label, value_labels.get(value, value), remove_link))
    return Form(
        [control(name) for name in SELECTS],
        [control(name) for name in (*MORE_SELECTS, *MORE_INPUTS)],
        [(name, value) for name in parameters if name not in control_values for value in parameters[name]],
        chips,
        link({name: values for name, values in parameters.items() if name not in LABELS}),
    )
