"""Running a handler: once for each idempotency key, under the user's lock, and within its timeout."""

import itertools
import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from skillops_sdk import files, handlers, payloads, spans, threads
from skillops_sdk.background import log
from skillops_sdk.loading import in_process, schemas
from skillops_sdk.loading.isolation import HandlerError, ProcessDied
from skillops_sdk.loading.versions import LoadedSkill
from skillops_sdk.results import Result, SkillError
from skillops_sdk.runtime.call_context import CallContext, UserLock
from skillops_sdk.runtime.idempotency import KeyRecord, outcome_unknown

USER_LOCK_WAIT_S = 30
MAX_OVERDUE = 100  # calls of one version that timed out, but whose threads still run
GRACE_S = 0.05  # extra time for a cancelled coroutine or a killed process to report how it ended

NestedCall = Callable[[str, Any, CallContext], Result]


class Outcome(NamedTuple):
    result: Result
    detail: str = ""  # the cause of a failure, for the trace and not for the user
    is_repeat: bool = False  # nothing ran, because an earlier call has this idempotency key

    @classmethod
    def from_error(cls, error: SkillError) -> "Outcome":
        return cls(Result.failure(error), error.detail)

    @classmethod
    def system_failure(cls, code: str, detail: str, *, retryable: bool = False) -> "Outcome":
        return cls.from_error(SkillError(code, error_class="system", retryable=retryable, detail=detail))


