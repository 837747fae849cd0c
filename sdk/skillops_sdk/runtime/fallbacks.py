"""A call with its fallbacks: a retry, an alternate, and one explained error."""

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
LEAST_LIKENESS = 0.3


def call(boundary: AttemptRunner, name: str, raw: Any, terms: CallContext) -> Result:
    result, first, definition = boundary.attempt(name, raw, terms)
    if not _needs_fallback(result) or not definition:
        return result
    say, tiers, tried, marks = boundary.say, definition.fallback, "", {"fallback_of": first.span_id}
    if tiers.retry and result.retryable and terms.left_s > RETRY_AFTER_S:
        time.sleep(RETRY_AFTER_S)
        if threads.should_stop():
            return result
        result = boundary.attempt(name, raw, terms, fallback="retry", **marks).result
        if not _needs_fallback(result):
            return result
        tried += say("retried")
    may_stand_in = result.error_code != "OUTCOME_UNKNOWN" and terms.left_s > 0
    if may_stand_in and (other := _closest(boundary, definition, raw, terms)):
        if (answer := boundary.attempt(other.name, raw, terms, fallback="alternate", **marks).result).ok:
            return answer.but(skill=other.name)
        if threads.should_stop():
            return result
        tried += say("alternate_failed", skill=other.title)
    if not tiers.explain:
        return result
    reference = say("reference", trace_id=first.trace_id)
    message = result.user_message.removesuffix(reference) + tried + reference  # a nested failure has one
    with Span("other", name, terms.caller) as marker:
        marker.set(fallback="exhausted", error_message=message, **marks)
    return result.but(user_message=message, retryable=result.retryable and not tried)


def _needs_fallback(result: Result) -> bool:
    """Not once nobody is waiting for the answer."""
    return result.error_class == "system" and not threads.should_stop()


def _closest(boundary: AttemptRunner, failed: Definition, raw: Any, terms: CallContext) -> Definition | None:
    named = failed.fallback.alternate
    # A look-up that succeeds in place of a write would pass for the write, unless its author chose it.
    if not named or (named is True and not failed.read_only):
        return None
    try:
        taken = params.repair(failed, raw, terms.caller)
    except SkillError:
        return None
    asked = {
        name for name in lenient_json.parse(raw, may_be_cut=True) if not identity.is_identity(failed, name)
    }
    for score, other in similarity.rank(similarity.text_of(failed), boundary.available(terms.caller)):
        near = score >= LEAST_LIKENESS if named is True else other.name in named
        if near and other.name != failed.name and other.read_only and not other.high_risk:
            with suppress(SkillError):
                # One that drops a parameter would answer another question.
                if asked & taken.keys() <= params.repair(other, raw, terms.caller).keys():
                    return other
    return None
