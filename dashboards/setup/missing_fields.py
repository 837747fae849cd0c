"""Advice for each optional field of a call: what does not work without it, and how to send it."""

from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext_lazy as _


@dataclass(frozen=True)
class Advice:
    effect_if_missing: Any
    in_events: str  # each `in_` attribute says how to send the field in one format
    in_opentelemetry: Any
    opentelemetry_example: str = ""
    in_sdk: str = ""  # empty if the SDK always sends the field
    in_coding_agents: Any = ""  # set if the advice for OpenTelemetry does not hold for them


_ENABLE_CAPTURE = _("Switch on content capture, as shown below.")
ADVICE = {
    "params": Advice(
        _("You cannot see what a skill was asked, or find a call by an order number."),
        '"params": {"location": "Beijing"}',
        _ENABLE_CAPTURE,
    ),
    "context": Advice(
        _("You cannot see or search what the user said, so a wrong choice of skill goes unseen."),
        '"context": "Will it rain tomorrow?"',
        _ENABLE_CAPTURE,
        in_sdk='with trace("Will it rain tomorrow?"):',
    ),
    "result": Advice(
        _("Results cannot be read or searched, and an error inside a result counts as a success."),
        '"result": {"rain": true}',
        _ENABLE_CAPTURE,
        in_coding_agents=_(
            "The logs of Claude Code and Gemini CLI have no results, and no setting adds them. "
            "They still report each failure."
        ),
    ),
    "duration": Advice(
        _("There are no latency percentiles, no breakdown of time, and no warning when a skill slows down."),
        '"duration_ms": 480',
        _("Every span that has ended has one."),
    ),
    "user": Advice(
        _("You cannot see cost by user, or find traces by a user's id."),
        '"caller": {"user_id": "u42"}',
        _("Set this on the request's root span:"),
        'span.set_attribute("user.id", user_id)',
        in_sdk='with trace(request, caller=Caller("u42")):',
    ),
    "version": Advice(
        _("Versions cannot be compared, and a change cannot be tied to a release."),
        '"version": "1.2.0"',
        _("Set this attribute on a tool's span, or for all spans:"),
        "OTEL_RESOURCE_ATTRIBUTES=skillops.version=1.2.0",
        in_sdk='@skill(version="1.2.0")',
    ),
    "price": Advice(
        _("Cost leaves out every model call that has no usage or no price."),
        '"usage": {"model": "gpt-4o-mini", "input_tokens": 300, "output_tokens": 20}',
        _("Instrument the model's client as well as the tools."),
        in_sdk='with model_call("gpt-4o-mini") as call: call.usage(300, 20)',
    ),
}
