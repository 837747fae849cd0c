"""The overview page's data: every skill's stats for a period and for the period before."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from functools import cached_property

from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import costs, metrics, regressions
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.queries.regressions import Regression
from skillops.telemetry.queries.timeline import Timeline
from skillops.telemetry.rollups.definitions import ANSWERING_COSTS, SKILLS
from skillops.telemetry.scope import SKILL_FILTERS, Scope, is_production

MAX_BUCKETS = 60
COUNTS = (  # the fields of `Stats` that the page shows
    *metrics.HEADLINE_COUNTS,
    *("passed_up", "total_ms", "input_tokens", "output_tokens"),
    *("with_params", "with_context", "with_result", "with_user"),
)
_REGRESSION_COUNTS = (*regressions.COUNTS, "timed", "min_ms", "max_ms")


class Overview:
    def __init__(self, scope: Scope, zone: tzinfo) -> None:
        self.timeline = Timeline(scope, zone, MAX_BUCKETS)
        both_periods = scope.replace(start_us=max(0, scope.previous.start_us))
        self._environments = parallel.start(metrics.calls_by, both_periods, "environment")
        self.current, self.previous, self.buckets = _read(self.timeline, COUNTS, metrics.HEADLINE_COUNTS)

    def totals(self) -> list[Stats]:
        """Return the stats of each time bucket, summed over all skills."""
        totals = [Stats() for _start in self.timeline.starts]
        for index, total in enumerate(totals):
            for name in regressions.COUNTS:
                setattr(total, name, sum(getattr(series[index], name) for series in self.buckets.values()))
        return totals

    @cached_property
    def unmonitored_environments(self) -> list[str]:
        """The environments, such as staging, that are in the stats but are left out of `regressions`."""
        if self.timeline.scope.environment is not None:
            return []
        return [name for name in self._environments.result() if not is_production(name)]

    @cached_property
    def regressions(self) -> list[Regression]:
        timeline, current, previous, buckets = self.timeline, self.current, self.previous, self.buckets
        if self.unmonitored_environments:
            timeline = replace(timeline, scope=timeline.scope.production_by_default)
            current, previous, buckets = _read(timeline, _REGRESSION_COUNTS, _REGRESSION_COUNTS)
        return regressions.find(current=current, previous=previous, buckets=buckets, windows=timeline.windows)


def _read(
    timeline: Timeline, counts: Sequence[str], previous_counts: Sequence[str]
) -> tuple[dict[str, Stats], dict[str, Stats], dict[str, list[Stats]]]:
    """Return three mappings by skill: the period's stats, the previous period's, and the period's buckets."""
    current_read = parallel.start(metrics.by_skill, timeline.scope, counts)
    previous_read = parallel.start(metrics.by_skill, timeline.scope.previous, previous_counts)
    buckets = timeline.by_skill(regressions.COUNTS)
    return current_read.result(), previous_read.result(), buckets


def filter_options(scope: Scope, *, with_answering: bool = False) -> dict[str, set[str]]:
    """Return the values that each filter has in the period, for the scope's skill if it names one.

    `with_answering` adds those of model calls that answered the user, since an agent may call no skill.
    """
    options: dict[str, set[str]] = {name: set() for name in SKILL_FILTERS}
    scope = Scope(scope.project_id, scope.start_us, scope.end_us, scope.skill)
    for rollup in (SKILLS, ANSWERING_COSTS) if with_answering and costs.answering_scope(scope) else (SKILLS,):
        names = [name for name in options if name in rollup.dimensions]
        sql = f"SELECT {', '.join(f'groupUniqArray({name})' for name in names)} FROM cells"
        for name, values in zip(names, rollup.select(scope, names, sql)[0], strict=True):
            options[name].update(values)
    return options
