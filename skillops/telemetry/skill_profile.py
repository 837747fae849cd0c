"""One skill's totals, buckets and versions, from one read of the rollup: reading it is most of the cost."""

from collections import defaultdict
from dataclasses import dataclass

from skillops.telemetry import metrics
from skillops.telemetry.metrics import Stats
from skillops.telemetry.timeline import Timeline


@dataclass(frozen=True)
class Profile:
    total: Stats
    buckets: list[Stats]
    versions: dict[str, Stats]  # all of them, whatever the scope's version, the most called first


def of(timeline: Timeline) -> Profile:
    scope = timeline.scope
    by_version: dict[str, list[Stats]] = defaultdict(list)
    by_start: dict[int, list[Stats]] = defaultdict(list)
    cells = metrics.grouped(scope.but(version=None), ["version"], starts=timeline.starts)
    for (version, start), stats in cells.items():
        by_version[version].append(stats)
        if scope.version in (None, version):
            by_start[start].append(stats)
    versions = {version: metrics.combine(parts) for version, parts in by_version.items()}
    return Profile(
        metrics.combine(stats for version, stats in versions.items() if scope.version in (None, version)),
        [metrics.combine(by_start[start]) for start in timeline.starts],
        dict(sorted(versions.items(), key=lambda item: (-item[1].calls, item[0]))),
    )
