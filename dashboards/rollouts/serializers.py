"""What the routes that change exposure share: their common fields, and their answer."""

from collections.abc import Sequence
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.response import Response

from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.parsing import BodyLimits
from skillops.core.errors import InvalidRequest
from skillops.rollouts import summaries
from skillops.rollouts.approval_gate import ActionRequest, ActionResult
from skillops.rollouts.approvals import briefings
from skillops.rollouts.whitelists import id_lists


class ReasonField(serializers.Serializer):
    reason = serializers.CharField(default="", allow_blank=True, max_length=2000)


class Asking(ReasonField):
    revision = serializers.IntegerField(
        required=False,
        help_text="The skill's `revision` as you read it. If it has changed, the answer is 409.",
    )


class OutcomeSerializer(serializers.Serializer):
    detail = serializers.CharField(required=False, help_text="What else you should know, if anything.")
    voided_changes = serializers.ListField(
        child=serializers.IntegerField(), help_text="The pending requests that this made void."
    )
    notes = serializers.ListField(
        child=serializers.CharField(), help_text="What was left out or assumed in reading the user ids."
    )


class HeldSerializer(OutcomeSerializer):
    change_id = serializers.IntegerField()
    applied = serializers.BooleanField(help_text="Whether a part that reduces exposure took effect at once.")
    detail = serializers.CharField()


@extend_schema_field({"oneOf": [{"type": "array", "items": {"type": "string"}}, {"type": "string"}]})
class UserIdsField(serializers.Field):
    """A list, or text or a file as people have them. `whitelists.examine` makes sense of it."""

    def get_value(self, dictionary: Any) -> Any:
        """A form may have a text box and a file under one name. With both empty, it means nobody."""
        if not isinstance(dictionary, QueryDict) or self.field_name not in dictionary:
            return super().get_value(dictionary)
        parts = dictionary.getlist(str(self.field_name))
        filled = [part for part in parts if not isinstance(part, str) or part.strip()]
        if all(isinstance(part, str) for part in filled):
            return "\n".join(filled)
        if len(filled) > 1:
            raise InvalidRequest(
                _("Send either pasted ids or one file. To use the file, empty the text box."),
                field=str(self.field_name),
            )
        return filled[0]

    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> list[str]:
        return sorted(value)


class IdListOptions(serializers.Serializer):
    column = serializers.CharField(
        default="",
        allow_blank=True,
        max_length=200,
        help_text="Which column of a table: its header, or its number from 1. `*` takes every value.",
    )
    mode = serializers.ChoiceField(
        id_lists.MODES, default="replace", help_text="What the given ids do to the saved list."
    )


class GovernanceView(ProjectView):
    write_right = Right.EDIT
    body_limits = BodyLimits(2 * id_lists.MAX_MIB, 2 * id_lists.MAX_VALUES)

    def ask(self, name: str, body: dict[str, Any]) -> ActionRequest:
        return ActionRequest(self.actor, name, body["reason"], body.get("revision"))


def outcome(result: ActionResult, notes: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of `OutcomeSerializer`. Pages show `detail` after they reload."""
    said = [result.note, *(_("This made %s void.") % summaries.mention(one) for one in result.voided)]
    found = {"voided_changes": [one.pk for one in result.voided], "notes": list(notes)}
    return found | {"detail": " ".join(filter(None, said))} if any(said) else found


def held(result: ActionResult, notes: Sequence[str] = ()) -> Response | None:
    """The answer to a request that waits for approval."""
    if result.change is None:
        return None
    waits = (
        _("What reduces exposure took effect. The rest waits for another person's approval.")
        if result.applied
        else _("This waits for another person's approval.")
    )
    answer = outcome(result, notes)
    detail = " ".join(filter(None, [waits, answer.get("detail"), *briefings.advice(result.change)]))
    return Response(
        answer | {"change_id": result.change.pk, "applied": result.applied, "detail": detail}, 202
    )
