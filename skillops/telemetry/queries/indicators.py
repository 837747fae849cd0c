"""The label, unit and sample size of each metric that a tile, a table or an alert rule can show."""

from collections.abc import Callable
from dataclasses import dataclass

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _

from skillops.core import formatting
from skillops.telemetry.queries.metrics import Stats

UNITS: dict[str, Callable[[float | None], str]] = {
    "count": formatting.count,
    "rate": formatting.percent,
    "ms": formatting.duration,
    "usd": formatting.dollars,
    "bytes": formatting.size,
}


@dataclass(frozen=True)
class Indicator:
    name: str  # an attribute of Stats
    label: Promise
    unit: str  # a key of UNITS
    polarity: int = 0  # 1 if higher is better, -1 if lower is better, 0 if neither
    sample: str = "calls"  # the attribute of Stats that is the value's sample size

    def value_in(self, stats: Stats) -> float | None:
        return getattr(stats, self.name)

    def sample_size(self, stats: Stats) -> int:
        return getattr(stats, self.sample)

    def format(self, value: float | None) -> str:
        return UNITS[self.unit](value)


INDICATORS = {
    indicator.name: indicator
    for indicator in [
        Indicator("calls", _("Calls"), "count"),
        Indicator("failed", _("Failed calls"), "count", -1),
        Indicator("success_rate", _("Success rate"), "rate", 1, "finished"),
        Indicator(
            "success_rate_excluding_business",
            _("Success rate without business failures"),
            "rate",
            1,
            "finished_excluding_business",
        ),
        Indicator("system_error_rate", _("System error rate"), "rate", -1, "finished"),
        Indicator("fallback_rate", _("Fallback rate"), "rate", -1, "first_attempts"),
        Indicator("handoff_rate", _("Hand-off rate"), "rate", -1),
        Indicator("avg_ms", _("Average latency"), "ms", -1, "timed"),
        Indicator("p50_ms", _("p50 latency"), "ms", -1, "timed"),
        Indicator("p95_ms", _("p95 latency"), "ms", -1, "timed"),
        Indicator("p99_ms", _("p99 latency"), "ms", -1, "timed"),
        Indicator("input_tokens", _("Input tokens"), "count"),
        Indicator("output_tokens", _("Output tokens"), "count"),
        Indicator("cost_usd", _("Cost inside the skill"), "usd", -1),
        Indicator("routing_cost_usd", _("Routing cost"), "usd", -1),
        Indicator("total_cost_usd", _("Cost"), "usd", -1),
        Indicator("avg_result_bytes", _("Average result size"), "bytes", -1, "with_result"),
    ]
}
