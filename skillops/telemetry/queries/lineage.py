"""The lineage graph: which skills call, follow or replace which, and how failures spread to callers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest, NotFound
from skillops.core.times import HOUR
from skillops.storage.clickhouse import client, parallel
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.rollups.definitions import EDGE_SOURCES, EDGES
from skillops.telemetry.rows import Call
from skillops.telemetry.scope import Scope
from skillops.telemetry.spans import BUILT_IN_SERVER

KINDS = ("calls", "then", "fallback")  # of edge: a nested call, the next call, or an alternate skill
COUNTS = ("calls", "succeeded", "failed", "failed_business", "passed_up")  # the fields of `Stats` to read
MIN_HEALTHY_RATE, MIN_DEGRADED_RATE = 0.98, 0.9  # success rates, without business failures
MAX_EXAMPLES = 5


class Edge(NamedTuple):
    """Counts the calls of `target` that `source` made, preceded or fell back to, depending on `kind`."""

    source: str
    target: str
    kind: str  # one of KINDS; or "failure", for `Graph.failures`
    calls: int
    failed: int
    reached: int  # failures of `target` that made `source` fail too; only on a `calls` edge


class AffectedCaller(NamedTuple):
    """A caller that failed because of a skill."""

    skill: str
    directly: int  # the caller's failures that came from calling the skill directly
    started: int  # the caller's failures that started in the skill, at any depth


class Example(NamedTuple):
    trace_id: str
    span_id: str
    start_us: int
    status: str
    duration_ms: float | None
    context: str


@dataclass
class Neighbourhood:
    """One skill's part of the graph."""

    skill: str
    stats: Stats
    upstream: list[Edge]  # the edges that end at the skill
    downstream: list[Edge]  # the edges that start at the skill
    callers: dict[str, int]  # each direct or indirect caller, with its distance in `calls` edges
    callees: dict[str, int]  # each skill that it calls, directly or not, with its distance
    origins: list[tuple[str, int]]  # the nested skills whose failures made this skill fail, with counts
    reaches: list[AffectedCaller]  # the callers that this skill's failures made fail

    @property
    def started_here(self) -> int:
        return self.stats.failed - self.stats.passed_up


@dataclass
class Graph:
    nodes: dict[str, Stats]  # the most called first
    edges: list[Edge]  # the most calls first
    failures: list[Edge]  # from the skill where failures started to each caller that failed as a result

    @classmethod
    def build(cls, stats: Mapping[str, Stats], edges: Sequence[Edge]) -> "Graph":
        # A source may have no call of its own in the scope: its call started earlier, or is filtered out.
        names = {*stats, *(edge.source for edge in edges)}
        return cls(
            metrics.most_called_first({name: stats.get(name) or Stats() for name in names}),
            [edge for edge in edges if edge.kind != "failure"],
            [edge for edge in edges if edge.kind == "failure"],
        )

    def neighbourhood(self, skill: str) -> Neighbourhood:
        if skill not in self.nodes:
            raise NotFound(_("No call of %s matches this period and these filters.") % skill[:200])
        call_edges = [edge for edge in self.edges if edge.kind == "calls"]
        origins = [(edge.source, edge.calls) for edge in self.failures if edge.target == skill]
        return Neighbourhood(
            skill,
            self.nodes[skill],
            [edge for edge in self.edges if edge.target == skill],
            [edge for edge in self.edges if edge.source == skill],
            _distances(skill, ((edge.target, edge.source) for edge in call_edges)),
            _distances(skill, ((edge.source, edge.target) for edge in call_edges)),
            origins,
            self._affected_callers(skill, {origin for origin, _count in origins}),
        )

    def _affected_callers(self, skill: str, origins: set[str]) -> list[AffectedCaller]:
        failing_edges = [edge for edge in self.edges if edge.reached]
        direct_counts = {edge.source: edge.reached for edge in failing_edges if edge.target == skill}
        root_counts = {edge.target: edge.calls for edge in self.failures if edge.source == skill}
        # For failures that started below the skill, follow the callers that failed from the same origin.
        same_origin = {edge.target for edge in self.failures if edge.source in origins}
        upward_links = ((edge.target, edge.source) for edge in failing_edges if edge.source in same_origin)
        names = dict.fromkeys([*direct_counts, *root_counts, *_distances(skill, upward_links)])
        return [AffectedCaller(name, direct_counts.get(name, 0), root_counts.get(name, 0)) for name in names]


def health(stats: Stats) -> str:
    rate = stats.success_rate_excluding_business
    if rate is None:
        return "unknown"
    return "healthy" if rate >= MIN_HEALTHY_RATE else "degraded" if rate >= MIN_DEGRADED_RATE else "failing"


def validate_kind(kind: str, field: str = "kind") -> None:
    if kind not in KINDS:
        raise InvalidRequest(_("An edge's kind is calls, then or fallback."), field=field)


