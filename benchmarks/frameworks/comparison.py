"""Scores SkillOps's answers against a capture's `expected.json`. Everything here works on plain values.

A call that the framework rejected is a failed call, and a sub-agent that runs as a tool is a call. A hand-off
and a framework's bookkeeping are not calls. A call that is missing counts as wrong in every column about it.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.frameworks.scenario import TASK

Json = dict[str, Any]
Check = tuple[str, Any, list[Any]]  # the subject, SkillOps's answer, and the answers that are right
Pair = tuple[Json, Json]  # what happened, and SkillOps's record of it, which is empty if there is none

COLUMNS = {
    "calls": "Calls",
    "failures": "Failures",
    "rejected": "Rejected calls",
    "params": "Params",
    "request": "Request",
    "reply": "Reply",
    "tokens": "Tokens",
    "cost": "Cost",
    "user": "User",
    "session": "Session",
    "version": "Version",
    "findings": "False findings",
}
TOKEN_FIGURES = ("llm_calls", "input_tokens", "cached_input_tokens", "output_tokens")
COST_TOLERANCE = 0.005
# The findings that a rejected call deserves. Nothing else in the scenario deserves one.
TRUE_FINDINGS = {"invalid_params", "unknown_skill"}


@dataclass(frozen=True)
class Score:
    text: str
    mistakes: list[str] = field(default_factory=list)


def compare(expected: Json, calls: list[Json], traces: list[Json]) -> dict[str, Score]:
    """One score for each of COLUMNS. `calls` and `traces` are all of a project's, as the API returns them.

    A column or token figure that is a key of `not_in_spans` is not scored.
    """
    pairs, extra = _pair(expected["calls"], calls)
    ran = [(true, seen) for true, seen in pairs if not true["rejected"]]
    rejected = [(true, seen) for true, seen in pairs if true["rejected"]]
    turns = [(turn, _trace_of(turn, pairs, traces)) for turn in expected["turns"]]
    unsent = expected["not_in_spans"]
    if "rejected" in unsent:
        pairs = ran
    scores = {
        "calls": _calls(ran, extra),
        "failures": _count((_label(true), seen.get("status"), [true["status"]]) for true, seen in ran),
        "rejected": _count((_label(true), seen.get("status"), ["failed"]) for true, seen in rejected),
        "params": _count((_label(true), seen.get("params"), [true["params"]]) for true, seen in pairs),
        "request": _count(
            [(_label(true), _trim(seen.get("context")), _wordings(true)) for true, seen in pairs]
            + [("trace", _trim(trace.get("request")), _wordings(turn)) for turn, trace in turns]
        ),
        "reply": _count((turn["request"], trace.get("reply"), [turn["reply"]]) for turn, trace in turns),
        "tokens": _tokens(expected["usage"], traces, unsent),
        "cost": _cost(expected["usage"]["cost_usd"], _total(traces, "cost_usd")),
        "user": _same_on_all(calls, "user_id", expected),
        "session": _same_on_all(calls, "session_id", expected),
        "version": _same_on_all([seen for _, seen in ran if seen], "version", expected),
        "findings": _false_findings(rejected, traces),
    }
    return {column: Score("not sent") if column in unsent else score for column, score in scores.items()}


def table(rows: dict[str, dict[str, Score]]) -> str:
    """Markdown, with a row for each title and wrong answers in bold."""
    lines = [["Framework", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 1)]
    for title, scores in rows.items():
        cells = [scores[column] for column in COLUMNS]
        lines.append([title, *(f"**{cell.text}**" if cell.mistakes else cell.text for cell in cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _pair(true_calls: list[Json], calls: list[Json]) -> tuple[list[Pair], list[Json]]:
    """Match each true call with a recorded one of the same skill. Also returns the records left over."""
    left = sorted(calls, key=lambda call: call["start_time"])
    found: dict[int, Json] = {}
    # Best evidence first, so that a record which lost its params cannot take another call's place.
    for keys in (("params", "status"), ("params",), ("status",), ()):
        for index, true in enumerate(true_calls):
            alike = [
                call
                for call in left
                if _skill(call) == _skill(true) and all(call[key] == true[key] for key in keys)
            ]
            if alike and index not in found:
                found[index] = alike[0]
                left.remove(alike[0])
    return [(true, found.get(index, {})) for index, true in enumerate(true_calls)], left


def _skill(call: Json) -> str:
    """A name that is the same for the framework's spelling and the model's, since either is right.

    Semantic Kernel puts the plugin in front, and CrewAI offers "Delegate work" to the model as delegate_work.
    """
    return re.sub(r"^\w+-", "", call["skill"]).lower().replace(" ", "_")


def _trace_of(turn: Json, pairs: list[Pair], traces: list[Json]) -> Json:
    """The trace that holds a turn's first recorded call, or else the one that shows its request."""
    ids = [seen["trace_id"] for true, seen in pairs if seen and true["request"] == turn["request"]]
    by_call = [trace for trace in traces if trace["trace_id"] in ids[:1]]
    by_request = [trace for trace in traces if turn["request"] in (trace["request"] or "")]
    return next(iter(by_call + by_request), {})


