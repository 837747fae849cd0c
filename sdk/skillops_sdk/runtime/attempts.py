"""One attempt to run a skill: picks its version, applies the checks, and records its span."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from skillops_sdk import client, files, payloads, rollouts, spans, threads, tools
from skillops_sdk.background import StandingWarning, log
from skillops_sdk.loading.definitions import RISKS, Definition
from skillops_sdk.loading.library import Library
from skillops_sdk.loading.versions import LoadedSkill
from skillops_sdk.results import Result, SkillError
from skillops_sdk.runtime import lenient_json, params
from skillops_sdk.runtime.call_context import CallContext
from skillops_sdk.runtime.execution import Execution, NestedCall, Outcome
from skillops_sdk.runtime.messages import Messages
from skillops_sdk.spans import Caller, Span

MAX_DEPTH = 8  # of skills that call skills
ALLOW_TIMEOUT_S = 10


class ResolvedVersion(NamedTuple):
    skill: LoadedSkill
    definition: Definition  # its risk is the higher of the server's and skill.yaml's
    missing_version: str = ""  # the user's candidate, if it is not loaded and the stable version runs


class Attempt(NamedTuple):
    result: Result
    span: Span
    definition: Definition | None  # None if no fallback may follow


@dataclass(frozen=True)
class AttemptRunner:
    library: Library
    governed: bool  # whether the server's rollout rules choose the version
    allow: Callable[[Caller, Definition], Any]  # the application's permission check; may be async
    say: Messages  # `say(key, **values)` words a message for the end user
    call: NestedCall  # makes the calls that a handler makes to other skills
    _warning: StandingWarning = field(default_factory=StandingWarning)

    def available(self, caller: Caller) -> list[Definition]:
        if self.governed:
            self._warning.set(_unregistered_warning(self.library))
        definitions = []
        for name in self.library.names():
            try:
                definition = self._resolve(name, caller).definition
                definitions += [definition] if self._allows(caller, definition) else []
            except SkillError:
                continue
            except Exception:
                log.exception("SkillOps: %s is not offered", name)
        return definitions

    def attempt(self, name: str, raw_params: Any, context: CallContext, **fallback_fields: str) -> Attempt:
        definition = None
        with spans.record_call(name, raw_params, caller=context.caller, **fallback_fields) as span:
            span.set(confirmed=context.confirmed or None, context=context.request or None)  # None is left out
            try:
                definition = (resolved := self._resolve(name, context.caller)).definition
                span.set(version=definition.version or None, missing_version=resolved.missing_version or None)
                outcome = self._check_and_run(resolved, raw_params, context, span)
            except SkillError as error:
                outcome = Outcome.from_error(error)
            except Exception as error:  # such as the application's `allow`, or a key that cannot be stored
                if isinstance(error, CancelledError) and threads.caller_cancelled():
                    outcome = Outcome(Result.cancelled())
                else:
                    log.exception("SkillOps: %s was not started", name)
                    outcome = Outcome.system_failure("INTERNAL_ERROR", repr(error))
            result, title = outcome.result, definition.title if definition else name
            if not (result.ok or result.user_message):
                message = self.say(result.error_code, skill=title, detail=outcome.detail)
                result = result.but(user_message=message)
            span.set(result=result, error_message=outcome.detail or None)
            # Nothing ran for a repeated idempotency key or an unreleased skill, so neither counts as a call.
            if outcome.is_repeat:
                span._change_kind("other", f"repeat: {name}")
            elif result.error_code == "NOT_RELEASED" and not definition:
                span._change_kind("other", f"not released: {name}")
            elif result.result == "paused":
                span.next("ask_user", text=result.user_message)
            elif result.result == "cancelled":
                span.fail(CancelledError())
        return Attempt(result, span, None if outcome.is_repeat else definition)

    def _resolve(self, name: str, caller: Caller) -> ResolvedVersion:
        """Choose the loaded version that the rollout rules give this caller."""
        library, rules = self.library, client.get().rules() if self.governed else None
        latest, rule = library.find(name), rules.get(name) if rules else None
        if not latest and not rule:
            raise SkillError("UNKNOWN_SKILL", error_class="param", detail=f"unknown skill {name}")
        if latest and rules is None:
            return ResolvedVersion(latest, latest.definition)
        if not rule or not (version := rule.version_for(caller.user_id)):
            no_rule_detail = "it is not registered or released, or no rules are known yet"
            detail = "no version is released to this user" if rule else no_rule_detail
            raise SkillError("NOT_RELEASED", error_class="permission", detail=detail)
        # If the candidate is not loaded, use the stable version, which is released to everyone.
        if not (found := self._find(name, version) or (rule.stable and self._find(name, rule.stable))):
            state = f"holds {latest.definition.version or 'no version'}" if latest else "is missing or broken"
            detail = f"{version} is released, but the folder {state}"
            raise SkillError("NOT_LOADED", error_class="system", detail=detail)
        skill, definition, _ = found
        risks = [rule.risk if rule.risk in RISKS else "high", *{definition.risk} - {"unrated"}]
        definition = replace(definition, risk=max(risks, key=RISKS.index))
        return ResolvedVersion(skill, definition, version if version != definition.version else "")

    def _find(self, name: str, version: str) -> ResolvedVersion | None:
        """Find a released version's code, and give it the registry's description in place of the folder's."""
        released = tools.definitions(name).versions.get(version, rollouts.Definition())
        for label in (version, *(released.rewords or ())):
            if skill := self.library.find(name, label):
                description = released.description or skill.definition.description
                return ResolvedVersion(
                    skill, replace(skill.definition, version=version, description=description)
                )
        return None

    def _allows(self, caller: Caller, definition: Definition) -> bool:
        return bool(threads.result_of(self.allow(caller, definition), ALLOW_TIMEOUT_S))

    def _check_and_run(
        self, resolved: ResolvedVersion, raw_params: Any, context: CallContext, span: Span
    ) -> Outcome:
        skill, definition, _ = resolved
        if context.depth > MAX_DEPTH:
            raise SkillError("TOO_DEEP", error_class="param", detail=f"more than {MAX_DEPTH} calls deep")
        if not self._allows(context.caller, definition):
            detail = f"it needs {' or '.join(definition.permission)}" if definition.permission else ""
            raise SkillError("PERMISSION_DENIED", error_class="permission", detail=detail)
        if context.params_error:
            raise params.invalid(context.params_error)
        repaired = params.repair(definition, raw_params, context.caller)
        was_repaired = lenient_json.differs(raw_params, repaired)
        span.set(params=repaired, raw_params=raw_params if was_repaired else None)
        if context.confirmed is False and self._is_high_risk(definition, context.caller):
            span.set(confirmed=False)
            if context.depth:  # inside a skill there is no user to ask
                detail = "the outer skill was not confirmed; list this one in its `depends_on`"
                raise SkillError("CONFIRMATION_REQUIRED", error_class="permission", detail=detail)
            return Outcome(Result.success(repaired).but(result="paused", error_code="CONFIRMATION_REQUIRED"))
        key = context.key or str(repaired.get("idempotency_key") or "")
        if context.key_by_params:  # the key covers a whole request, so make it specific to these params
            key = files.hashed_name(key, payloads.canonical_json(repaired))
        if not definition.read_only:
            span.set(idempotency_key=key or None)
        if definition.idempotency == "key" and not key:
            raise SkillError("KEY_REQUIRED", error_class="param", detail="pass `key` to the call")
        context = replace(context, key=key, key_by_params=False)
        return Execution(skill, repaired, context, self.library.state_dir, self.call).run()

    def _is_high_risk(self, definition: Definition, caller: Caller) -> bool:
        """Whether the skill, or any skill that it depends on, is high-risk."""
        skills = [definition]
        for skill in skills:
            for name in set(skill.depends_on) - {visited.name for visited in skills}:
                with suppress(SkillError):
                    skills.append(self._resolve(name, caller).definition)
        return any(skill.high_risk for skill in skills)


def _unregistered_warning(library: Library) -> str:
    """Return a warning about skills that the server does not know, which are silently not offered."""
    if (rules := client.get().rules()) is None or not (names := sorted(set(library.names()) - set(rules))):
        return ""
    return (
        f"not offered, since the server has not released them: {', '.join(names)}. "
        "Push and release them, or run without SKILLOPS_URL or with governed=False"
    )
