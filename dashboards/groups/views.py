"""The page of groups, with the rollouts that use each."""

from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.registry.release import INTERNAL_GROUP
from skillops.rollouts import groups
from skillops.rollouts.approvals import change_requests


class GroupsPageQuery(serializers.Serializer):
    group = Text("The group to edit.")


@page("rollouts")
def groups_page(ctx: PageContext) -> HttpResponse:
    project, selected = ctx.project, ctx.query(GroupsPageQuery)["group"]
    if selected not in ("", INTERNAL_GROUP):
        groups.named(project, selected)  # raises NotFound
    saved = dict(project.user_groups.values_list("name", "members"))
    members: dict[str, list[str]] = {INTERNAL_GROUP: [], **saved}
    releases = {skill.name: skill.release for skill in project.skills.all()}
    rows = [
        {
            "name": name,
            "size": len(ids),
            "internal": name == INTERNAL_GROUP,
            # Every skill uses the internal group by default, so for it only running rollouts are listed.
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
        selected=selected,
        ids=members.get(selected, []),
        pending=change_requests.pending(project).filter(skill=None),
    )