def _wordings(true: Json) -> list[str]:
    """The user's words or a sub-agent's task are right, and so is the message that passed them on."""
    task = [TASK] if TASK in true["prompt"] else []
    return list(dict.fromkeys([true["request"], true["prompt"].strip(), *task]))


def _trim(text: str | None) -> str | None:
    return text and text.strip()


def _label(call: Json) -> str:
    return f"{call['skill']}({call['params']})"


def _mistakes(checks: Iterable[Check]) -> list[str]:
    return [
        f"{subject}: {got!r:.200}, not {right[0]!r}" for subject, got, right in checks if got not in right
    ]


def _count(checks: Iterable[Check]) -> Score:
    checks = list(checks)
    mistakes = _mistakes(checks)
    return Score(f"{len(checks) - len(mistakes)}/{len(checks)}", mistakes)


def _calls(ran: list[Pair], extra: list[Json]) -> Score:
    missing = [f"{_label(true)} is missing" for true, seen in ran if not seen]
    text = f"{len(ran) - len(missing)}/{len(ran)}" + (f", {len(extra)} extra" if extra else "")
    return Score(text, missing + [f"{_label(call):.200} is extra" for call in extra])


def _total(traces: list[Json], figure: str) -> float:
    return sum(trace["usage"][figure] or 0 for trace in traces)


def _tokens(usage: Json, traces: list[Json], unsent: Iterable[str]) -> Score:
    sent = [figure for figure in TOKEN_FIGURES if figure not in unsent]
    if mistakes := _mistakes((figure, _total(traces, figure), [usage[figure]]) for figure in sent):
        return Score("wrong", mistakes)
    return Score("right" if "cached_input_tokens" in sent else "right; cache not sent")


def _cost(true: float, seen: float) -> Score:
    if math.isclose(seen, true, rel_tol=COST_TOLERANCE):
        return Score("right")
    return Score(f"{seen / true:.2f}×", [f"${seen:.6f}, not ${true:.6f}"])


def _same_on_all(calls: list[Json], key: str, expected: Json) -> Score:
    values = {call[key] for call in calls}
    if values == {expected[key]}:
        return Score("right")
    return Score("wrong", [f"the calls have {sorted(values, key=str)}, not {expected[key]!r}"])


def _false_findings(rejected: list[Pair], traces: list[Json]) -> Score:
    deserving = {(seen["trace_id"], seen["span_id"]) for _, seen in rejected if seen}
    false = [
        f"{finding['kind']} on {finding['skill']}"
        for trace in traces
        for finding in trace["findings"]
        if finding["kind"] not in TRUE_FINDINGS or (trace["trace_id"], finding["span_id"]) not in deserving
    ]
    return Score(str(len(false)), false)
