"""Parses and formats thresholds as people type them: 95%, 1.5 s, $20."""

import re
import unicodedata
from decimal import Decimal

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest

# For each unit of a metric, the suffixes that it accepts and their factors.
SCALES = {
    "count": {},
    "rate": {"%": "0.01"},
    "ms": {"ms": "1", "s": "1000", "min": "60000"},
    "usd": {"$": "1"},
    "bytes": {"b": "1", "kb": "1000", "mb": "1000000"},
}
EXAMPLES = {"count": "100", "rate": "95%", "ms": "1500 ms", "usd": "$2.5", "bytes": "20000 B"}
_NUMBER_WITH_UNIT = re.compile(
    r"(\$?) *((?:\d{1,18}(?:\.\d{0,20})?|\.\d{1,20})(?:e[-+]?\d{1,2})?) *([a-z%$]*)"
)


def parse(typed_value: object, unit: str) -> float:
    match = _NUMBER_WITH_UNIT.fullmatch(unicodedata.normalize("NFKC", str(typed_value)).strip().lower())
    scale = match and ({"": "1"} | SCALES[unit]).get(match[1] + match[3])
    if not match or not scale:
        message = _("This metric's threshold is a number of 0 or more without commas, such as %s.")
        raise InvalidRequest(message % EXAMPLES[unit], field="threshold")
    # Multiply as decimals, so that 7% gives exactly the same float as 7 / 100.
    value = float(Decimal(match[2]) * Decimal(scale))
    if unit == "rate" and value > 1:
        message = _("A rate runs from 0 to 1, or from 0% to 100%: write 95% or 0.95.")
        raise InvalidRequest(message, field="threshold")
    return value


def to_text(value: float, unit: str) -> str:
    """Format a threshold without rounding, so that `parse` reads back the same value."""
    number = format((Decimal(repr(value)) * (100 if unit == "rate" else 1)).normalize(), "f")
    return {"rate": "{}%", "ms": "{} ms", "usd": "${}", "bytes": "{} B"}.get(unit, "{}").format(number)
