"""The project's cases with one of them open, and the sample to label."""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.common.pages import PageContext, page
from skillops.accounts import audit
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.quality.evals import case_fields, case_suggestions, cases, runs, skill_names

ROWS = 50


@page("review")
def listing(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.request.GET
    sets = cases.counts_by_skill(project)
    search = {name: query.get(name, "") for name in ("skill", "kind", "q")}
    shown, next_cursor = ctx.paged(cases.search(project, **search), ROWS)
    return ctx.render(
        "cases/list.html",
        **_opened(ctx),
        search=search,
        page=shown,
        next_cursor=next_cursor,
        total=project.cases.count(),
        sets=sets,
        unregistered={one.skill for one in sets if not one.registered},
        failing={case.pk for case, _chosen in runs.failing_cases(project)},
    )


def _opened(ctx: PageContext) -> dict[str, Any]:
    if not (number := ctx.request.GET.get("case", "")):
        return {}
    if not number.isdecimal() or len(number) > 18:
        raise InvalidRequest(_("This address has an unusable value for: %s") % "case")
    case = cases.get(ctx.project, int(number))
    try:
        similar = case_suggestions.similar(case)
    except Unavailable:
        similar = None
    typed = {
        name: case_fields.one_line(value)
        for name in ("history", "candidates")
        if (value := getattr(case, name))
    }
    base = case_fields.one_line(audit.snapshot(case, case_fields.FIELDS))
    return {"case": case, "base": base, "typed": typed, "similar": similar}


@page("review")
def sample(ctx: PageContext) -> HttpResponse:
    offers = case_suggestions.sample(ctx.project)
    skills = skill_names.known_skills(ctx.project, [one["skill"] for one in offers])
    return ctx.render("cases/sample.html", offers=offers, skills=skills)
