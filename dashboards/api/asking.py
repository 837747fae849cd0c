"""What the routes that change exposure share: their common fields, and their answer."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.response import Response

from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.rollouts.gate import Ask, Result


class Reasoned(serializers.Serializer):
    reason = serializers.CharField(default="", allow_blank=True, max_length=2000)


class Asking(Reasoned):
    revision = serializers.IntegerField(
        required=False,
        help_text="The skill's `revision` as you read it. If it has changed, the answer is 409.",
    )


class HeldSerializer(serializers.Serializer):
    change_id = serializers.IntegerField()
    applied = serializers.BooleanField(help_text="Whether a part that reduces exposure took effect at once.")
    detail = serializers.CharField()


@extend_schema_field({"oneOf": [{"type": "array", "items": {"type": "string"}}, {"type": "string"}]})
class UserIds(serializers.Field):
    """A list, or text or a file as people have them. `whitelists.read` makes sense of it."""

    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> list[str]:
        return sorted(value)


class GovernedView(ProjectView):
    to_write = Right.EDIT

    def ask(self, name: str, body: dict[str, Any]) -> Ask:
        return Ask(self.actor, name, body["reason"], body.get("revision"))


def held(result: Result) -> Response | None:
    """The answer to a request that waits for approval."""
    if result.change is None:
        return None
    detail = (
        _("What reduces exposure took effect. The rest waits for another person's approval.")
        if result.applied
        else _("This waits for another person's approval.")
    )
    return Response({"change_id": result.change.pk, "applied": result.applied, "detail": detail}, 202)
