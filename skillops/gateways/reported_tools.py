"""Looks up the tools that gateways have reported, and which upstream runs a version."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta

from django.db.models import QuerySet

from skillops import clock
from skillops.gateways.models import ReportedTool

CURRENT_FOR = timedelta(days=35)  # after a tool's last report; a running gateway keeps reporting


def of_project(project_id: int) -> QuerySet[ReportedTool]:
    return ReportedTool.objects.filter(project=project_id).select_related("server_tool")


def current(project_id: int) -> QuerySet[ReportedTool]:
    """The tools that gateways serve now."""
    return of_project(project_id).filter(is_listed=True, reported_at__gte=clock.now() - CURRENT_FOR)


def default_versions(project_id: int) -> dict[str, set[str]]:
    """By skill, the versions that gateways show in some environment while no version is stable."""
    labels, rows = defaultdict(set), of_project(project_id).exclude(default_version="")
    for skill, label in rows.values_list("server_tool__skill", "default_version"):
        labels[skill].add(label)
    return labels


def by_skill(rows: Iterable[ReportedTool]) -> dict[str, list[ReportedTool]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.skill].append(row)
    return grouped


def default_upstream(rows: list[ReportedTool], named: Collection[str]) -> ReportedTool:
    """Of one skill's tools in one environment, the one that runs the versions which name no upstream."""
    ranks = {server: rank for rank, server in enumerate(dict.fromkeys(named), 1)}  # the first named is older
    return min(rows, key=lambda row: (ranks.get(row.server, 0), not row.is_listed))
