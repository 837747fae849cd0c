"""The case pages: the list with one case open, and a sample of recorded requests to label."""

from typing import Any

from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.accounts import audit
from skillops.core.errors import Unavailable
from skillops.quality.evals import case_fields, case_suggestions, cases, runs

PAGE_SIZE = 50


class CasesPageQuery(serializers.Serializer):
    skill = Text()
    kind = Text()
    q = Text()
    case = serializers.IntegerField(required=False, min_value=0, max_value=2**63 - 1)


@page("review")
def case_list(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.query(CasesPageQuery)
    counts = cases.counts_by_skill(project)
    search = {name: query[name] for name in ("skill", "kind", "q")}
    shown, next_cursor = ctx.paged(cases.search(project, **search), PAGE_SIZE)
    return ctx.render(
        "cases/list.html",
        **(_open_case(ctx, query["case"]) if "case" in query else {}),
        search=search,
        page=shown,
        next_cursor=next_cursor,
        total=project.cases.count(),
        counts=counts,
        unregistered={row.skill for row in counts if not row.registered},
        failing={case.pk for case, _chosen in runs.failing_cases(project)},
    )


def _open_case(ctx: PageContext, case_id: int) -> dict[str, Any]:
    case = cases.get(ctx.project, case_id)
    try:
        similar = case_suggestions.similar(case)
    except Unavailable:
        similar = None
    json_fields = {
        name: case_fields.json_line(value)
        for name in ("history", "candidates")
        if (value := getattr(case, name))
    }
    # The form sends this back, so that saving keeps what others have changed in the meantime.
    base = case_fields.json_line(audit.snapshot(case, case_fields.FIELDS))
    return {"case": case, "base": base, "json_fields": json_fields, "similar": similar}


@page("review")
def sample(ctx: PageContext) -> HttpResponse:
    offers = case_suggestions.sample(ctx.project)
    skills = cases.known_skills(ctx.project, [offer["skill"] for offer in offers])
    return ctx.render("cases/sample.html", offers=offers, skills=skills)