def graph(scope: Scope) -> Graph:
    """Return the graph of all skills, ignoring `scope.skill`. Edges are filtered by the target's call."""
    scope = scope.replace(skill=None)
    edges = parallel.start(_edges, scope)
    stats = metrics.grouped(scope, ["skill"], counts=COUNTS, percentiles=False)
    return Graph.build({skill: totals for (skill,), totals in stats.items()}, edges.result())


def callers(scope: Scope, skill: str) -> dict[str, int]:
    """Return the skill's callers with their distance, the nearest first. A direct caller has distance 1."""
    return _distances(skill, ((edge.target, edge.source) for edge in nested_edges(scope)))


def nested_edges(scope: Scope) -> list[Edge]:
    """The `calls` edges of all skills."""
    return _edges(scope.replace(skill=None), "calls")


def trace_graph(calls: Iterable[Call]) -> Graph:
    stats: dict[str, Stats] = defaultdict(Stats)
    counts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for call in calls:
        node, failed = stats[call.skill], call.status == "failed"
        node.calls += 1
        node.succeeded += call.status == "success"
        node.failed += failed
        node.failed_business += call.error_class == "business"
        node.passed_up += bool(call.failed_below)
        for kind, column in EDGE_SOURCES.items():
            if source := getattr(call, column):
                reached = kind == "calls" and call.reached_caller
                counts[source, call.skill, kind].update(calls=1, failed=int(failed), reached=int(reached))
    edges = [Edge(*key, sums["calls"], sums["failed"], sums["reached"]) for key, sums in counts.items()]
    return Graph.build(stats, sorted(edges, key=lambda edge: (-edge.calls, edge)))


def examples(scope: Scope, *, source: str, target: str, kind: str) -> list[Example]:
    """Return an edge's latest failed calls, then its latest other calls, at most one for each trace."""
    validate_kind(kind)
    scope = scope.replace(skill=target)
    # The rollup says which few hours to read, so a rare edge does not cost a scan of the period.
    sql = """
        SELECT at_us, sum(failed), sum(calls) - sum(failed) FROM cells
        WHERE kind = %(kind)s AND source = %(source)s GROUP BY at_us ORDER BY at_us DESC
    """
    hours = EDGES.select(scope, ["kind", "source", "calls", "failed"], sql, kind=kind, source=source)
    failed_hours = [at_us for at_us, failed, _others in hours if failed]
    other_hours = [at_us for at_us, _failed, others in hours if others]
    if not (hour_starts := {*failed_hours[:MAX_EXAMPLES], *other_hours[:MAX_EXAMPLES]}):
        return []
    ranges = [(max(at_us, scope.start_us), min(at_us + HOUR, scope.end_us)) for at_us in sorted(hour_starts)]
    sql = f"""
        SELECT * FROM (
            SELECT trace_id, span_id, start_us, status, duration_ms, leftUTF8(context, 200) FROM calls FINAL
            WHERE project = %(project)s AND NOT deleted AND {EDGE_SOURCES[kind]} = %(source)s
                AND ({client.in_ranges("start_us", ranges)}) {scope.filter_sql}
            ORDER BY status = 'failed' DESC, start_us DESC LIMIT 1 BY trace_id
        )
        ORDER BY status = 'failed' DESC, start_us DESC LIMIT {MAX_EXAMPLES} BY status = 'failed'
    """
    rows = client.select(scope.project_id, sql, scope.filters | {"source": source})
    return [Example(*row) for row in rows]


def _edges(scope: Scope, kind: str = "") -> list[Edge]:
    sql = f"""
        SELECT source, skill, kind, sum(calls) AS total, sum(failed), sum(reached) FROM cells
        {"WHERE kind = %(kind)s" if kind else ""}
        GROUP BY source, skill, kind ORDER BY total DESC, source, skill, kind
    """
    names = ["source", "skill", "kind", "calls", "failed", "reached"]
    edges = [Edge(*row) for row in EDGES.select(scope, names, sql, kind=kind)]
    if not scope.hide_built_in:
        return edges
    # The scope filters only an edge's target. Its source would bring a hidden tool back into the graph.
    built_in_scope = Scope(
        scope.project_id, max(0, scope.start_us - HOUR), scope.end_us, server=BUILT_IN_SERVER
    )
    hidden_tools = metrics.calls_by(built_in_scope, "skill").keys() - metrics.calls_by(scope, "skill").keys()
    return [edge for edge in edges if edge.source not in hidden_tools]


def _distances(start: str, links: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Return each node's distance from `start` along the (from, to) links. `start` itself is left out."""
    successors = defaultdict(list)
    for node, successor in links:
        successors[node].append(successor)
    distances, queue = {start: 0}, [start]
    for node in queue:
        for successor in successors[node]:
            if successor not in distances:
                distances[successor] = distances[node] + 1
                queue.append(successor)
    del distances[start]
    return distances
