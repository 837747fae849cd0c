"""Regular expressions must match alike on every supported Python."""

import importlib
import re
from re import _parser

from tests.support.paths import ROOT


def parts(value):
    yield value
    if isinstance(value, dict | list | tuple | _parser.SubPattern):
        for part in value.values() if isinstance(value, dict) else value:
            yield from parts(part)


def patterns():
    for root, package in [
        (ROOT, "skillops"),
        (ROOT, "ingest"),
        (ROOT, "dashboards"),
        (ROOT / "sdk", "skillops_sdk"),
    ]:
        for path in (root / package).rglob("*.py"):
            if "re.compile(" in path.read_text("utf-8"):
                module = importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
                constants = [value for name, value in vars(module).items() if name.isupper()]
                yield from (part for part in parts(constants) if isinstance(part, re.Pattern))


def test_a_group_that_repeats_possessively_is_atomic():
    """Before Python 3.11.5, as in Debian 12, `(?:ab?c)*+` keeps what its failed round has read."""
    bodies = [
        (pattern.pattern, part[1][2])
        for pattern in patterns()
        for part in parts(_parser.parse(pattern.pattern, pattern.flags))
        if isinstance(part, tuple) and part and part[0] is _parser.POSSESSIVE_REPEAT
    ]
    assert len(bodies) > 40
    safe = [["ATOMIC_GROUP"], ["IN"], ["LITERAL"], ["NOT_LITERAL"], ["ANY"]]
    assert [source for source, body in bodies if [kind.name for kind, _ in body] not in safe] == []
