"""Which optional fields the traffic carries."""

from dataclasses import dataclass

from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

# Some calls rightly lack a field, such as a scheduled job's user.
PRESENT_FROM = 0.9
MISSING_BELOW = 0.5
STATES = ("present", "partial", "missing", "unknown")
# Without these a single call cannot be debugged.
IMPORTANT = ("params", "context", "result", "duration")


@dataclass(frozen=True)
class Coverage:
    field: str
    have: int
    total: int

    @property
    def share(self) -> float | None:
        return metrics.ratio(self.have, self.total)

    @property
    def state(self) -> str:
        if self.share is None:
            return "unknown"
        if self.share < MISSING_BELOW:
            return "missing"
        return "present" if self.share >= PRESENT_FROM else "partial"


def _of_calls(stats: Stats) -> list[Coverage]:
    return [
        Coverage("params", stats.with_params, stats.calls),
        Coverage("context", stats.with_context, stats.calls),
        # A call that did not succeed need not have a result.
        Coverage("result", stats.with_result, max(stats.succeeded, stats.with_result)),
        Coverage("duration", stats.timed, stats.calls),
        Coverage("user", stats.with_user, stats.calls),
    ]


def missing_important_fields(stats: Stats) -> list[str]:
    return [one.field for one in _of_calls(stats) if one.field in IMPORTANT and one.state == "missing"]


def measure(scope: Scope) -> list[Coverage]:
    versions = metrics.grouped(scope, ["version"], percentiles=False)
    stats = metrics.combine(versions.values())
    priced = round(stats.priced + stats.routing_priced)
    return [
        *_of_calls(stats),
        Coverage("version", stats.calls - versions.get(("",), Stats()).calls, stats.calls),
        Coverage("price", priced, priced + stats.unpriced_calls),
    ]
