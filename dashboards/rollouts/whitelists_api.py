"""Reading a list of users without saving it."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.rollouts.serializers import Columned, GovernedView, UserIds
from skillops.api.paging import validated
from skillops.core.errors import InvalidRequest
from skillops.registry import skills
from skillops.rollouts import list_previews
from skillops.rollouts.whitelists import id_lists


class WhitelistDraftSerializer(Columned):
    skill = serializers.CharField(default="", allow_blank=True, max_length=200)
    group = serializers.CharField(
        default="", allow_blank=True, max_length=200, help_text="It need not exist."
    )
    whitelist = UserIds(required=False)
    members = UserIds(required=False, help_text="Another name for `whitelist`, as a group's route has it.")
    groups = serializers.ListField(
        child=serializers.CharField(max_length=200, allow_blank=True),
        required=False,
        max_length=100,
        help_text="The groups that a skill's whitelist would name, which bear on `needs_approval`.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if bool(attrs["skill"]) == bool(attrs["group"]):
            raise InvalidRequest(_("Name either a skill or a group."), field="skill")
        if ("whitelist" in attrs) == ("members" in attrs):
            raise InvalidRequest(
                _("Give the user ids as either `whitelist` or `members`."), field="whitelist"
            )
        field = "whitelist" if "whitelist" in attrs else "members"
        return attrs | {"reading": id_lists.parse(attrs[field], column=attrs["column"], field=field)}


def _texts(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), **options)


class WhitelistPreviewSerializer(serializers.Serializer):
    ids = _texts(help_text="The whole list that results.")
    added = _texts()
    removed = _texts()
    never_seen = _texts(
        allow_null=True, help_text="In no trace of the project. Null while ClickHouse is down."
    )
    notes = _texts(help_text="What was skipped or assumed.")
    needs_approval = serializers.BooleanField(
        help_text="Whether the additions would wait for a second person."
    )
    revision = serializers.IntegerField(
        help_text="Of the skill or group. Send it with `ids`, so that saving undoes nobody's later change."
    )


class Preview(GovernedView):
    @extend_schema(tags=["rollouts"], request=WhitelistDraftSerializer, responses=WhitelistPreviewSerializer)
    def post(self, request: Request) -> Response:
        """What saving these users as a skill's whitelist, or as a group, would do. It changes nothing."""
        body = validated(WhitelistDraftSerializer, request.data)
        if body["group"]:
            preview = list_previews.for_group(self.project, body["group"], body["reading"], body["mode"])
        else:
            groups = [name for name in body["groups"] if name] if "groups" in body else None
            skill = skills.named(self.project, body["skill"])
            preview = list_previews.for_skill(skill, body["reading"], body["mode"], groups)
        return Response(WhitelistPreviewSerializer(preview).data)
