"""The share of calls that carry each optional field."""

from dataclasses import dataclass

from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

# Some calls rightly lack a field, such as a scheduled job's user.
MIN_PRESENT_SHARE = 0.9
MIN_PARTIAL_SHARE = 0.5
STATES = ("present", "partial", "missing", "unknown")
# A call that lacks these fields cannot be debugged.
IMPORTANT_FIELDS = ("params", "context", "result", "duration")
AGENTS_WITHOUT_RESULTS = ("claude-code", "gemini-cli")  # no setting puts results in their logs


@dataclass(frozen=True)
class Coverage:
    field: str
    have: int  # how many of `total` carry the field
    total: int

    @property
    def share(self) -> float | None:
        return metrics.ratio(self.have, self.total)

    @property
    def state(self) -> str:
        if self.share is None:
            return "unknown"
        if self.share < MIN_PARTIAL_SHARE:
            return "missing"
        return "present" if self.share >= MIN_PRESENT_SHARE else "partial"


def _call_fields(stats: Stats) -> list[Coverage]:
    return [
        Coverage("params", stats.with_params, stats.calls),
        Coverage("context", stats.with_context, stats.calls),
        # A call that did not succeed need not have a result.
        Coverage("result", stats.with_result, max(stats.succeeded, stats.with_result)),
        Coverage("duration", stats.timed, stats.calls),  # `timed` counts the calls with a duration
        Coverage("user", stats.with_user, stats.calls),
    ]


def _missing_fields(stats: Stats) -> list[str]:
    return [item.field for item in _call_fields(stats) if item.state == "missing"]


def missing_important_fields(scope: Scope, stats: Stats) -> list[str]:
    """Return the fields that most calls lack and could have. `stats` are the totals of `scope`."""
    names = [name for name in _missing_fields(stats) if name in IMPORTANT_FIELDS]
    if "result" in names:
        by_agent = metrics.grouped(scope, ["agent"], percentiles=False)
        others = [its for (agent,), its in by_agent.items() if agent not in AGENTS_WITHOUT_RESULTS]
        if "result" not in _missing_fields(metrics.combine(others)):
            names.remove("result")
    return names


def measure(scope: Scope) -> list[Coverage]:
    versions = metrics.grouped(scope, ["version"], percentiles=False)
    stats = metrics.combine(versions.values())
    priced_calls = round(stats.priced + stats.routing_priced)  # model calls, not calls to skills
    return [
        *_call_fields(stats),
        Coverage("version", stats.calls - versions.get(("",), Stats()).calls, stats.calls),
        Coverage("price", priced_calls, priced_calls + stats.unpriced_calls),
    ]
