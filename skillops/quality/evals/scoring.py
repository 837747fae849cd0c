"""Whether a router's answer is right, and what a change did to a case."""

import statistics
from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec

from skillops.quality.evals.models import Case, Outcome

Grade = Literal["wrong_skill", "wrong_params", "right", "error"]
Kind = Outcome.Kind
_WORST_FIRST = ("wrong_skill", "wrong_params", "right")


class Reply(msgspec.Struct, frozen=True):
    """What a router answered for one case."""

    skill: str = ""  # empty for none
    params: str = ""  # JSON text; empty where the router gives none
    ms: float | None = None
    error: str = ""


class Mark(msgspec.Struct, frozen=True):
    """A reply with its grade."""

    grade: Grade
    skill: str
    params: str
    error: str


def mark(case: Case, reply: Reply) -> Mark:
    grade: Grade = "right"
    if reply.error:
        grade = "error"
    elif reply.skill != case.expected_skill:
        grade = "wrong_skill"
    elif _scores_params(case, reply) and not _params_match(case.expected_params, reply.params):
        grade = "wrong_params"
    return Mark(grade, reply.skill, reply.params, reply.error)


def outcome_kind(case: Case, before: Mark, after: Mark, changed: Collection[str]) -> Kind | None:
    """What the change did to the case, or None if it passes before and after."""
    if "error" in (before.grade, after.grade):
        return Kind.ERROR
    gain = _WORST_FIRST.index(after.grade) - _WORST_FIRST.index(before.grade)
    if gain < 0:
        stolen = after.grade == "wrong_skill" and case.expected_skill and after.skill in changed
        return Kind.STOLEN if stolen else Kind.BROKEN
    if gain > 0:
        return Kind.FIXED
    return None if after.grade == "right" else Kind.FAILING


def summarise(cases: Sequence[Case], replies: Sequence[Reply]) -> dict[str, Any]:
    """The accuracy and speed of one side of a run. A case that met an error counts as not right."""
    pairs = list(zip(cases, replies, strict=True))
    grades = [mark(case, reply).grade for case, reply in pairs]
    params = [grade for grade, pair in zip(grades, pairs, strict=True) if _scores_params(*pair)]
    right, errors = grades.count("right") + grades.count("wrong_params"), grades.count("error")
    durations = [reply.ms for reply in replies if reply.ms is not None]
    return {
        "right": right,
        "errors": errors,
        "accuracy": right / len(cases) if errors < len(cases) else None,
        "params_scored": len(params),
        "params_accuracy": params.count("right") / len(params) if params else None,
        "median_ms": statistics.median(durations) if durations else None,
    }


def _scores_params(case: Case, reply: Reply) -> bool:
    return bool(case.expected_params and reply.params and reply.skill == case.expected_skill)


def _params_match(expected: str, given: str) -> bool:
    try:
        return _contains(msgspec.json.decode(expected), msgspec.json.decode(given))
    except (msgspec.DecodeError, RecursionError):
        return False


def _contains(expected: Any, given: Any) -> bool:
    """Whether `given` matches `expected`. An object may have more keys, such as optional params."""
    if isinstance(expected, dict) and isinstance(given, dict):
        return all(_contains(value, given.get(key)) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(given, list):
        return len(given) == len(expected) and all(map(_contains, expected, given))
    return expected == given and isinstance(expected, bool) == isinstance(given, bool)
