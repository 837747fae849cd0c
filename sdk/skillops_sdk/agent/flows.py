"""Fixed orders of calls. A flow is any function from a task to a result."""

from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial
from typing import Any

from skillops_sdk import threads
from skillops_sdk.agent.task import Task
from skillops_sdk.agent.workspace import Workspace
from skillops_sdk.results import Result, SkillError
from skillops_sdk.spans import Span

Flow = Callable[[Task], Result]
Condition = Callable[[Workspace], object]


def step(
    skill: str, params: Mapping[str, Any] | Callable[[Workspace], Any] | None = None, *, save: str = ""
) -> Flow:
    """One call. Its data is kept as the task variable `save`, by default the skill's name."""

    def run(task: Task) -> Result:
        try:
            given = params(task.workspace) if callable(params) else task.workspace.resolve(dict(params or {}))
        except LookupError as error:  # an earlier result lacks what this step needs
            with Span("other", f"no params: {skill}") as span:
                span.fail(error)
            return Result.failure(SkillError("INVALID_PARAMS", error_class="param"))
        return task.call(skill, given, save=save or skill)

    return run


def sequence(*flows: Flow) -> Flow:
    """Gives the last result, or the first failure."""

    def run(task: Task) -> Result:
        result = Result.success()
        for flow in flows:
            if not (result := flow(task)).ok:
                break
        return result

    return run


def parallel(*flows: Flow) -> Flow:
    """Waits for all. Gives their data as a list in the order written, or the first failure in that order."""

    def run(task: Task) -> Result:
        wait(running := [threads.spawn(partial(flow, task)) for flow in flows])
        results = [one.result() for one in running]
        together = Result.success(
            [one.data for one in results], " ".join(filter(None, (one.user_message for one in results)))
        )
        return next((one for one in results if not one.ok), together)

    return run


def branch(condition: Condition, then: Flow, otherwise: Flow | None = None) -> Flow:
    return lambda task: (then if condition(task.workspace) else otherwise or sequence())(task)


def loop(flow: Flow, *, until: Condition, at_most: int) -> Flow:
    """Runs it at least once. Fails with `LOOP_LIMIT` if the condition never comes to hold."""
    if at_most < 1:
        raise ValueError("at_most must be 1 or more")

    def run(task: Task) -> Result:
        for _ in range(at_most):
            if not (result := flow(task)).ok or until(task.workspace):
                return result
        return Result.failure(SkillError("LOOP_LIMIT"))

    return run
