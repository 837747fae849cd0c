"""The server's account of an eval, for a terminal."""

from collections.abc import Iterator
from typing import Any

from skillops.core import formatting

SHOWN = 50  # of each kind


def report(run: dict[str, Any], cases: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    router, before, after = run["router"], run["before"], run["after"]
    name = "offline, an approximation of your model" if router["approximation"] else router["model"]
    yield f"Eval {run['id']}: {run['result']}"
    yield f"Router: {name or 'your HTTP router'}"
    yield f"Changed: {', '.join(run['changed']) or 'nothing'}"
    if after is None:
        return
    yield f"Cases: {run['cases']}, in {formatting.duration(run['duration_ms'])}"
    for label, key in (("Accuracy", "accuracy"), ("Params accuracy", "params_accuracy")):
        shares = [side[key] for side in (before, after)]
        if shares != [None, None]:
            yield f"{label}: " + " -> ".join("none" if one is None else f"{one:.1%}" for one in shares)
    yield f"Fixed: {run['fixed']}. Broken: {run['broken']}, of which stolen: {run['stolen']}."
    for kind, found in cases.items():
        if found:
            yield f"\n{kind.capitalize()}:"
        for one in found[:SHOWN]:
            moved = f"{_said(one['before'])} -> {_said(one['after'])}"
            # As a literal, so that what a user typed cannot steer a terminal or a CI log.
            yield f"  {one['request'][:100]!r}: expected {one['expected_skill'] or 'none'}; {moved}"
        if found[SHOWN:]:
            yield "  ... and more on the eval's page"


def _said(mark: dict[str, Any]) -> str:
    if mark["error"]:
        return repr(mark["error"])
    skill = repr(mark["skill"] or "none")[1:-1]
    return f"{skill} with {mark['params'][:100]!r}" if mark["grade"] == "wrong_params" else skill
