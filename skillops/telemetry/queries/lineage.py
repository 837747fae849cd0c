"""How skills lead to one another: who calls whom, what follows what, and how far failures travel."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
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

KINDS = ("calls", "then", "fallback")
COUNTS = ("calls", "succeeded", "failed", "failed_business", "passed_up")
HEALTHY_FROM, DEGRADED_FROM = 0.98, 0.9
EXAMPLES = 5


class Edge(NamedTuple):
    """The calls of `target` that `source` made, came before, or was replaced by."""

    source: str
    target: str
    kind: str
    calls: int
    failed: int
    reached: int  # failures that the source passed up; only a `calls` edge has any


class AffectedCaller(NamedTuple):
    """A caller that a skill's failures got to."""

    skill: str
    directly: int  # the skill's failures that this caller, as its own caller, passed up
    started: int  # this caller's failures that started in the skill, however far below


class Example(NamedTuple):
    trace_id: str
    span_id: str
    start_us: int
    status: str
    duration_ms: float | None
    context: str


@dataclass
class Neighbourhood:
    skill: str
    stats: Stats
    upstream: list[Edge]
    downstream: list[Edge]
    callers: dict[str, int]  # by their distance in `calls` edges
    callees: dict[str, int]
    origins: list[tuple[str, int]]  # where the failures that it passed up started
    reaches: list[AffectedCaller]

    @property
    def started_here(self) -> int:
        return self.stats.failed - self.stats.passed_up


@dataclass
class Graph:
    nodes: dict[str, Stats]  # the most called first
    edges: list[Edge]  # likewise
    failures: list[Edge]  # from where failures started to each caller that passed them up

    @classmethod
    def build(cls, stats: Mapping[str, Stats], edges: Sequence[Edge]) -> "Graph":
        # A source may have no call of its own in the scope: it started before it, or a filter hides it.
        names = {*stats, *(edge.source for edge in edges)}
        nodes = {name: stats.get(name) or Stats() for name in sorted(names)}
        return cls(
            dict(sorted(nodes.items(), key=lambda node: -node[1].calls)),
            [edge for edge in edges if edge.kind != "failure"],
            [edge for edge in edges if edge.kind == "failure"],
        )

    def neighbourhood(self, skill: str) -> Neighbourhood:
        if skill not in self.nodes:
            raise NotFound(_("No call of %s matches this period and these filters.") % skill[:200])
        nested = [edge for edge in self.edges if edge.kind == "calls"]
        origins = [(edge.source, edge.calls) for edge in self.failures if edge.target == skill]
        return Neighbourhood(
            skill,
            self.nodes[skill],
            [edge for edge in self.edges if edge.target == skill],
            [edge for edge in self.edges if edge.source == skill],
            _distances(skill, ((edge.target, edge.source) for edge in nested)),
            _distances(skill, ((edge.source, edge.target) for edge in nested)),
            origins,
            self._reaches(skill, {origin for origin, _count in origins}),
        )

    def _reaches(self, skill: str, origins: set[str]) -> list[AffectedCaller]:
        carrying = [edge for edge in self.edges if edge.reached]
        directly = {edge.source: edge.reached for edge in carrying if edge.target == skill}
        started = {edge.target: edge.calls for edge in self.failures if edge.source == skill}
        # A failure that only passed through is followed as far as callers show one of the same origin.
        sharing = {edge.target for edge in self.failures if edge.source in origins}
        further = _distances(skill, ((e.target, e.source) for e in carrying if e.source in sharing))
        names = dict.fromkeys([*directly, *started, *further])
        return [AffectedCaller(name, directly.get(name, 0), started.get(name, 0)) for name in names]


def health(stats: Stats) -> str:
    rate = stats.success_rate_excluding_business
    if rate is None:
        return "unknown"
    return "healthy" if rate >= HEALTHY_FROM else "degraded" if rate >= DEGRADED_FROM else "failing"


def validate_kinds(kinds: Collection[str], field: str = "kind") -> Collection[str]:
    if not set(kinds) <= set(KINDS):
        raise InvalidRequest(_("An edge's kind is calls, then or fallback."), field=field)
    return kinds


def graph(scope: Scope) -> Graph:
    """All skills, whichever one the scope names. An edge is in the scope when its target's call is."""
    scope = scope.replace(skill=None)
    edges = parallel.start(_edges, scope)
    stats = metrics.grouped(scope, ["skill"], counts=COUNTS, percentiles=False)
    return Graph.build({skill: each for (skill,), each in stats.items()}, edges.result())


def callers(scope: Scope, skill: str) -> dict[str, int]:
    """Who calls the skill, directly (1) or through others (2 and up), the nearest first."""
    return _distances(skill, ((edge.target, edge.source) for edge in nested_edges(scope)))


def nested_edges(scope: Scope) -> list[Edge]:
    """The `calls` edges of all skills."""
    return _edges(scope.replace(skill=None), "calls")


def trace_graph(calls: Iterable[Call]) -> Graph:
    """The graph of one trace's calls."""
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
    """An edge's latest failed calls, then its latest others, one a trace."""
    validate_kinds([kind])
    scope = scope.replace(skill=target)
    cells, values = EDGES.cells(scope, ["kind", "source", "calls", "failed"])
    values |= {"kind": kind, "source": source}
    # The rollup says which few hours to read, so a rare edge does not cost a scan of the period.
    hours = client.select(
        scope.project_id,
        f"""
        SELECT at_us, sum(failed), sum(calls) - sum(failed) FROM {cells}
        WHERE kind = %(kind)s AND source = %(source)s GROUP BY at_us ORDER BY at_us DESC
        """,
        values,
    )
    wanted = {at_us for place in (1, 2) for at_us in [hour[0] for hour in hours if hour[place]][:EXAMPLES]}
    if not wanted:
        return []
    ranges = [(max(at_us, scope.start_us), min(at_us + HOUR, scope.end_us)) for at_us in sorted(wanted)]
    rows = client.select(
        scope.project_id,
        f"""
        SELECT * FROM (
            SELECT trace_id, span_id, start_us, status, duration_ms, leftUTF8(context, 200) FROM calls FINAL
            WHERE project = %(project)s AND NOT deleted AND {EDGE_SOURCES[kind]} = %(source)s
                AND ({" OR ".join(f"(start_us >= {a} AND start_us < {b})" for a, b in ranges)})
                {"".join(f" AND {name} = %({name})s" for name in scope.filters)}
            ORDER BY status = 'failed' DESC, start_us DESC LIMIT 1 BY trace_id
        )
        ORDER BY status = 'failed' DESC, start_us DESC LIMIT {EXAMPLES} BY status = 'failed'
        """,
        values,
    )
    return [Example(*row) for row in rows]


def _edges(scope: Scope, kind: str = "") -> list[Edge]:
    cells, values = EDGES.cells(scope, ["source", "skill", "kind", "calls", "failed", "reached"])
    rows = client.select(
        scope.project_id,
        f"""
        SELECT source, skill, kind, sum(calls) AS total, sum(failed), sum(reached) FROM {cells}
        {"WHERE kind = %(kind)s" if kind else ""}
        GROUP BY source, skill, kind ORDER BY total DESC, source, skill, kind
        """,
        values | {"kind": kind},
    )
    return list(map(Edge._make, rows))


def _distances(start: str, steps: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Breadth first. The start is left out, even where a cycle leads back to it."""
    following = defaultdict(list)
    for here, there in steps:
        following[here].append(there)
    found, queue = {start: 0}, [start]
    for here in queue:
        for there in following[here]:
            if there not in found:
                found[there] = found[here] + 1
                queue.append(there)
    del found[start]
    return found
