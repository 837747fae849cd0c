"""One registered skill: a version's definition, its other versions, and what people did to it."""

import difflib
from typing import Any

from django.db.models import F
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from dashboards.common import audit_rows, filter_bar
from dashboards.common import tiles as headline
from dashboards.common.pages import PageContext, page
from dashboards.drift import views as registry_drift
from skillops.accounts import addresses
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.definitions import diff, names, risk, schema_table
from skillops.definitions.manifest import Behaviour
from skillops.definitions.risk import Risk
from skillops.quality.descriptions import checks, explanations
from skillops.quality.evals import runs
from skillops.quality.evals.models import Run
from skillops.registry import drift, exposure, skills
from skillops.registry.models import Skill
from skillops.rollouts import approvers, skill_list
from skillops.storage.clickhouse import parallel
from skillops.telemetry.queries import metrics

HISTORY = 20
IDEMPOTENCY = {
    "read_only": gettext_lazy("Read-only: it has no side effects"),
    "idempotent": gettext_lazy("Idempotent: a repeat changes nothing"),
    "key": gettext_lazy("Safe to repeat with an idempotency key"),
    "none": gettext_lazy("Not safe to repeat"),
}


@page("registry")
def definition(ctx: PageContext, name: str) -> HttpResponse:
    if (skill := skills.find(ctx.project, name)) is None:
        return _unregistered(ctx, name)
    query, entry = ctx.request.GET, skill_list.entry(skill)
    shown = skills.version(skill, query["version"]) if query.get("version") else entry.version
    behaviour = shown.behaviour
    registered = set(ctx.project.skills.values_list("name", flat=True))
    can_ask = approvers.has_second_approver(ctx.project, ctx.actor.user)
    return ctx.render(
        "registry/definition.html",
        **_health(ctx, name),
        **_comparison(ctx, skill, len(entry.labels)),
        **_history(ctx, skill),
        skill=skill,
        listed=entry,
        release=entry.release,
        shown=shown,
        adopted=shown.is_adopted,
        behaviour=behaviour,
        advice=explanations.describe_warnings(
            checks.check(name, behaviour.description, checks.live_descriptions(ctx.project))
        ),
        idempotency=IDEMPOTENCY.get(behaviour.idempotency or ""),
        dependencies=[(other, other in registered) for other in behaviour.depends_on],
        schemas=_schemas(behaviour),
        others=[
            (diff.LABELS[field], value)
            for field in ("instructions", "aliases", "hints", "extra")
            if (value := getattr(behaviour, field))
        ],
        versions=skill.versions.defer("definition").select_related("registered_by").order_by("-id"),
        evals=_evals(ctx, skill),
        released=skills.ever_released(skill),
        rolled_back=skills.rollback_times(skill),
        levels=[(level, risk.MEANINGS[level]) for level in risk.RATINGS],
        needs_approval=risk.needs_approval(entry.release.risk)
        and (can_ask or entry.release.risk == Risk.HIGH),
        unconfirmed=can_ask and exposure.awaits_confirmation(entry.release),
    )


def _evals(ctx: PageContext, skill: Skill) -> dict[int, Run]:
    """Each version's latest."""
    found = runs.for_project(ctx.project).filter(versions__skill=skill).annotate(version_id=F("versions"))
    return {run.version_id: run for run in found.order_by("id")}


def _schemas(behaviour: Behaviour) -> list[dict[str, Any]]:
    made = []
    for field in ("parameters", "result_schema"):
        schema = getattr(behaviour, field)
        rows, cut = schema_table.rows(schema or {})
        made.append({"field": field, "title": diff.LABELS[field], "raw": schema, "rows": rows, "cut": cut})
    return made


def _health(ctx: PageContext, name: str) -> dict[str, Any]:
    scope = ctx.scope.replace(skill=name)
    try:
        bar = parallel.start(filter_bar.build, ctx, skill=name, without=("version",))
        before = parallel.start(metrics.total, scope.previous, metrics.HEADLINE_COUNTS)
        now = metrics.total(scope, metrics.HEADLINE_COUNTS)
        tiles = headline.build(ctx, now, before.result(), skill=name) if now.calls else []
        return {"filters": bar.result(), "tiles": tiles}
    except Unavailable:
        return {"no_health": True}


def _comparison(ctx: PageContext, skill: Skill, versions: int) -> dict[str, Any]:
    # `from` and `to` are the period's.
    query = ctx.request.GET
    if versions < 2:
        return {}
    old, new = skills.versions_to_compare(skill, query.get("old", ""), query.get("new", ""))
    return {
        "old": old,
        "new": new,
        "diff": diff.compare(old.behaviour if old else None, new.behaviour),
        "beside_comparison": [(name, value) for name, value in query.items() if name not in ("old", "new")],
    }


def _history(ctx: PageContext, skill: Skill) -> dict[str, Any]:
    entries = ctx.project.audit_entries.filter(subject=skill.subject).order_by("-id")
    if cursor := ctx.request.GET.get("cursor"):
        if not cursor.isdecimal() or len(cursor) > 18:
            raise InvalidRequest(_("This address has an unusable value for: %s") % "cursor")
        entries = entries.filter(id__lt=int(cursor))
    found = list(entries[: HISTORY + 1])
    return {
        "history": [audit_rows.build_row(ctx, one) for one in found[:HISTORY]],
        "next_cursor": found[HISTORY - 1].id if len(found) > HISTORY else None,
    }


def _unregistered(ctx: PageContext, name: str) -> HttpResponse:
    try:
        seen = drift.versions_seen(ctx.scope.replace(skill=name)).get(name, {})
    except Unavailable:
        seen = {}
    known = {one.casefold(): one for one in ctx.project.skills.values_list("name", flat=True)}
    response = ctx.render(
        "registry/unregistered.html",
        name=name,
        stats=metrics.combine(seen.values()),
        obstacle=drift.why_unregistrable(name, drift.most_called(seen) if seen else ""),
        adoption=registry_drift.adoption(ctx),
        similar=[known[one] for one in difflib.get_close_matches(name[: names.MAX_LENGTH].casefold(), known)],
        server=addresses.base_url_for(ctx.request),
    )
    response.status_code = 404
    return response
