"""The page of groups, with the rollouts that use each group."""

from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.registry import environments
from skillops.registry.release import INTERNAL_GROUP
from skillops.rollouts import groups
from skillops.rollouts.approvals import change_requests


class GroupsPageQuery(serializers.Serializer):
    group = Text("The group to edit.")


@page("rollouts")
def groups_page(ctx: PageContext) -> HttpResponse:
    project, selected_group = ctx.project, ctx.query(GroupsPageQuery)["group"]
    if selected_group not in ("", INTERNAL_GROUP):
        groups.named(project, selected_group)  # raises NotFound
    saved_members = dict(project.user_groups.values_list("name", "members"))
    members_by_group: dict[str, list[str]] = {INTERNAL_GROUP: [], **saved_members}
    releases = [(skill, skill.release) for skill in environments.every_release(project)]
    rows = [
        {
            "name": name,
            "size": len(ids),
            "is_internal": name == INTERNAL_GROUP,
            # Every skill uses the internal group by default, so that group lists only running rollouts.
            "skills": [
                (skill, bool(release.candidate))
                for skill, release in releases
                if name in release.named_groups and (release.candidate or name != INTERNAL_GROUP)
            ],
        }
        for name, ids in members_by_group.items()
    ]
    return ctx.render(
        "groups/page.html",
        rows=rows,
        selected_group=selected_group,
        ids=members_by_group.get(selected_group, []),
        pending_requests=change_requests.pending(project).filter(skill=None),
    )
