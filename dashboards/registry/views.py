"""The registry's pages: the catalogue with each skill's health, and one skill's definition."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db.models import F
from django.http import HttpResponse
from django.utils.translation import gettext_lazy as _
from rest_framework import serializers

from dashboards.common import audit_rows, filter_bar, tiles
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import NONE, DisplayOption, Text
from dashboards.drift import views as drift_views
from skillops.accounts import addresses
from skillops.core.errors import Unavailable
from skillops.definitions import diff, names, risk, schema_table, source_files
from skillops.definitions.manifest import Behaviour
from skillops.definitions.risk import Risk
from skillops.quality.descriptions import checks, explanations
from skillops.quality.evals import runs
from skillops.quality.evals.models import Run
from skillops.registry import drift, exposure, skills
from skillops.registry.models import Skill
from skillops.registry.release import State
from skillops.rollouts import lookups, skill_list
from skillops.rollouts.skill_list import SkillEntry
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats

HEALTH_COLUMNS = ("calls", "success_rate", "p95_ms")
FILTERS = ("q", "risk", "state", "owner")
EXPORT_LABELS = {
    "mcp": "MCP",
    "openai": "OpenAI Chat Completions",
    "openai-responses": "OpenAI Responses",
    "anthropic": "Anthropic",
    "skill-yaml": "skill.yaml",
    "skill-md": "SKILL.md",
}
HISTORY_PAGE_SIZE = 20
IDEMPOTENCY_LABELS = {
    "read_only": _("Read-only: it has no side effects"),
    "idempotent": _("Idempotent: a repeat changes nothing"),
    "key": _("Safe to repeat with an idempotency key"),
    "none": _("Not safe to repeat"),
}


class CatalogueQuery(serializers.Serializer):
    q = Text("Text to find in the skills.")
    risk = Text()
    state = Text()
    owner = Text()
    sort = DisplayOption(tiles.sort_orders(HEALTH_COLUMNS), default="skill")


class DefinitionQuery(serializers.Serializer):
    version = Text("The version to show.")
    # The API calls these two `from` and `to`, but on a page those name the period.
    old = Text("With `new`, the versions to compare.")
    new = Text()


@dataclass
class Row:
    entry: SkillEntry
    stats: Stats | None
    cells: list[tuple[str, str]]  # for each health column, its text and a link to the calls


@page("registry")
def catalogue(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.query(CatalogueQuery)
    entries = skill_list.entries(project, project.skills.all())
    health, traffic = _traffic(ctx)
    matching = {entry.skill.name: entry for entry in entries if _matches(entry, query)}
    ranked = tiles.rank_skills({name: health.get(name) for name in matching}, query["sort"])
    baseline_at = skills.catalogue(project).baseline_at
    return ctx.render(
        "registry/catalogue.html",
        **traffic,
        rows=[_row(ctx, matching[name], health.get(name)) for name in ranked],
        total=len(entries),
        sort=query["sort"],
        columns=[(name, tiles.COLUMNS[name][0]) for name in HEALTH_COLUMNS],
        risks=Risk.choices[::-1],
        states=State.choices,
        owners=sorted({entry.skill.owner or NONE for entry in entries} | {query["owner"]} - {""}),
        filtered=any(query[name] for name in FILTERS),
        other_parameters=ctx.parameters_except(*FILTERS),
        unrated=sum(entry.release.risk == Risk.UNRATED for entry in entries),
        baseline_at=baseline_at,
        lacks_approver=baseline_at and len(lookups.approvers(project)) < 2,
        adopt_route=ctx.api("registry-adopt", **ctx.shared_parameters),
        exports=EXPORT_LABELS,
        max_bytes=source_files.MAX_BYTES,
        too_large=source_files.too_large_error(),
        server=addresses.base_url_for(ctx.request),
    )


def _traffic(ctx: PageContext) -> tuple[dict[str, Stats], dict[str, Any]]:
    """Each skill's health, and the page's other context that needs ClickHouse."""
    try:
        health = parallel.start(metrics.by_skill, ctx.scope, metrics.HEADLINE_COUNTS)
        bar = parallel.start(filter_bar.build, ctx, without=("version",))
        groups = drift_views.groups(ctx)
        drift_count = sum(group.total for group in groups)
        return health.result(), {"filters": bar.result(), "drift": groups, "drift_count": drift_count}
    except Unavailable:
        return {}, {"storage_down": True}


def _matches(entry: SkillEntry, query: dict[str, str]) -> bool:
    values = {"risk": entry.release.risk, "state": entry.release.state, "owner": entry.skill.owner or NONE}
    passes_filters = all(query[name] in ("", value) for name, value in values.items())
    return passes_filters and entry.mentions(query["q"])


def _row(ctx: PageContext, entry: SkillEntry, stats: Stats | None) -> Row:
    calls_link = partial(ctx.scoped, "calls", skill=entry.skill.name)
    return Row(entry, stats, tiles.linked_cells(HEALTH_COLUMNS, stats, calls_link) if stats else [])


@page("registry")
def definition(ctx: PageContext, name: str) -> HttpResponse:
    if (skill := skills.find(ctx.project, name)) is None:
        return _unregistered_page(ctx, name)
    query, entry = ctx.query(DefinitionQuery), skill_list.entry(skill)
    shown = skills.version(skill, query["version"]) if query["version"] else entry.version
    behaviour, level = shown.behaviour, entry.release.risk
    registered = set(ctx.project.skills.values_list("name", flat=True))
    has_second_approver = lookups.has_second_approver(ctx.project, ctx.actor.user)
    audit_entries = ctx.project.audit_entries.filter(subject=skill.subject).order_by("-id")
    history, next_cursor = ctx.paged(audit_entries, HISTORY_PAGE_SIZE)
    return ctx.render(
        "registry/definition.html",
        **_health(ctx, name),
        **(_comparison(ctx, skill) if len(entry.labels) > 1 else {}),
        history=[audit_rows.build_row(ctx, audit_entry) for audit_entry in history],
        next_cursor=next_cursor,
        skill=skill,
        entry=entry,
        release=entry.release,
        shown=shown,
        behaviour=behaviour,
        description_warnings=explanations.describe_warnings(
            checks.check(name, behaviour.description, checks.live_descriptions(ctx.project))
        ),
        idempotency=IDEMPOTENCY_LABELS.get(behaviour.idempotency or ""),
        dependencies=[(other, other in registered) for other in behaviour.depends_on],
        schemas=_schema_tables(behaviour),
        other_fields=[
            (diff.LABELS[field], value)
            for field in ("instructions", "aliases", "hints", "extra")
            if (value := getattr(behaviour, field))
        ],
        versions=skill.versions.defer("definition").select_related("registered_by").order_by("-id"),
        evals=_latest_evals(ctx, skill),
        released=skills.ever_released(skill),
        rolled_back=skills.rollback_times(skill),
        levels=[(rating, risk.MEANINGS[rating]) for rating in risk.RATINGS],
        lowering_needs_approval=level == Risk.HIGH or (has_second_approver and risk.needs_approval(level)),
        unconfirmed=has_second_approver and exposure.awaits_confirmation(entry.release),
    )


def _latest_evals(ctx: PageContext, skill: Skill) -> dict[int, Run]:
    """The latest eval of each version, by the version's id."""
    evals = runs.for_project(ctx.project).filter(versions__skill=skill).annotate(version_id=F("versions"))
    return {run.version_id: run for run in evals.order_by("id")}


