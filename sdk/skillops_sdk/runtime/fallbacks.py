"""Calling a skill with its fallbacks: a retry, then an alternate, then an error that explains both."""

import time
from contextlib import suppress
from typing import Any

from skillops_sdk import threads
from skillops_sdk.loading.definitions import Definition
from skillops_sdk.results import Result, SkillError
from skillops_sdk.runtime import identity, lenient_json, params, similarity
from skillops_sdk.runtime.attempts import AttemptRunner
from skillops_sdk.runtime.call_context import CallContext
from skillops_sdk.spans import Span

RETRY_AFTER_S = 0.1
MIN_SIMILARITY = 0.3  # of two skills' names and descriptions, for one to be the other's alternate


def call(runner: AttemptRunner, name: str, raw_params: Any, context: CallContext) -> Result:
    result, first_span, definition = runner.attempt(name, raw_params, context)
    if not _needs_fallback(result) or not definition:
        return result
    say, policy = runner.say, definition.fallback  # `say(key)` words a message for the end user
    span_fields = {"fallback_of": first_span.span_id}
    tried_text = ""  # tells the user which fallbacks failed too
    if policy.retry and result.retryable and context.left_s > RETRY_AFTER_S:
        time.sleep(RETRY_AFTER_S)
        if threads.should_stop():
            return result
        result = runner.attempt(name, raw_params, context, fallback="retry", **span_fields).result
        if not _needs_fallback(result):
            return result
        tried_text += say("retried")
    may_use_alternate = result.error_code != "OUTCOME_UNKNOWN" and context.left_s > 0
    if may_use_alternate and (alternate := _find_alternate(runner, definition, raw_params, context)):
        alt_result = runner.attempt(
            alternate.name, raw_params, context, fallback="alternate", **span_fields
        ).result
        if alt_result.ok:
            return alt_result.but(skill=alternate.name)
        if threads.should_stop():
            return result
        tried_text += say("alternate_failed", skill=alternate.title)
    if not policy.explain:
        return result
    reference = say("reference", trace_id=first_span.trace_id)
    # A nested failure's message ends with this reference to the trace already.
    message = result.user_message.removesuffix(reference) + tried_text + reference
    with Span("other", name, context.caller) as marker:
        marker.set(fallback="exhausted", error_message=message, **span_fields)
    return result.but(user_message=message, retryable=result.retryable and not tried_text)


def _needs_fallback(result: Result) -> bool:
    """Only a system failure gets a fallback, and only while someone is waiting for the answer."""
    return result.error_class == "system" and not threads.should_stop()


def _find_alternate(
    runner: AttemptRunner, skill: Definition, raw_params: Any, context: CallContext
) -> Definition | None:
    allowed = skill.fallback.alternate  # False for none, True for any similar skill, or a tuple of names
    # A write's alternates must be listed by name: a read that succeeded would pass for the write.
    if not allowed or (allowed is True and not skill.read_only):
        return None
    try:
        repaired = params.repair(skill, raw_params, context.caller)
    except SkillError:
        return None
    parsed = lenient_json.parse(raw_params, may_be_cut=True)
    param_names = {name for name in parsed if name in repaired and not identity.is_identity(skill, name)}
    for score, alternate in similarity.rank(similarity.text_of(skill), runner.available(context.caller)):
        fits = score >= MIN_SIMILARITY if allowed is True else alternate.name in allowed
        if fits and alternate.name != skill.name and alternate.read_only and not alternate.high_risk:
            with suppress(SkillError):
                # An alternate that drops a parameter would answer a different question.
                if param_names <= params.repair(alternate, raw_params, context.caller).keys():
                    return alternate
    return None
