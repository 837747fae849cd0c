"""The wholes that the skill page divides into parts, for skill/split.html."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

from django.utils.translation import gettext as _

from dashboards.common import charts, labels
from dashboards.common.pages import PageContext
from skillops.core import formatting
from skillops.telemetry.queries.failed_calls import Origin
from skillops.telemetry.queries.metrics import Stats, ratio

# Makes the address of the skill's calls that match some of the explorer's filters.
Behind = Callable[..., str]


@dataclass
class Part:
    label: object
    colour: str
    amount: float
    text: str
    link: str = ""
    skill_link: str = ""  # where the label leads, if it names a skill
    share: float | None = None


def outcomes(stats: Stats, behind: Behind) -> list[Part]:
    counts = {
        "direct": (stats.direct, charts.GOOD),
        "retry": (stats.rescued_by_retry, charts.PALE),
        "alternate": (stats.rescued_by_alternate, charts.WARN),
        "lost": (stats.lost, charts.BAD),
        "failed": (stats.unrescued, "#ee9aa5"),
        "paused": (stats.paused_first_attempts, "#ecd3a0"),
        "cancelled": (stats.cancelled_first_attempts, charts.GREY),
    }
    return _shared(
        [
            Part(labels.OUTCOME[name], colour, count, formatting.count(count), behind(outcome=name))
            for name, (count, colour) in counts.items()
            if count or name not in ("paused", "cancelled")
        ]
    )


def classes(stats: Stats, behind: Behind) -> list[Part]:
    counts = {name: getattr(stats, f"failed_{name}") for name in labels.ERROR_CLASS}
    return _shared(
        [
            Part(
                labels.ERROR_CLASS[name],
                charts.ERROR_CLASSES[name],
                n,
                formatting.count(n),
                behind(error_class=name),
            )
            for name, n in counts.items()
        ]
    )


def origins(ctx: PageContext, stats: Stats, found: Sequence[Origin], behind: Behind) -> list[Part]:
    here = stats.failed - stats.passed_up
    own = behind(status="failed", passed_up="false")
    below = [
        # The version that is filtered on is this skill's, and means nothing to the one below.
        Part(
            name,
            colour,
            n,
            formatting.count(n),
            behind(failed_below=name),
            ctx.scoped("skill", name, version=None),
        )
        for (name, n), colour in zip((o for o in found if o.failed_below), cycle(charts.PALETTE[1:]))
    ]
    return _shared([Part(_("In this skill"), charts.ACCENT, here, formatting.count(here), own), *below])


def time(stats: Stats) -> list[Part]:
    """Averages for a call. A part that no call reported is unknown, while own time is what remains."""
    totals = [
        (_("Model calls"), charts.ACCENT, stats.model_ms or None),
        (_("External services"), charts.PALETTE[1], stats.external_ms or None),
        (_("Nested skills"), charts.PALETTE[3], stats.nested_ms or None),
        (_("Own time"), charts.PALE, stats.own_ms),
    ]
    return _shared(
        [
            Part(label, colour, ms or 0, formatting.duration(ms and ratio(ms, stats.timed)))
            for label, colour, ms in totals
        ]
    )


def _shared(parts: Sequence[Part]) -> list[Part]:
    whole = sum(part.amount for part in parts)
    for part in parts:
        part.share = part.amount / whole if part.amount else None
    return list(parts)