def _schema_tables(behaviour: Behaviour) -> Iterator[dict[str, Any]]:
    for field in ("parameters", "result_schema"):
        schema = getattr(behaviour, field)
        rows, is_cut = schema_table.rows(schema or {})
        yield {"field": field, "title": diff.LABELS[field], "raw": schema, "rows": rows, "is_cut": is_cut}


def _health(ctx: PageContext, name: str) -> dict[str, Any]:
    scope = ctx.scope.replace(skill=name)
    try:
        bar = parallel.start(filter_bar.build, ctx, skill=name, without=("version",))
        before = parallel.start(metrics.total, scope.previous, metrics.HEADLINE_COUNTS)
        now = metrics.total(scope, metrics.HEADLINE_COUNTS)
        headline = tiles.build(ctx, now, before.result(), skill=name) if now.calls else []
        return {"filters": bar.result(), "tiles": headline}
    except Unavailable:
        return {"storage_down": True}


def _comparison(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    query = ctx.query(DefinitionQuery)
    old, new = skills.versions_to_compare(skill, query["old"], query["new"])
    return {
        "old": old,
        "new": new,
        "diff": diff.compare(old.behaviour if old else None, new.behaviour),
        "other_parameters": ctx.parameters_except("old", "new"),
    }


def _unregistered_page(ctx: PageContext, name: str) -> HttpResponse:
    try:
        seen = drift.versions_seen(ctx.scope.replace(skill=name)).get(name, {})
    except Unavailable:
        seen = {}
    registered = {other.casefold(): other for other in ctx.project.skills.values_list("name", flat=True)}
    similar = difflib.get_close_matches(name[: names.MAX_LENGTH].casefold(), registered)
    return ctx.render(
        "registry/unregistered.html",
        name=name,
        stats=metrics.combine(seen.values()),
        obstacle=drift.why_unregistrable(name, drift.most_called(seen) if seen else ""),
        adopt_route=ctx.api("registry-adopt", **ctx.shared_parameters),
        similar=[registered[other] for other in similar],
        server=addresses.base_url_for(ctx.request),
        http_status=404,
    )
