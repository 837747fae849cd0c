"""The skill page's breakdowns, each a total divided into parts. skills/breakdown.html draws them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from django.utils.translation import gettext as _

from dashboards.common import charts, labels
from dashboards.common.pages import PageContext
from skillops.core import formatting
from skillops.telemetry.queries.failed_calls import Origin
from skillops.telemetry.queries.metrics import Stats, ratio

# Builds a link to the skill's calls on the Calls page. Its keyword arguments are further filters.
CallsLink = Callable[..., str]


@dataclass
class Part:
    label: object
    colour: str
    amount: float
    text: str  # the amount, formatted
    link: str = ""  # to the calls that the amount counts
    skill_link: str = ""  # where the label leads, if it names a skill
    share: float | None = None  # of the sum of all parts; None for an amount of 0


def outcomes(stats: Stats, calls_link: CallsLink) -> list[Part]:
    counts = {
        "direct": (stats.direct, charts.GOOD),
        "retry": (stats.rescued_by_retry, charts.PALE),
        "alternate": (stats.rescued_by_alternate, charts.WARN),
        "lost": (stats.lost, charts.BAD),  # the fallbacks failed too
        "failed": (stats.unrescued, "#ee9aa5"),  # no fallback was tried
        "paused": (stats.paused_first_attempts, "#ecd3a0"),
        "cancelled": (stats.cancelled_first_attempts, charts.GREY),
    }
    return _with_shares(
        Part(labels.OUTCOME[name], colour, count, formatting.count(count), calls_link(outcome=name))
        for name, (count, colour) in counts.items()
        if count or name not in ("paused", "cancelled")
    )


def error_classes(stats: Stats, calls_link: CallsLink) -> list[Part]:
    parts = []
    for name, label in labels.ERROR_CLASS.items():
        count, colour = getattr(stats, f"failed_{name}"), charts.ERROR_CLASS_COLOURS[name]
        parts.append(Part(label, colour, count, formatting.count(count), calls_link(error_class=name)))
    return _with_shares(parts)


def origins(ctx: PageContext, stats: Stats, rows: Sequence[Origin], calls_link: CallsLink) -> list[Part]:
    """The failures that started in this skill, and those that each nested skill passed up."""
    own_count, own_link = stats.failed - stats.passed_up, calls_link(status="failed", passed_up="false")
    parts = [Part(_("In this skill"), charts.ACCENT, own_count, formatting.count(own_count), own_link)]
    nested_origins = (origin for origin in rows if origin.failed_below)
    for (name, count), colour in zip(nested_origins, cycle(charts.PALETTE[1:])):
        # The page's version and server are this skill's, so the link to a nested skill drops them.
        links = calls_link(failed_below=name), ctx.scoped("skill", name, version=None, server=None)
        parts.append(Part(name, colour, count, formatting.count(count), *links))
    return _with_shares(parts)


def time_spent(stats: Stats) -> list[Part]:
    """Where the average call's time goes. A part that no call reported shows as unknown, not as zero."""
    totals = [
        (_("Model calls"), charts.ACCENT, stats.model_ms or None),
        (_("External services"), charts.TEAL, stats.external_ms or None),
        (_("Nested skills"), charts.PURPLE, stats.nested_ms or None),
        (_("Own time"), charts.PALE, stats.own_ms),
    ]
    return _with_shares(
        Part(label, colour, ms or 0, formatting.duration(ms and ratio(ms, stats.timed)))
        for label, colour, ms in totals
    )


def _with_shares(parts: Iterable[Part]) -> list[Part]:
    parts = list(parts)
    total = sum(part.amount for part in parts)
    return [replace(part, share=part.amount / total if part.amount else None) for part in parts]
