"""One request's calls, each through the gates."""

import threading
import time
from collections import Counter
from typing import Any

from skillops_sdk import files, payloads, threads
from skillops_sdk.agent.gates import Halt, Limits
from skillops_sdk.agent.session import Session, Step
from skillops_sdk.agent.workspace import Workspace
from skillops_sdk.results import Result
from skillops_sdk.runtime import Runtime, lenient_json
from skillops_sdk.runtime.call_context import CallContext


class Task:
    """`earlier` holds the steps of a request that was paused, whose last one the user has now confirmed."""

    def __init__(
        self, runtime: Runtime, session: Session, request: str, key: str, limits: Limits, earlier: list[Step]
    ) -> None:
        self.request, self._key = request, key
        self.workspace = Workspace({"request": request}, session.variables)
        self.steps: list[Step] = []
        self._runtime, self._session, self._limits = runtime, session, limits
        self._earlier = {step.id: step for step in earlier}
        self._deadline = time.monotonic() + limits.seconds
        self._lock, self._begun = threading.Lock(), Counter[str]()

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def _check_time(self) -> None:
        if self.left_s <= 0 or threads.should_stop():
            raise Halt(
                "time_limit", why="cancelled" if threads.should_stop() else f"{self._limits.seconds:g} s"
            )

    def call(self, skill: str, params: Any = None, *, save: str = "") -> Result:
        """`save` keeps the data as that task variable."""
        return self._step(skill, params, save, chosen=False)

    def _choose(self, skill: str, written: Any) -> None:
        """A router's call. If it asks for the same write again, however it spells it, that is made once."""
        self._step(skill, written, f"step{len(self.steps) + 1}", chosen=True)

    def _step(self, skill: str, params: Any, save: str, *, chosen: bool) -> Result:
        deed = files.hashed_name(skill, payloads.snapshot(params))
        with self._lock:
            self._check_time()
            if self._begun.total() >= self._limits.steps:
                raise Halt("step_limit", why=f"{self._limits.steps} steps")
            self._begun[deed] += 1
            step_id = f"{deed}-{self._begun[deed]}"
        if (earlier := self._earlier.get(step_id)) and earlier.result.result != "paused":
            self._note(step := earlier, counts=False)
        else:
            sent, fault = self._resolved(params) if chosen else (params, "")
            terms = CallContext(
                self._session.caller,
                key=self._key if chosen else files.hashed_name(self._key, step_id),
                key_by_params=chosen,
                confirmed=bool(earlier),
                deadline=self._deadline,
                fault=fault,
                context=self.request if self._earlier else "",  # and not the user's "yes"
            )
            # Once confirmed, it is what the user saw: `tomorrow` may mean another day by now.
            result = self._runtime._call(skill, earlier.result.data if earlier else sent, terms)
            step = Step(skill, params, result, step_id)
            if result.result == "paused":
                raise Halt("confirmation", why=skill, paused=step)
            if result.result == "cancelled":  # which must not count towards a hand-off
                raise Halt("time_limit", why="cancelled")
            self._note(step, counts=True)
        if save:
            self.workspace.task[save] = step.result.data
        return step.result

    def _resolved(self, written: Any) -> tuple[Any, str]:
        """With its references followed, or else with what is wrong with one."""
        try:
            parsed = lenient_json.parse(written)
            resolved = self.workspace.resolve(parsed, user_too=False)
        except LookupError as error:
            return written, str(error)
        except (TypeError, ValueError, RecursionError):  # which the skill's checks explain
            return written, ""
        return written if resolved == parsed else resolved, ""

    def _note(self, step: Step, *, counts: bool) -> None:
        with self._lock:
            self.steps.append(step)
            if counts:
                # "Out of stock" is an answer.
                failed = not step.result.ok and step.result.error_class != "business"
                self._session.failures = self._session.failures + 1 if failed else 0
                if self._session.failures >= self._limits.failures:
                    raise Halt("failures", why=f"{self._session.failures} in a row")
