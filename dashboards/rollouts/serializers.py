"""Request fields and responses shared by the routes that change a release or a group."""

from collections.abc import Sequence
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, IntegerField
from rest_framework.response import Response

from dashboards.registry.serializers import ReasonSerializer
from skillops.api.fields import OptionalTextField, StringListField
from skillops.core.errors import InvalidRequest
from skillops.rollouts import summaries
from skillops.rollouts.approval_gate import ActionResult
from skillops.rollouts.approvals import briefings
from skillops.rollouts.whitelists import id_lists


class RevisionSerializer(ReasonSerializer):
    revision = IntegerField(
        required=False,
        help_text="The skill's `revision` as you read it. If the skill has changed since, the answer is 409.",
    )


class EnvironmentBody(serializers.Serializer):
    environment = OptionalTextField(
        help_text="Whose release to change. Default: the token's environment, or else production."
    )


class ActionSerializer(RevisionSerializer, EnvironmentBody):
    """What every action on one environment's release takes."""


class OutcomeSerializer(serializers.Serializer):
    detail = CharField(required=False, help_text="A message for the user, if there is anything to add.")
    voided_changes = serializers.ListField(
        child=IntegerField(),
        help_text="The ids of the pending change requests that this action made void.",
    )
    notes = StringListField(help_text="What was skipped or assumed while reading the user ids.")


class AwaitingApprovalSerializer(OutcomeSerializer):
    change_id = IntegerField()
    applied = BooleanField(
        help_text="Whether part of the change took effect at once, as it reduces exposure."
    )
    detail = CharField()


@extend_schema_field({"oneOf": [{"type": "array", "items": {"type": "string"}}, {"type": "string"}]})
class UserIdsField(serializers.Field):
    """User ids as a list, pasted text or a file. The value stays raw until `id_lists.parse` reads it."""

    def get_value(self, dictionary: Any) -> Any:
        """A form may send a text box and a file under one name. If both are empty, the list is empty."""
        if not isinstance(dictionary, QueryDict) or self.field_name not in dictionary:
            return super().get_value(dictionary)
        parts = dictionary.getlist(str(self.field_name))
        non_empty_parts = [part for part in parts if not isinstance(part, str) or part.strip()]
        if all(isinstance(part, str) for part in non_empty_parts):
            return "\n".join(non_empty_parts)
        if len(non_empty_parts) > 1:
            raise InvalidRequest(
                _("Send either pasted ids or one file. To use the file, empty the text box."),
                field=str(self.field_name),
            )
        return non_empty_parts[0]

    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> list[str]:
        return sorted(value)


class IdListOptions(serializers.Serializer):
    column = OptionalTextField(
        max_length=200,
        help_text="A table's column of ids: its header, or its number from 1. `*` takes every value.",
    )
    mode = serializers.ChoiceField(
        id_lists.MODES,
        default="replace",
        help_text="Whether the ids replace the saved list, are added to it or are removed from it.",
    )


def outcome_fields(result: ActionResult, notes: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of `OutcomeSerializer`. Pages show `detail` after they reload."""
    void_notes = [_("This made %s void.") % summaries.mention(change) for change in result.voided]
    fields = {"voided_changes": [change.pk for change in result.voided], "notes": list(notes)}
    detail = " ".join(filter(None, [result.note, *void_notes]))
    return fields | {"detail": detail} if detail else fields


def awaiting_approval_response(result: ActionResult, notes: Sequence[str] = ()) -> Response | None:
    """The 202 response if the action became a change request. None if it did not."""
    if result.change is None:
        return None
    message = (
        _("What reduces exposure took effect. The rest waits for another person's approval.")
        if result.applied
        else _("This waits for another person's approval.")
    )
    fields = outcome_fields(result, notes)
    detail = " ".join(filter(None, [message, fields.get("detail"), *briefings.advice(result.change)]))
    return Response(
        fields | {"change_id": result.change.pk, "applied": result.applied, "detail": detail}, 202
    )
