"""Running a handler once: for each key, in its user's turn, and within its time."""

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

from skillops_sdk import files, handlers, payloads, threads
from skillops_sdk.background import log
from skillops_sdk.loading import in_process, schemas
from skillops_sdk.loading.isolation import HandlerError, ProcessDied
from skillops_sdk.loading.versions import LoadedSkill
from skillops_sdk.results import Result, SkillError
from skillops_sdk.runtime import idempotency
from skillops_sdk.runtime.call_context import CallContext, UserLock

TURN_WAIT_S = 30
MAX_OVERDUE = 100
# For a cancelled coroutine or a killed process to report its own end.
GRACE_S = 0.05

NestedCall = Callable[[str, Any, CallContext], Result]


class Outcome(NamedTuple):
    result: Result
    detail: str = ""
    repeated: bool = False  # the result is that of an earlier call with this key

    @classmethod
    def of(cls, error: SkillError) -> "Outcome":
        return cls(Result.failure(error), error.detail)


@dataclass
class Execution:
    skill: LoadedSkill
    params: dict[str, Any]
    terms: CallContext
    state_dir: Path
    call: NestedCall  # for the handler's own calls
    entry: idempotency.KeyRecord | None = None
    turn: UserLock | None = None

    def run(self) -> Outcome:
        """Raises SkillError if the handler was not started."""
        definition, terms, overdue = self.skill.definition, self.terms, self.skill.overdue
        if (left_s := terms.left_s) <= 0:
            raise SkillError("OUT_OF_TIME", error_class="system", detail="its caller had run out of time")
        if len(overdue) >= MAX_OVERDUE:
            detail = f"{MAX_OVERDUE} calls that timed out or were cancelled are still running"
            raise SkillError("BUSY", error_class="system", retryable=True, detail=detail)
        # Cutting a write short would make its outcome unknown.
        timeout_s = min(definition.timeout_ms / 1000, left_s if definition.read_only else math.inf)
        wait_s = min(TURN_WAIT_S, left_s) if definition.serial else 0
        if terms.key and not definition.read_only:
            self.entry = idempotency.KeyRecord(
                self.state_dir, definition.name, terms.caller.user_id, terms.key
            )
            within_s = wait_s + timeout_s + 1
            first = self.entry.claim(self._given(), within_s, again_if_unknown=definition.repeatable)
            if first is not None:
                return Outcome(first, repeated=True)
        with ExitStack() as undo:
            undo.callback(self._note, idempotency.KeyRecord.release)
            if definition.serial:
                self.turn = UserLock(self.state_dir, terms.caller.user_id, terms.turn, wait_s)
                undo.callback(self.turn.end)
            if threads.should_stop():
                return Outcome(Result.cancelled())
            future = threads.spawn(partial(self._work, time.monotonic() + timeout_s))
            undo.pop_all()
        # A write that has begun is waited for, so that the trace shows how it ended.
        if threads.wait(future, timeout_s + GRACE_S, cancellable=definition.read_only):
            return future.result()
        overdue.add(future)
        future.add_done_callback(overdue.discard)
        if definition.read_only and threads.should_stop() and self._is_cancelled():
            return Outcome(Result.cancelled())
        self._note(idempotency.KeyRecord.give_up)
        return self._timed_out(f"no answer within {timeout_s * 1000:.0f} ms")

    def _is_cancelled(self) -> bool:
        """A skill that runs out of time cancels its nested calls, and for them too that is a timeout."""
        return threads.caller_cancelled() and not (self.terms.depth and self.terms.left_s <= 0)

    def _given(self) -> dict[str, Any]:
        """Without defaults, so that a repeat is still known after a version has added a parameter."""
        known = (self.skill.definition.parameters or {}).get("properties", {})
        defaults = {name: one.get("default") for name, one in known.items() if isinstance(one, dict)}
        return {name: value for name, value in self.params.items() if value != defaults.get(name)}

    def _work(self, deadline: float) -> Outcome:
        """In the handler's thread, so that the turn and the key are settled when it really ends."""
        if not self.skill.definition.read_only:
            threads.shield()
        try:
            result = (outcome := self._answer(deadline)).result
            if result.error_code == "OUTCOME_UNKNOWN":
                self._note(idempotency.KeyRecord.give_up)
            elif (
                result.result == "cancelled"
                or result.retryable
                or (self.skill.definition.repeatable and result.error_class == "system")
            ):
                self._note(idempotency.KeyRecord.release)
            else:
                self._note(lambda entry: entry.finish(result))
            return outcome
        finally:
            if self.turn:
                self.turn.end()

    def _answer(self, deadline: float) -> Outcome:
        definition, key = self.skill.definition, self.terms.key
        terms = replace(
            self.terms, deadline=deadline, depth=self.terms.depth + 1, turn=self.turn or self.terms.turn
        )
        counts, nested_codes = defaultdict[str, Iterator[int]](itertools.count), set[str]()

        def call(skill: str, params: Any, own_key: str) -> Result:
            if key and not own_key:
                # The same on a repeat of the outer call, and another for each further call inside it.
                deed = files.hashed_name(definition.name, key, str(skill), payloads.snapshot(params))
                own_key = f"{deed}-{next(counts[deed])}"
            result = self.call(skill, params, replace(terms, key=str(own_key)))
            nested_codes.add(result.error_code)
            return result

        outcome = self._caught(handlers.HandlerContext(call, key, deadline))
        # A nested failure that is passed up says nothing about what this skill changed before it.
        if outcome.result.error_code in nested_codes and not definition.repeatable:
            return outcome._replace(result=outcome.result.but(retryable=False))
        return outcome

    def _caught(self, services: handlers.HandlerContext) -> Outcome:
        definition = self.skill.definition
        try:
            return Outcome(self._checked(handlers.run_handler(self.skill.handle, self.params, services)))
        except SkillError as error:
            return Outcome.of(error)
        except handlers.InvalidResult as error:
            return Outcome.of(SkillError("INVALID_RESULT", error_class="system", detail=str(error)))
        except BaseException as error:
            said = (
                str(error)
                if isinstance(error, HandlerError)
                else in_process.describe_exception(error, self.skill.copy)
            )
            was_stopped = isinstance(error, CancelledError) and threads.caller_cancelled()
            if was_stopped and self._is_cancelled():  # a write only by the end of its event loop
                code = "CANCELLED" if definition.repeatable else "OUTCOME_UNKNOWN"
                return Outcome(Result.cancelled().but(error_code=code))
            if was_stopped or handlers.is_timeout(error):
                return self._timed_out(said)
            log.info("SkillOps: %s raised %s", definition.name, said, exc_info=True)
            if isinstance(error, ProcessDied | CancelledError) and not definition.repeatable:
                return Outcome.of(idempotency.outcome_unknown(said))
            safe = definition.repeatable
            return Outcome.of(SkillError("INTERNAL_ERROR", error_class="system", retryable=safe, detail=said))

    def _checked(self, result: Result) -> Result:
        definition, size = (
            self.skill.definition,
            len(payloads.strict_json(result.data).encode(errors="replace")),
        )
        if size > (most := definition.max_result_bytes):
            raise SkillError(
                "RESULT_TOO_LARGE", error_class="system", detail=f"{size:,} bytes, over {most:,}"
            )
        if result.ok and (problems := schemas.problems(definition.result_schema, result.data)):
            raise handlers.InvalidResult(problems)
        return result

    def _timed_out(self, detail: str) -> Outcome:
        definition = self.skill.definition
        if not definition.repeatable:
            return Outcome.of(idempotency.outcome_unknown(f"timed out: {detail}"))
        retryable = definition.retry_on_timeout
        return Outcome.of(SkillError("TIMEOUT", error_class="system", retryable=retryable, detail=detail))

    def _note(self, write: Callable[[idempotency.KeyRecord], None]) -> None:
        """If this fails the key stays claimed, and a repeat is told that the outcome is unknown."""
        try:
            if self.entry:
                write(self.entry)
        except (sqlite3.Error, OSError) as error:
            log.warning("SkillOps: an idempotency key cannot be updated: %s", error)
