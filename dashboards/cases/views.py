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
    case_page, next_cursor = ctx.paged(cases.search(project, **search), PAGE_SIZE)
    return ctx.render(
        "cases/list.html",
        **(_open_case_context(ctx, query["case"]) if "case" in query else {}),
        search=search,
        cases=case_page,
        next_cursor=next_cursor,
        case_count=project.cases.count(),
        counts_by_skill=counts,
        unregistered_skills={row.skill for row in counts if not row.registered},
        failing_case_ids={case.pk for case, _chosen in runs.failing_cases(project)},
    )


def _open_case_context(ctx: PageContext, case_id: int) -> dict[str, Any]:
    case = cases.get(ctx.project, case_id)
    try:
        similar_requests = case_suggestions.similar(case)
    except Unavailable:
        similar_requests = None
    json_fields = {
        name: case_fields.json_line(value)
        for name in ("history", "candidates")
        if (value := getattr(case, name))
    }
    # The form sends this back, so that saving keeps what others have changed in the meantime.
    case_as_read = case_fields.json_line(audit.snapshot(case, case_fields.FIELDS))
    form_context = {"case": case, "case_as_read": case_as_read, "json_fields": json_fields}
    return form_context | {"similar_requests": similar_requests}


@page("review")
def sample(ctx: PageContext) -> HttpResponse:
    recorded_requests = case_suggestions.sample(ctx.project)
    skill_names = cases.known_skills(ctx.project, [recorded["skill"] for recorded in recorded_requests])
    return ctx.render("cases/sample.html", recorded_requests=recorded_requests, skill_names=skill_names)
