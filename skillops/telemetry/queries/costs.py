"""The cost of model calls by skill, model, user or day. Every breakdown adds up to the same total.

A model call's purpose is "inside" a skill, "routing" to a skill, or "answering" the end user. The first two
are dated by the skill's call, to agree with `metrics` in any period. Answering is dated by the model call.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _

from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.core.times import DAY, HOUR
from skillops.storage.clickhouse import client
from skillops.telemetry.queries.metrics import BUCKET_SQL, known_cost
from skillops.telemetry.queries.timeline import Timeline
from skillops.telemetry.rollups.definitions import ANSWERING_COSTS, SKILL_COSTS
from skillops.telemetry.scope import Scope

PURPOSES = ("inside", "routing", "answering")
MAX_DAYS = 1000
# An entry of `Call.spent` ends in text only if its cost is uncertain. Parsing every call's JSON is too slow.
_HAS_UNCERTAIN_COST = """match(spent, '[a-z]"]')"""


@dataclass
class CostSums:
    """Sums over model calls. A model call that chose three calls counts as a third for each, hence floats."""

    cost: float = 0  # dollars
    priced: float = 0  # model calls with a known cost
    unpriced: float = 0  # model calls with an unknown cost
    uncertain: float = 0  # priced model calls whose cost may be wrong; see `ModelCall.uncertain`
    unmetered: float = 0  # unpriced model calls without token counts, which setting a price would not help
    input_tokens: float = 0
    output_tokens: float = 0

    def __add__(self, other: "CostSums") -> "CostSums":
        return CostSums(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def model_calls(self) -> float:
        return self.priced + self.unpriced

    @property
    def tokens(self) -> float:
        return self.input_tokens + self.output_tokens

    @property
    def cost_usd(self) -> float | None:
        return known_cost(self.cost, self.priced > 0, self.unpriced > 0)


@dataclass
class Spending:
    """Cost by the purpose of the model calls."""

    inside: CostSums = field(default_factory=CostSums)
    routing: CostSums = field(default_factory=CostSums)
    answering: CostSums = field(default_factory=CostSums)

    @cached_property
    def total(self) -> CostSums:
        return self.inside + self.routing + self.answering


@dataclass
class CostRow:
    """A row of a breakdown. Its name is "" for cost with no skill, model or user, and None for "Others"."""

    name: str | None
    spending: Spending

    @property
    def others(self) -> bool:
        return self.name is None


class DailyTimeline(Timeline):
    """Buckets from local midnight to midnight, even where midnight is not on a whole UTC hour."""

    @cached_property
    def step_us(self) -> int:
        return DAY

    @cached_property
    def starts(self) -> list[int]:
        if self.scope.end_us - self.scope.start_us > MAX_DAYS * DAY:
            raise InvalidRequest(_("Cost by day covers at most %d days at a time.") % MAX_DAYS, field="from")
        midnight = self.first_midnight
        starts = [times.to_us(midnight)]
        while (at_us := times.to_us(midnight := midnight + timedelta(days=1))) < self.scope.end_us:
            starts.append(at_us)
        return starts


def combine(parts: Iterable[Spending]) -> Spending:
    parts = list(parts)
    return Spending(*(sum((getattr(part, purpose) for part in parts), CostSums()) for purpose in PURPOSES))


def total(scope: Scope) -> Spending:
    return _grouped(scope, "''").get("", Spending())


def breakdown(dimension: str, scope: Scope, *, top: int | None = None) -> list[CostRow]:
    """Return the cost by "skill" or "model", the most expensive first. See `keep_top` for `top`."""
    rows = _sorted_rows(_grouped(scope, dimension, [dimension]))
    return rows if top is None else keep_top(rows, top)


def keep_top(rows: Sequence[CostRow], top: int) -> list[CostRow]:
    """Keep the first `top` named rows, then one row for all the others, then the row without a name."""
    named_rows = [row for row in rows if row.name]
    others_row = CostRow(None, combine(row.spending for row in named_rows[top:]))
    return named_rows[:top] + ([others_row] if named_rows[top:] else []) + [r for r in rows if not r.name]


def uncertain_by_model(scope: Scope) -> dict[tuple[str, str], float]:
    """Count the model calls of uncertain cost by model and reason."""
    groups = _grouped(scope, "(model, uncertain_reason)", ["model", "uncertain_reason"])
    return {key: spending.total.uncertain for key, spending in groups.items() if spending.total.uncertain}


def by_bucket(timeline: Timeline) -> list[Spending]:
    by_start = _grouped(timeline.scope, BUCKET_SQL, starts=timeline.starts)
    return [by_start.get(start) or Spending() for start in timeline.starts]


def by_user(scope: Scope, *, top: int) -> list[CostRow]:
    """Return the cost by end user, as `breakdown` does. Users are too many for a rollup, so this reads calls.

    Only the costs are exact. The counts only show whether any model call was priced, unpriced or uncertain.
    """
    in_period = "project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s AND NOT deleted"
    # Reading `spent` adds half to the query's time, and the rollups can usually rule out the need.
    uncertain_sql = _HAS_UNCERTAIN_COST if total(scope).total.uncertain else "0"
    # Each array holds the first four fields of `CostSums` for each of the three PURPOSES.
    user_sums_sql = f"""
        SELECT user_id, sumForEach([cost_usd, priced, unpriced, {uncertain_sql},
            routing_cost_usd, routing_priced, routing_unpriced, 0, 0, 0, 0, 0]) AS part
        FROM calls FINAL WHERE {in_period} {scope.filter_sql} GROUP BY user_id
    """
    if answering := answering_scope(scope):
        user_sums_sql += f"""
            UNION ALL SELECT user_id, sumForEach([0, 0, 0, 0, 0, 0, 0, 0,
                ifNull(cost_usd, 0), cost_usd IS NOT NULL, cost_usd IS NULL, uncertain != '']) AS part
            FROM charges FINAL WHERE {in_period} {answering.filter_sql} AND purpose = 'answering'
            GROUP BY user_id
        """
    sql = f"""
        SELECT if(user_id = '' OR place <= %(top)s, user_id, NULL) AS name, sumForEach(sums)
        FROM (
            SELECT user_id, sums,
                row_number() OVER (ORDER BY user_id = '', sums[1] + sums[5] + sums[9] DESC, user_id) AS place
            FROM (SELECT user_id, sumForEach(part) AS sums FROM ({user_sums_sql}) GROUP BY user_id)
            WHERE arraySum(sums) > 0
        )
        GROUP BY name
    """
    rows = client.select(scope.project_id, sql, scope.query_values | {"top": top})
    by_name = {name: Spending(*(CostSums(*sums[i : i + 4]) for i in (0, 4, 8))) for name, sums in rows}
    return _sorted_rows(by_name)


def answering_scope(scope: Scope) -> Scope | None:
    """The scope for answering, or None if a filter excludes it: answering has no skill, version or server."""
    if scope.skill is None and scope.version is None and not scope.server:
        return scope.replace(server=None, hide_built_in=False)
    return None


def _grouped(
    scope: Scope, key_sql: str, dimensions: Sequence[str] = (), *, starts: Sequence[int] = ()
) -> dict[Any, Spending]:
    measures = list(vars(CostSums()))
    by_minute = len(starts) > 1 and starts[1] - starts[0] < HOUR
    parts, values = [], scope.filters | {"starts": list(starts)}
    for rollup, its_scope in ((SKILL_COSTS, scope), (ANSWERING_COSTS, answering_scope(scope))):
        if its_scope is None:
            continue
        names = [*dimensions, "purpose", *measures]
        cells = rollup.cells(its_scope, names, by_minute=by_minute, cuts=starts)
        sums = ", ".join(f"sum({name})" for name in measures)
        parts.append(f"SELECT {key_sql} AS row_key, purpose, {sums} FROM {cells} GROUP BY row_key, purpose")
    by_key: dict[Any, Spending] = defaultdict(Spending)
    for group_key, purpose, *totals in client.select(scope.project_id, " UNION ALL ".join(parts), values):
        setattr(by_key[group_key], purpose, CostSums(*totals))
    return dict(by_key)


def _sorted_rows(by_name: dict[Any, Spending]) -> list[CostRow]:
    names = sorted(filter(None, by_name), key=lambda name: (-by_name[name].total.cost, name))
    return [CostRow(name, by_name[name]) for name in (*names, None, "") if name in by_name]
