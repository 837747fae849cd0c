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
MIN_SIMILARITY = 0.3


def call(runner: AttemptRunner, name: str, raw: Any, context: CallContext) -> Result:
    result, first, definition = runner.attempt(name, raw, context)
    if not _needs_fallback(result) or not definition:
        return result
    say, tiers, tried, fallback_fields = runner.say, definition.fallback, "", {"fallback_of": first.span_id}
    if tiers.retry and result.retryable and context.left_s > RETRY_AFTER_S:
        time.sleep(RETRY_AFTER_S)
        if threads.should_stop():
            return result
        result = runner.attempt(name, raw, context, fallback="retry", **fallback_fields).result
        if not _needs_fallback(result):
            return result
        tried += say("retried")
    may_use_alternate = result.error_code != "OUTCOME_UNKNOWN" and context.left_s > 0
    if may_use_alternate and (alternate := _find_alternate(runner, definition, raw, context)):
        answer = runner.attempt(alternate.name, raw, context, fallback="alternate", **fallback_fields).result
        if answer.ok:
            return answer.but(skill=alternate.name)
        if threads.should_stop():
            return result
        tried += say("alternate_failed", skill=alternate.title)
    if not tiers.explain:
        return result
    reference = say("reference", trace_id=first.trace_id)
    # A nested failure's message ends with the reference already.
    message = result.user_message.removesuffix(reference) + tried + reference
    with Span("other", name, context.caller) as marker:
        marker.set(fallback="exhausted", error_message=message, **fallback_fields)
    return result.but(user_message=message, retryable=result.retryable and not tried)


def _needs_fallback(result: Result) -> bool:
    """Only a system failure gets a fallback, and only while someone is waiting for the answer."""
    return result.error_class == "system" and not threads.should_stop()


def _find_alternate(
    runner: AttemptRunner, failed: Definition, raw: Any, context: CallContext
) -> Definition | None:
    allowed = failed.fallback.alternate
    # A read that succeeds in place of a write would look like the write, so the author must name it.
    if not allowed or (allowed is True and not failed.read_only):
        return None
    try:
        valid_params = params.repair(failed, raw, context.caller)
    except SkillError:
        return None
    given = lenient_json.parse(raw, may_be_cut=True)
    asked = {name for name in given if not identity.is_identity(failed, name)}
    for score, alternate in similarity.rank(similarity.text_of(failed), runner.available(context.caller)):
        is_candidate = score >= MIN_SIMILARITY if allowed is True else alternate.name in allowed
        if is_candidate and alternate.name != failed.name and alternate.read_only and not alternate.high_risk:
            with suppress(SkillError):
                # An alternate that drops a parameter would answer a different question.
                if asked & valid_params.keys() <= params.repair(alternate, raw, context.caller).keys():
                    return alternate
    return None
