"""Flows, which make calls in a fixed order. A flow is any function from a request's Task to a Result."""

from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial
from typing import Any

from skillops_sdk import threads
from skillops_sdk.agent.session import Workspace
from skillops_sdk.agent.task import Task
from skillops_sdk.results import Result, SkillError
from skillops_sdk.spans import Span

Flow = Callable[[Task], Result]
Condition = Callable[[Workspace], object]


def step(
    skill: str, params: Mapping[str, Any] | Callable[[Workspace], Any] | None = None, *, save: str = ""
) -> Flow:
    """A flow of one call. Later steps refer to its data as `$NAME`, where NAME is `save` or the skill."""

    def run(task: Task) -> Result:
        try:
            args = params(task.workspace) if callable(params) else task.workspace.resolve(dict(params or {}))
        except LookupError as error:  # an earlier result lacks what this step needs
            with Span("other", f"no params: {skill}") as span:
                span.fail(error)
            return Result.failure(SkillError("INVALID_PARAMS", error_class="param"))
        return task.call(skill, args, save=save or skill)

    return run


def sequence(*flows: Flow) -> Flow:
    """Run flows in order. Return the last flow's result, or stop at the first failure and return that."""

    def run(task: Task) -> Result:
        result = Result.success()
        for flow in flows:
            if not (result := flow(task)).ok:
                break
        return result

    return run


def parallel(*flows: Flow) -> Flow:
    """Run flows at once and wait for all. The result is a list of their data, or the first failure."""

    def run(task: Task) -> Result:
        wait(futures := [threads.spawn(partial(flow, task)) for flow in flows])
        results = [future.result() for future in futures]
        message = " ".join(result.user_message for result in results if result.user_message)
        combined = Result.success([result.data for result in results], message)
        return next((result for result in results if not result.ok), combined)

    return run


def branch(condition: Condition, then: Flow, otherwise: Flow | None = None) -> Flow:
    return lambda task: (then if condition(task.workspace) else otherwise or sequence())(task)


def loop(flow: Flow, *, until: Condition, at_most: int) -> Flow:
    """Run a flow at least once, until a condition holds. Fails with `LOOP_LIMIT` after `at_most` runs."""
    if at_most < 1:
        raise ValueError("at_most must be 1 or more")

    def run(task: Task) -> Result:
        for _ in range(at_most):
            if not (result := flow(task)).ok or until(task.workspace):
                return result
        return Result.failure(SkillError("LOOP_LIMIT"))

    return run
