"""The catalogue beside its live health, and where traffic departs from it."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse, QueryDict

from dashboards.common import filter_bar, tiles
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import NONE
from dashboards.drift import views as drift
from dashboards.overview import views
from skillops.accounts import addresses
from skillops.core.errors import Unavailable
from skillops.definitions import source_files
from skillops.definitions.risk import Risk
from skillops.registry import skills
from skillops.registry.release import State
from skillops.rollouts import approvers, skill_list
from skillops.rollouts.skill_list import SkillEntry
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats

HEALTH = {name: views.COLUMNS[name] for name in ("calls", "success_rate", "p95_ms")}
FILTERS = ("q", "risk", "state", "owner")
EXPORTS = {
    "mcp": "MCP",
    "openai": "OpenAI Chat Completions",
    "openai-responses": "OpenAI Responses",
    "anthropic": "Anthropic",
    "skill-yaml": "skill.yaml",
    "skill-md": "SKILL.md",
}


@dataclass
class Row:
    entry: SkillEntry
    stats: Stats | None
    cells: list[tuple[str, str]]  # text and link


@page("registry")
def registry(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.request.GET
    everything = skill_list.entries(project, project.skills.all())
    health, traffic = _traffic(ctx)
    rows = [_row(ctx, one, health.get(one.skill.name)) for one in everything if _matches(one, query)]
    sort = query["sort"] if query.get("sort", "").removeprefix("-") in (*HEALTH, "skill") else "skill"
    recorded = skills.catalogue(project).baseline_at
    return ctx.render(
        "registry/catalogue.html",
        **traffic,
        rows=_ranked(rows, sort),
        total=len(everything),
        sort=sort,
        columns=[(name, label) for name, (label, _show) in HEALTH.items()],
        risks=Risk.choices[::-1],
        states=State.choices,
        owners=sorted({one.skill.owner or NONE for one in everything} | {query.get("owner", "")} - {""}),
        filtered=any(query.get(name) for name in FILTERS),
        beside_filters=[(name, value) for name, value in query.items() if name not in FILTERS],
        unrated=sum(one.release.risk == Risk.UNRATED for one in everything),
        recorded=recorded,
        lacks_approver=recorded and len(approvers.in_project(project)) < 2,
        adoption=drift.adoption(ctx),
        exports=EXPORTS,
        most_bytes=source_files.MAX_BYTES,
        too_large=source_files._too_large(),
        server=addresses.base_url_for(ctx.request),
    )


def _traffic(ctx: PageContext) -> tuple[dict[str, Stats], dict[str, Any]]:
    try:
        health = parallel.start(metrics.by_skill, ctx.scope, metrics.HEADLINE_COUNTS)
        bar = parallel.start(filter_bar.build, ctx, without=("version",))
        groups = drift.groups(ctx)
        found = sum(group.total for group in groups)
        return health.result(), {"filters": bar.result(), "drift": groups, "drift_count": found}
    except Unavailable:
        return {}, {"no_health": True}


def _matches(entry: SkillEntry, query: QueryDict) -> bool:
    has = {"risk": entry.release.risk, "state": entry.release.state, "owner": entry.skill.owner or NONE}
    chosen = all(query.get(name, "") in ("", value) for name, value in has.items())
    return chosen and entry.mentions(query.get("q", ""))


def _row(ctx: PageContext, entry: SkillEntry, stats: Stats | None) -> Row:
    cells = [
        (
            show(getattr(stats, name)),
            ctx.scoped("calls", skill=entry.skill.name, **tiles.CALL_FILTERS.get(name, {})),
        )
        for name, (_label, show) in HEALTH.items()
        if stats
    ]
    return Row(entry, stats, cells)


def _ranked(rows: list[Row], sort: str) -> list[Row]:
    """Skills without the figure come last in either direction."""
    name, descending = sort.removeprefix("-"), sort.startswith("-")
    if name == "skill":
        return sorted(rows, key=lambda row: row.entry.skill.name.casefold(), reverse=descending)
    known = [row for row in rows if getattr(row.stats, name, None) is not None]
    rest = [row for row in rows if getattr(row.stats, name, None) is None]
    return sorted(known, key=lambda row: getattr(row.stats, name), reverse=descending) + rest
