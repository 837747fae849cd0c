"""Shared groups of end users, and the rollouts that name them."""

import heapq
from collections.abc import Collection

from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.registry.release import INTERNAL_GROUP
from skillops.rollouts.approvals import change_requests
from skillops.rollouts.groups import named
from skillops.rollouts.models import Change

SHOWN = 100


def excerpt(ids: Collection[str]) -> dict[str, object]:
    """For rollouts/id_list.html. A list may hold 100,000 ids, and a page never does."""
    return {"count": len(ids), "first": heapq.nsmallest(SHOWN, ids), "more": max(0, len(ids) - SHOWN)}


@page("rollouts")
def groups(ctx: PageContext) -> HttpResponse:
    project, chosen = ctx.project, ctx.request.GET.get("group", "")
    if chosen not in ("", INTERNAL_GROUP):
        named(project, chosen)
    saved = dict(project.user_groups.values_list("name", "members"))
    members: dict[str, list[str]] = {INTERNAL_GROUP: [], **saved}
    releases = {skill.name: skill.release for skill in project.skills.all()}
    rows = [
        {
            "name": name,
            "size": len(ids),
            "internal": name == INTERNAL_GROUP,
            # Every skill names the internal group unless told otherwise, so only its rollouts are listed.
            "skills": [
                (skill, bool(release.candidate))
                for skill, release in releases.items()
                if name in release.named_groups and (release.candidate or name != INTERNAL_GROUP)
            ],
        }
        for name, ids in members.items()
    ]
    return ctx.render(
        "groups/page.html",
        rows=rows,
        chosen=chosen,
        ids=excerpt(members.get(chosen, [])),
        waiting=change_requests.in_project(project).filter(state=Change.State.PENDING, skill=None),
    )
