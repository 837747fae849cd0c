"""The explorer's controls, and a chip for each filter in force."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.utils.translation import gettext_lazy as _

from dashboards.common import labels
from dashboards.common.call_query import CHOICES
from dashboards.common.pages import PageContext
from skillops.telemetry.queries import metrics

LABELS = {
    "q": _("Text"),
    "skill": _("Skill"),
    "version": _("Version"),
    "environment": _("Environment"),
    "channel": _("Channel"),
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
    "stood_in_for": _("Stood in for"),
    "failed_below": _("Failure started in"),
    "passed_up": _("Failure came from below"),
    "reached_caller": _("Failure reached the caller"),
}
SELECTS = ("skill", "status", "error_class", "fallback")
MORE_SELECTS = ("outcome", "next_action")
MORE_INPUTS = ("user_id", "session_id", "min_ms", "max_ms", "min_confidence", "max_confidence", "attribute")
YES_OR_NO = {"true": _("Yes"), "false": _("No")}
WORDING: dict[str, Mapping[str, Any]] = {
    **CHOICES,
    "passed_up": YES_OR_NO,
    "reached_caller": YES_OR_NO,
    "spent_on": labels.PURPOSE,
}


@dataclass
class Control:
    name: str
    label: Any
    value: str
    choices: list[tuple[str, Any]]


@dataclass
class Chip:
    label: Any
    value: Any
    without: str


@dataclass
class Form:
    selects: list[Control]
    more: list[Control]
    hidden: list[tuple[str, str]]  # what no control holds
    chips: list[Chip]
    cleared: str


def build(ctx: PageContext) -> Form:
    given = {name: [value for value in values if value] for name, values in ctx.request.GET.lists()}
    given = {name: values for name, values in given.items() if name != "cursor"}
    seen = metrics.grouped(ctx.scope.replace(skill=None), ["skill"], counts=["calls"], percentiles=False)
    options = {**CHOICES, "skill": {skill: skill for (skill,) in sorted(seen)}}

    # A control holds one value. Several travel as hidden fields, and the control then adds another.
    held = {
        name: values[0]
        for name in ("q", *SELECTS, *MORE_SELECTS, *MORE_INPUTS)
        if name != "attribute" and len(values := given.get(name, [])) == 1
    }

    def control(name: str) -> Control:
        value, offered = held.get(name, ""), options.get(name)
        if offered is not None and value and value not in offered:
            offered = {**offered, value: value}
        return Control(name, LABELS[name], value, list((offered or {}).items()))

    def address(query: Mapping[str, Sequence[str]]) -> str:
        return f"{ctx.link('calls')}?{urlencode(query, doseq=True)}".rstrip("?")

    chips = []
    for name, label in LABELS.items():
        wording = WORDING.get(name, {})
        for value in dict.fromkeys(given.get(name, [])):
            others = [other for other in given[name] if other != value]
            chips.append(Chip(label, wording.get(value, value), address(given | {name: others})))
    return Form(
        [control(name) for name in SELECTS],
        [control(name) for name in (*MORE_SELECTS, *MORE_INPUTS)],
        [(name, value) for name, values in given.items() if name not in held for value in values],
        chips,
        address({name: values for name, values in given.items() if name not in LABELS}),
    )
