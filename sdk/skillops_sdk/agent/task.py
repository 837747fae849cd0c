"""A task: the calls of one request, each checked against the gates, which can end the request early."""

import threading
import time
from collections import Counter
from typing import Any

from skillops_sdk import files, payloads, threads
from skillops_sdk.agent.gates import Halt, Limits
from skillops_sdk.agent.session import Session, Step, Workspace
from skillops_sdk.results import Result
from skillops_sdk.runtime import Runtime, lenient_json
from skillops_sdk.runtime.call_context import CallContext


class Task:
    """Makes a request's calls.

    When a paused request resumes, `earlier` holds its steps, ending with the step that the user confirmed.
    `key` is the request's idempotency key.
    """

    def __init__(
        self, runtime: Runtime, session: Session, request: str, key: str, limits: Limits, earlier: list[Step]
    ) -> None:
        self.request, self._request_key = request, key
        self.workspace = Workspace({"request": request}, session.variables)
        self.steps: list[Step] = []
        self._runtime, self._session, self._limits = runtime, session, limits
        self._earlier_steps = {step.id: step for step in earlier}
        self._deadline = time.monotonic() + limits.seconds
        self._lock, self._call_counts = threading.Lock(), Counter[str]()

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def _check_time(self) -> None:
        if self.left_s <= 0 or threads.should_stop():
            reason = "cancelled" if threads.should_stop() else f"{self._limits.seconds:g} s"
            raise Halt("time_limit", reason=reason)

    def call(self, skill: str, params: Any = None, *, save: str = "") -> Result:
        """Call a skill. With `save`, the result's data is kept in the workspace under the name given."""
        return self._step(skill, params, save, by_router=False)

    def _call_for_router(self, skill: str, raw_params: Any) -> None:
        """Make a router's call. The same write is made only once, however the router spells its params."""
        self._step(skill, raw_params, f"step{len(self.steps) + 1}", by_router=True)

    def _step(self, skill: str, params: Any, save: str, *, by_router: bool) -> Result:
        call_hash = files.hashed_name(skill, payloads.snapshot(params))
        with self._lock:
            self._check_time()
            if self._call_counts.total() >= self._limits.steps:
                raise Halt("step_limit", reason=f"{self._limits.steps} steps")
            self._call_counts[call_hash] += 1
            step_id = f"{call_hash}-{self._call_counts[call_hash]}"
        if (prior_step := self._earlier_steps.get(step_id)) and prior_step.result.result != "paused":
            self._record_step(step := prior_step, counts_failure=False)
        else:
            resolved, params_error = self._resolve_references(params) if by_router else (params, "")
            context = CallContext(
                self._session.caller,
                key=self._request_key if by_router else files.hashed_name(self._request_key, step_id),
                key_by_params=by_router,
                confirmed=bool(prior_step),
                deadline=self._deadline,
                params_error=params_error,
                request=self.request if self._earlier_steps else "",  # not the user's "yes"
            )
            # After a confirmation, send the params that the user saw: `tomorrow` may be another day by now.
            result = self._runtime._call(skill, prior_step.result.data if prior_step else resolved, context)
            step = Step(skill, params, result, step_id)
            if result.result == "paused":
                raise Halt("confirmation", reason=skill, paused=step)
            if result.result == "cancelled":  # not a failure, so it must not lead to a hand-off
                raise Halt("time_limit", reason="cancelled")
            self._record_step(step, counts_failure=True)
        if save:
            self.workspace.task[save] = step.result.data
        return step.result

    def _resolve_references(self, raw_params: Any) -> tuple[Any, str]:
        """Return the params with their `$` references replaced, and an error if one is invalid."""
        try:
            parsed = lenient_json.parse(raw_params)
            resolved = self.workspace.resolve(parsed, user_too=False)
        except LookupError as error:
            return raw_params, str(error)
        except (TypeError, ValueError, RecursionError):  # the runtime reports these when it checks the params
            return raw_params, ""
        return raw_params if resolved == parsed else resolved, ""

    def _record_step(self, step: Step, *, counts_failure: bool) -> None:
        with self._lock:
            self.steps.append(step)
            if counts_failure:
                # A business failure, such as "out of stock", is a valid answer.
                failed = not step.result.ok and step.result.error_class != "business"
                self._session.failures = self._session.failures + 1 if failed else 0
                if self._session.failures >= self._limits.failures:
                    raise Halt("failures", reason=f"{self._session.failures} in a row")
