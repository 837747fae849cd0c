"""Whether a router's answer is right, and what a change did to a case."""

import statistics
from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec

from skillops.quality.evals.models import Case, Outcome

Kind = Outcome.Kind
_WORST_FIRST = ("wrong_skill", "wrong_params", "right")


class Reply(msgspec.Struct, frozen=True):
    skill: str = ""  # empty if the router chose no skill
    params: str = ""  # JSON text; empty where the router gives none
    ms: float | None = None  # how long the router took
    error: str = ""


def grade(case: Case, reply: Reply) -> Literal["wrong_skill", "wrong_params", "right", "error"]:
    if reply.error:
        return "error"
    if reply.skill != case.expected_skill:
        return "wrong_skill"
    if _scores_params(case, reply) and not _params_match(case.expected_params, reply.params):
        return "wrong_params"
    return "right"


def graded_reply(case: Case, reply: Reply) -> dict[str, str]:
    """The reply with its grade, as an `Outcome` stores it."""
    return {"grade": grade(case, reply), "skill": reply.skill, "params": reply.params, "error": reply.error}


def outcome_kind(case: Case, before: Reply, after: Reply, changed: Collection[str]) -> Kind | None:
    """What the change did to the case, or None if it passes before and after."""
    if before.error or after.error:
        return Kind.ERROR
    old, new = grade(case, before), grade(case, after)
    gain = _WORST_FIRST.index(new) - _WORST_FIRST.index(old)
    if gain < 0:
        stolen = new == "wrong_skill" and case.expected_skill and after.skill in changed
        return Kind.STOLEN if stolen else Kind.BROKEN
    if gain > 0:
        return Kind.FIXED
    return None if new == "right" else Kind.FAILING


def summarise(cases: Sequence[Case], replies: Sequence[Reply]) -> dict[str, Any]:
    """Accuracy and speed before or after a run's change. A router error counts as a wrong answer."""
    pairs = list(zip(cases, replies, strict=True))
    grades = [grade(case, reply) for case, reply in pairs]
    params_grades = [grade(case, reply) for case, reply in pairs if _scores_params(case, reply)]
    right, errors = grades.count("right") + grades.count("wrong_params"), grades.count("error")
    durations = [reply.ms for reply in replies if reply.ms is not None]
    return {
        "right": right,  # the right skill, whatever the params
        "errors": errors,
        "accuracy": right / len(cases) if errors < len(cases) else None,
        "params_scored": len(params_grades),
        "params_accuracy": params_grades.count("right") / len(params_grades) if params_grades else None,
        "median_ms": statistics.median(durations) if durations else None,
    }


def _scores_params(case: Case, reply: Reply) -> bool:
    return bool(case.expected_params and reply.params and reply.skill == case.expected_skill)


def _params_match(expected: str, actual: str) -> bool:
    try:
        return _contains(msgspec.json.decode(expected), msgspec.json.decode(actual))
    except (msgspec.DecodeError, RecursionError):
        return False


def _contains(expected: Any, actual: Any) -> bool:
    """Whether `actual` matches `expected`. An object may have more keys, such as optional params."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(_contains(value, actual.get(key)) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(_contains, expected, actual))
    return expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
