"""Reads the calls since each skill's rule last changed, grouped by what their users should have got."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from skillops.core.times import HOUR, MINUTE, SECOND
from skillops.registry.assignment import BUCKETS
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.scope import Scope

GRACE_US = 10 * SECOND  # after a change, for runtimes to poll
# A request that began before a change may keep its tools for this long. Some traces last a whole session.
REQUEST_GRACE_US = 10 * MINUTE
MAX_GROUPS = 2000  # for one skill, since a sender could name a new agent or version in every call

_REFUSAL_PREFIX = "not released: "  # of the span that the SDK records in place of a call
_REFUSAL_WORDS = "is not available to this user at the moment"  # from `served_tools.REFUSAL`


class Rule(NamedTuple):
    skill: str
    since_us: int
    threshold: int  # users whose bucket is lower get the candidate
    users: Collection[str]  # who get the candidate whatever their bucket

    @property
    def has_audience(self) -> bool:
        return bool(self.threshold or self.users)


class Calls(NamedTuple):
    """Calls that are alike in all that decides whether they obeyed."""

    skill: str
    environment: str
    agent: str
    version: str
    shown: str  # the digest of the definition that the model was offered, if known
    side: Literal["candidate", "other", "unknown"]  # unknown: with no user, while some get the candidate
    ending: Literal["refused", "rejected", "failed", "ran"]
    is_early: bool  # its runtime may not have known of the change yet
    calls: int
    first_us: int
    last_us: int
    last_trace_id: str


_IN_PERIOD = "project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s"
_IN_HOURS = f"hour >= intDiv(%(start)s, {HOUR})"
_REFUSALS = f"""
    SELECT substring(name, {len(_REFUSAL_PREFIX) + 1}) AS skill,
        trace_id, start_us, environment, agent, user_id
    FROM spans
    WHERE {_IN_PERIOD} AND {_IN_HOURS} AND kind = 'other' AND startsWith(name, '{_REFUSAL_PREFIX}')
"""
# An agent's framework may record a call around a refusal, in the same trace or in one of its own.
_WRAPS_REFUSAL = f"""
    (skill, trace_id) IN (SELECT skill, trace_id FROM ({_REFUSALS}))
    OR position(result, '{_REFUSAL_WORDS}') > 0 OR position(error_message, '{_REFUSAL_WORDS}') > 0
"""
_BEGAN_BEFORE = f"""
    start_us < since_us + {REQUEST_GRACE_US} AND (since_us, trace_id) IN (
        SELECT arrayJoin(arrayFilter(
            at -> start_us < at + {GRACE_US} AND start_us + 1000 * ifNull(duration_ms, 0) >= at, %(changes)s
        )), trace_id
        FROM turns WHERE project = %(project)s AND hour >= intDiv(%(start)s, {HOUR}) - 24
    )
"""
_BUCKET = (
    f"modulo(reinterpretAsUInt64(reverse(substring(SHA256(concat(skill, ':', user_id)), 1, 8))), {BUCKETS})"
)


def calls(scope: Scope, rules: Sequence[Rule], *, with_excuses: bool) -> list[Calls]:
    """`with_excuses` also looks for refusals and for requests' starts, which reads far more."""
    source = f"""
        SELECT skill, trace_id, start_us, environment, agent, user_id, version, shown,
            multiIf(error_code = 'NOT_RELEASED' OR {_WRAPS_REFUSAL if with_excuses else 0}, 'refused',
                    status = 'failed' AND error_class IN ('param', 'permission'), 'rejected',
                    status = 'failed', 'failed', 'ran') AS ending
        FROM calls FINAL WHERE {_IN_PERIOD} AND NOT deleted
    """
    return _grouped(scope, rules, source, _BEGAN_BEFORE if with_excuses else "0")


def refusals(scope: Scope, rules: Sequence[Rule]) -> list[Calls]:
    """The calls that a gateway, an adapter or the SDK's runtime refused to run."""
    source = f"SELECT DISTINCT *, '' AS version, '' AS shown, 'refused' AS ending FROM ({_REFUSALS})"
    return _grouped(scope, rules, source, "0")


def _grouped(scope: Scope, rules: Sequence[Rule], source: str, began_before: str) -> list[Calls]:
    if not rules:
        return []
    columns = [("skill", "String"), ("since_us", "Int64"), ("threshold", "UInt16"), ("has_audience", "Bool")]
    tables = [
        ExternalTable("rules", columns, [(*rule[:3], rule.has_audience) for rule in rules]),
        ExternalTable(
            "listed",
            [("skill", "String"), ("user_id", "String")],
            [(rule.skill, user) for rule in rules for user in rule.users],
        ),
    ]
    sql = f"""
        SELECT skill, environment, agent, version, shown,
            multiIf(NOT has_audience, 'other', user_id = '', 'unknown',
                    (skill, user_id) IN listed OR (threshold > 0 AND {_BUCKET} < threshold), 'candidate',
                    'other') AS side,
            ending, start_us < since_us + {GRACE_US} OR ({began_before}) AS is_early,
            count(), min(start_us), max(start_us) AS last_us, argMax(trace_id, start_us)
        FROM ({source}) AS traffic INNER JOIN rules USING skill
        WHERE start_us >= since_us AND {scope.environment_sql}
        GROUP BY skill, environment, agent, version, shown, side, ending, is_early
        ORDER BY last_us DESC LIMIT {MAX_GROUPS} BY skill
    """
    start_us = max(scope.start_us, min(rule.since_us for rule in rules))
    changes = sorted({rule.since_us for rule in rules if rule.since_us > start_us - REQUEST_GRACE_US})
    values = {"start": start_us, "end": scope.end_us, "changes": changes or [0]}
    return [Calls(*row) for row in client.select(scope.project_id, sql, values, tables=tables)]
