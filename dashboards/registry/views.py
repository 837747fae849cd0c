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
from dashboards.registry import drift_section
from skillops.accounts import addresses
from skillops.core.errors import Unavailable
from skillops.definitions import diff, names, risk, schema_table, source_files
from skillops.definitions.manifest import Behaviour
from skillops.definitions.risk import Risk
from skillops.gateways import reported_tools
from skillops.quality.descriptions import checks, explanations
from skillops.quality.evals import runs
from skillops.quality.evals.models import Run
from skillops.registry import drift, exposure, observed, skills, unused
from skillops.registry.models import Skill
from skillops.registry.owners import Owners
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
MAX_OBSERVED_ROWS = 20
MAX_UNUSED_ROWS = 500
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
    # The API says `from` and `to` for `old` and `new`, but on a page `from` and `to` set the period.
    old = Text("The version to compare from.")
    new = Text("The version to compare to.")


@dataclass
class CatalogueRow:
    registry_entry: SkillEntry
    stats: Stats | None  # None if the period has no calls, or ClickHouse is down
    cells: list[tuple[str, str]]  # for each health column, its text and a link to the calls


@page("registry")
def catalogue(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.query(CatalogueQuery)
    entries = skill_list.entries(project, project.skills.all())
    health, traffic_context = _traffic_context(ctx)
    matching_entries = {entry.skill.name: entry for entry in entries if _matches(entry, query)}
    sorted_names = tiles.rank_skills({name: health.get(name) for name in matching_entries}, query["sort"])
    baseline_at = skills.catalogue(project).baseline_at  # from the registry's project-wide row
    return ctx.render(
        "registry/catalogue.html",
        **traffic_context,
        rows=[_row(ctx, matching_entries[name], health.get(name)) for name in sorted_names],
        skill_count=len(entries),
        sort=query["sort"],
        columns=[(name, tiles.COLUMNS[name][0]) for name in HEALTH_COLUMNS],
        risks=Risk.choices[::-1],
        states=State.choices,
        owners=sorted({entry.skill.owner or NONE for entry in entries} | {query["owner"]} - {""}),
        is_filtered=any(query[name] for name in FILTERS),
        other_parameters=ctx.parameters_except(*FILTERS),
        unrated_count=sum(entry.release.risk == Risk.UNRATED for entry in entries),
        baseline_at=baseline_at,
        lacks_approver=baseline_at and len(lookups.approvers(project)) < 2,
        adopt_url=ctx.api("registry-adopt", **ctx.shared_parameters),
        export_labels=EXPORT_LABELS,
        max_bytes=source_files.MAX_BYTES,
        too_large_message=source_files.too_large_error(),
        server_url=addresses.base_url_for(ctx.request),
    )


def _traffic_context(ctx: PageContext) -> tuple[dict[str, Stats], dict[str, Any]]:
    """Everything that the catalogue reads from ClickHouse: each skill's stats, and template variables."""
    try:
        health = parallel.start(metrics.by_skill, ctx.scope, metrics.HEADLINE_COUNTS)
        filters = parallel.start(filter_bar.build, ctx, without=("version",))
        unused_skills = unused.find(ctx.project, ctx.scope)
        groups = drift_section.drift_groups(ctx)
        drift_count = sum(group.total for group in groups)
        return health.result(), {
            "filters": filters.result(),
            "drift_groups": groups,
            "drift_count": drift_count,
            "unused_skills": unused_skills[:MAX_UNUSED_ROWS],
            "unused_count": len(unused_skills),
        }
    except Unavailable:
        return {}, {"storage_down": True}


def _matches(entry: SkillEntry, query: dict[str, str]) -> bool:
    values = {"risk": entry.release.risk, "state": entry.release.state, "owner": entry.skill.owner or NONE}
    passes_filters = all(query[name] in ("", value) for name, value in values.items())
    return passes_filters and entry.mentions(query["q"])


def _row(ctx: PageContext, entry: SkillEntry, stats: Stats | None) -> CatalogueRow:
    calls_link = partial(ctx.scoped, "calls", skill=entry.skill.name)
    return CatalogueRow(entry, stats, tiles.linked_cells(HEALTH_COLUMNS, stats, calls_link) if stats else [])


@page("registry")
def definition(ctx: PageContext, name: str) -> HttpResponse:
    if (skill := skills.find(ctx.project, name)) is None:
        return _unregistered_page(ctx, name)
    query, entry = ctx.query(DefinitionQuery), skill_list.entry(skill)
    shown_version = skills.version(skill, query["version"]) if query["version"] else entry.version
    behaviour, level = shown_version.behaviour, entry.release.risk
    registered_names = set(ctx.project.skills.values_list("name", flat=True))
    has_second_approver = lookups.has_second_approver(ctx.project, ctx.actor.user)
    audit_entries = ctx.project.audit_entries.filter(subject=skill.subject).order_by("-id")
    history, next_cursor = ctx.paged(audit_entries, HISTORY_PAGE_SIZE)
    return ctx.render(
        "registry/definition.html",
        **_health_context(ctx, name),
        **_observed_context(ctx, skill.name, skill),
        **(_comparison_context(ctx, skill) if len(entry.labels) > 1 else {}),
        history=[audit_rows.build_row(ctx, audit_entry) for audit_entry in history],
        next_cursor=next_cursor,
        skill=skill,
        registry_entry=entry,
        release=entry.release,
        shown_version=shown_version,
        behaviour=behaviour,
        description_warnings=explanations.describe_warnings(
            checks.check(name, behaviour.description, checks.live_descriptions(ctx.project))
        ),
        idempotency=IDEMPOTENCY_LABELS.get(behaviour.idempotency or ""),
        dependencies=[(callee, callee in registered_names) for callee in behaviour.depends_on],
        schemas=_schema_tables(behaviour),
        other_fields=[
            (diff.FIELD_LABELS[field], value)
            for field in ("instructions", "aliases", "hints", "extra")
            if (value := getattr(behaviour, field))
        ],
        versions=skill.versions.defer("definition").select_related("registered_by").order_by("-id"),
        latest_evals=_latest_evals(ctx, skill),
        released_labels=skills.ever_released(skill),
        rolled_back_labels=skills.rollback_times(skill),
        risk_levels=[(rating, risk.MEANINGS[rating]) for rating in risk.RATINGS],
        lowering_needs_approval=level == Risk.HIGH or (has_second_approver and risk.needs_approval(level)),
        rating_unconfirmed=has_second_approver and exposure.awaits_confirmation(entry.release),
    )


def _latest_evals(ctx: PageContext, skill: Skill) -> dict[int, Run]:
    """The latest eval of each version, by the version's id."""
    evals = runs.for_project(ctx.project).filter(versions__skill=skill).annotate(version_id=F("versions"))
    return {run.version_id: run for run in evals.order_by("id")}


def _schema_tables(behaviour: Behaviour) -> Iterator[dict[str, Any]]:
    for field in ("parameters", "result_schema"):
        schema = getattr(behaviour, field)
        title, (rows, is_truncated) = diff.FIELD_LABELS[field], schema_table.rows(schema or {})
        yield {"id": field, "title": title, "json_schema": schema, "rows": rows, "is_truncated": is_truncated}


def _health_context(ctx: PageContext, name: str) -> dict[str, Any]:
    scope = ctx.scope.replace(skill=name)
    try:
        filters = parallel.start(filter_bar.build, ctx, skill=name, without=("version",))
        previous_stats = parallel.start(metrics.total, scope.previous, metrics.HEADLINE_COUNTS)
        stats = metrics.total(scope, metrics.HEADLINE_COUNTS)
        headline_tiles = tiles.build(ctx, stats, previous_stats.result(), skill=name) if stats.calls else []
        return {"filters": filters.result(), "tiles": headline_tiles}
    except Unavailable:
        return {"storage_down": True}


def _observed_context(ctx: PageContext, name: str, skill: Skill | None = None) -> dict[str, Any]:
    history = observed.history(ctx.project.pk, name, ctx.scope.environment)
    newest = history[:MAX_OBSERVED_ROWS]
    observed.match_versions(newest, skill)
    changed = drift.changed_definitions(ctx.scope.replace(skill=name), [skill] if skill else [])
    from_release = {each.digest: drift.diff_from_release(owner, each) for owner, each in changed}
    return {
        "observed_definitions": [(each, from_release.get(each.digest)) for each in newest],
        "observed_count": len(history),
    }


def _comparison_context(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    query = ctx.query(DefinitionQuery)
    old, new = skills.versions_to_compare(skill, query["old"], query["new"])
    return {
        "old_version": old,
        "new_version": new,
        "diff": diff.compare(old.behaviour if old else None, new.behaviour),
        "other_parameters": ctx.parameters_except("old", "new"),
    }


def _unregistered_page(ctx: PageContext, name: str) -> HttpResponse:
    try:
        stats_by_version = drift.versions_seen(ctx.scope.replace(skill=name)).get(name, {})
    except Unavailable:
        stats_by_version = {}
    names_by_casefold = {n.casefold(): n for n in ctx.project.skills.values_list("name", flat=True)}
    close_matches = difflib.get_close_matches(name[: names.MAX_LENGTH].casefold(), names_by_casefold)
    was_shown = bool(Owners(ctx.project.pk).names_of([name]))
    rows = reported_tools.current(ctx.project.pk)
    reported = rows.filter(server_tool__skill=name).first() if names.is_valid(name) else None
    return ctx.render(
        "registry/unregistered.html",
        reported=reported,
        **(_observed_context(ctx, name) if was_shown else {}),
        was_shown=was_shown,
        name=name,
        stats=metrics.combine(stats_by_version.values()),
        why_unregistrable=drift.why_unregistrable(
            name, drift.most_called(stats_by_version) if stats_by_version else ""
        ),
        adopt_url=ctx.api("registry-adopt", **ctx.shared_parameters),
        similar_names=[names_by_casefold[match] for match in close_matches],
        server_url=addresses.base_url_for(ctx.request),
        http_status=200 if was_shown or reported else 404,
    )
