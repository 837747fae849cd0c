"""The server's answer to a push, for a terminal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from skillops.registry.problems import Problem

_OUTCOMES = {"new_skill": "new skill", "new_version": "new version", "new_details": "details"}


def report(answer: dict[str, Any]) -> Iterator[str]:
    rows = [
        one for one in answer["results"] if one["outcome"] in _OUTCOMES or answer["baseline"] == "recorded"
    ]
    widths = {key: min(40, max((len(one[key]) for one in rows), default=0)) for key in ("name", "version")}
    for one in rows:
        outcome, state = _OUTCOMES.get(one["outcome"], "unchanged"), "stable" if one["stable"] else ""
        cells = [one[key].ljust(width) for key, width in widths.items()]
        yield "  ".join([f"{outcome:<11}", *cells, f"{one['risk']:<7}", state]).rstrip()
    if rows:
        yield ""
    suggested = defaultdict[tuple[str, str], dict[str, None]](dict)
    for one in rows:
        if one["suggested_risk"]:
            suggested[one["suggested_risk"], one["suggestion"]][one["name"]] = None
    for (level, why), names in sorted(suggested.items()):
        yield from (f"Suggested risk: {level}. {why}", f"  {', '.join(names)}", "")
    yield from problems("warning", answer["warnings"])
    yield answer["detail"]
    yield from answer["next_steps"]


def problems(kind: str, found: list[dict[str, str]]) -> Iterator[str]:
    for one in found:
        # A key in a file could otherwise hold a terminal's control codes.
        text = str(Problem(one["file"], one["field"], one["message"]))
        yield f"{kind}: " + "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