@dataclass
class Execution:
    skill: LoadedSkill
    params: dict[str, Any]
    context: CallContext
    state_dir: Path
    call: NestedCall  # makes the handler's calls to other skills
    key_record: KeyRecord | None = None  # the stored state of the call's idempotency key
    user_lock: UserLock | None = None  # held by a `serial` skill: one user's calls run one at a time

    def run(self) -> Outcome:
        """Run the handler. Raises SkillError if it was not started."""
        definition, context, overdue_calls = self.skill.definition, self.context, self.skill.overdue_calls
        if (left_s := context.left_s) <= 0:
            raise SkillError("OUT_OF_TIME", error_class="system", detail="its caller had run out of time")
        if len(overdue_calls) >= MAX_OVERDUE:
            detail = f"{MAX_OVERDUE} calls that timed out or were cancelled are still running"
            raise SkillError("BUSY", error_class="system", retryable=True, detail=detail)
        # Only a read-only call ends at the caller's deadline. Ending a write leaves its outcome unknown.
        timeout_s = min(definition.timeout_ms / 1000, left_s if definition.read_only else math.inf)
        wait_s = min(USER_LOCK_WAIT_S, left_s) if definition.serial else 0
        if context.key and not definition.read_only:
            self.key_record = KeyRecord(self.state_dir, definition.name, context.caller.user_id, context.key)
            params, within_s = self._params_without_defaults(), wait_s + timeout_s + 1
            first_result = self.key_record.claim(params, within_s, again_if_unknown=definition.repeatable)
            if first_result is not None:
                return Outcome(first_result, is_repeat=True)
            if self.key_record.is_local_only and (span := spans.current()):
                span.set(idempotency_scope="local")
        try:
            return self._start_and_wait(wait_s, timeout_s)
        finally:  # not in the handler's thread, where a slow server would count towards the timeout
            self._update_key(KeyRecord.tell_server)

    def _start_and_wait(self, wait_s: float, timeout_s: float) -> Outcome:
        definition, context, overdue_calls = self.skill.definition, self.context, self.skill.overdue_calls
        with ExitStack() as undo:
            undo.callback(self._update_key, KeyRecord.release)
            if definition.serial:
                self.user_lock = UserLock(self.state_dir, context.caller.user_id, context.user_lock, wait_s)
                undo.callback(self.user_lock.release)
            if threads.should_stop():
                return Outcome(Result.cancelled())
            future = threads.spawn(partial(self._run_in_thread, time.monotonic() + timeout_s))
            undo.pop_all()
        # A write that has begun is waited for, so that the trace shows how it ended.
        if threads.wait(future, timeout_s + GRACE_S, cancellable=definition.read_only):
            return future.result()
        overdue_calls.add(future)
        future.add_done_callback(overdue_calls.discard)
        if definition.read_only and threads.should_stop() and self._is_cancelled():
            return Outcome(Result.cancelled())
        self._update_key(KeyRecord.mark_unknown)
        return self._timed_out(f"no answer within {timeout_s * 1000:.0f} ms")

    def _is_cancelled(self) -> bool:
        """Whether the caller cancelled. An outer skill that ran out of time counts as a timeout."""
        return threads.caller_cancelled() and not (self.context.depth and self.context.left_s <= 0)

    def _params_without_defaults(self) -> dict[str, Any]:
        """Leave out defaults, so that a repeat is still recognised after a version adds a parameter."""
        fields = (self.skill.definition.parameters or {}).get("properties", {})
        defaults = {name: field.get("default") for name, field in fields.items() if isinstance(field, dict)}
        return {name: value for name, value in self.params.items() if value != defaults.get(name)}

    def _run_in_thread(self, deadline: float) -> Outcome:
        """Run in the handler's thread, so that the key and the lock are held until it really ends."""
        if not self.skill.definition.read_only:
            threads.shield()  # a write ignores cancellation
        try:
            result = (outcome := self._run_with_nested_calls(deadline)).result
            if result.error_code == "OUTCOME_UNKNOWN":
                self._update_key(KeyRecord.mark_unknown)
            elif (
                result.result == "cancelled"
                or result.retryable
                or (self.skill.definition.repeatable and result.error_class == "system")
            ):
                self._update_key(KeyRecord.release)
            else:
                self._update_key(lambda key_record: key_record.finish(result))
            return outcome
        finally:
            if self.user_lock:
                self.user_lock.release()

    def _run_with_nested_calls(self, deadline: float) -> Outcome:
        definition, key = self.skill.definition, self.context.key
        user_lock = self.user_lock or self.context.user_lock
        context = replace(self.context, deadline=deadline, depth=self.context.depth + 1, user_lock=user_lock)
        counts, nested_codes = defaultdict[str, Iterator[int]](itertools.count), set[str]()

        def call(skill: str, params: Any, nested_key: str) -> Result:
            if key and not nested_key:
                # Derive a key that is the same when the outer call repeats, but differs for each nested call.
                call_hash = files.hashed_name(definition.name, key, str(skill), payloads.snapshot(params))
                nested_key = f"{call_hash}-{next(counts[call_hash])}"
            result = self.call(skill, params, replace(context, key=str(nested_key)))
            nested_codes.add(result.error_code)
            return result

        outcome = self._run_handler(handlers.HandlerContext(call, key, deadline))
        # Don't pass on a nested failure's `retryable`: this skill may have changed something before it.
        if outcome.result.error_code in nested_codes and not definition.repeatable:
            return outcome._replace(result=outcome.result.but(retryable=False))
        return outcome

    def _run_handler(self, handler_context: handlers.HandlerContext) -> Outcome:
        definition = self.skill.definition
        try:
            result = handlers.run_handler(self.skill.handle, self.params, handler_context)
            return Outcome(self._check_result(result))
        except SkillError as error:
            return Outcome.from_error(error)
        except handlers.InvalidResult as error:
            return Outcome.system_failure("INVALID_RESULT", str(error))
        except BaseException as error:
            from_child = isinstance(error, HandlerError)
            detail = str(error) if from_child else in_process.describe_exception(error, self.skill.copy)
            was_stopped = isinstance(error, CancelledError) and threads.caller_cancelled()
            if was_stopped and self._is_cancelled():  # a write is cancelled only if its event loop closes
                code = "CANCELLED" if definition.repeatable else "OUTCOME_UNKNOWN"
                return Outcome(Result.cancelled().but(error_code=code))
            if was_stopped or handlers.is_timeout(error):
                return self._timed_out(detail)
            log.info("SkillOps: %s raised %s", definition.name, detail, exc_info=True)
            if isinstance(error, ProcessDied | CancelledError) and not definition.repeatable:
                return Outcome.from_error(outcome_unknown(detail))
            return Outcome.system_failure("INTERNAL_ERROR", detail, retryable=definition.repeatable)

    def _check_result(self, result: Result) -> Result:
        definition = self.skill.definition
        size = len(payloads.strict_json(result.data).encode(errors="replace"))
        if size > definition.max_result_bytes:
            detail = f"{size:,} bytes, over {definition.max_result_bytes:,}"
            raise SkillError("RESULT_TOO_LARGE", error_class="system", detail=detail)
        if result.ok and (problems := schemas.problems(definition.result_schema, result.data)):
            raise handlers.InvalidResult(problems)
        return result

    def _timed_out(self, detail: str) -> Outcome:
        definition = self.skill.definition
        if not definition.repeatable:  # a second run could do harm, and this one may have had effect
            return Outcome.from_error(outcome_unknown(f"timed out: {detail}"))
        return Outcome.system_failure("TIMEOUT", detail, retryable=definition.retry_on_timeout)

    def _update_key(self, write: Callable[[KeyRecord], None]) -> None:
        """Update the key's record. If that fails the key stays claimed, and a repeat gets OUTCOME_UNKNOWN."""
        try:
            if self.key_record:
                write(self.key_record)
        except (sqlite3.Error, OSError) as error:
            log.warning("SkillOps: an idempotency key cannot be updated: %s", error)
