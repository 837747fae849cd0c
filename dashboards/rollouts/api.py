"""The API for changing who runs which version of a skill."""

from collections.abc import Sequence
from typing import Any, ClassVar

from django.http import QueryDict
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.html import parse_html_list

from dashboards.common.api_views import GovernanceView
from dashboards.registry.serializers import LimitsSerializer, ReleaseSerializer, SkillSerializer
from dashboards.rollouts.serializers import (
    AwaitingApprovalSerializer,
    IdListOptions,
    OutcomeSerializer,
    RevisionSerializer,
    UserIdsField,
    awaiting_approval_response,
    outcome_fields,
)
from skillops.api.fields import OptionalTextField, StringListField
from skillops.api.paging import Paging, page, page_schema, validated
from skillops.core.errors import InvalidRequest
from skillops.definitions import risk
from skillops.registry import skills
from skillops.registry.release import Action, Stage, Step
from skillops.rollouts import control, forecasts, summaries
from skillops.rollouts.approval_gate import ActionRequest, ActionResult
from skillops.rollouts.models import Event
from skillops.rollouts.whitelists import id_lists

TAGS = ["rollouts"]


class ChangedSkillSerializer(SkillSerializer, OutcomeSerializer):
    """The skill after the request."""


RESPONSES = {200: ChangedSkillSerializer, 202: AwaitingApprovalSerializer}


class NextStepSerializer(serializers.Serializer):
    stage = serializers.ChoiceField(Stage.values)
    percent = serializers.DecimalField(
        max_digits=5,
        decimal_places=2,
        min_value=0,
        max_value=100,
        required=False,
        allow_null=True,
        help_text="For the stage `percent`.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        percent = attrs.get("percent") if attrs["stage"] == Stage.PERCENT else 0
        if attrs["stage"] == Stage.FULL and attrs.get("percent") not in (None, 0, 100):
            problem = _("The stage “full” reaches everyone. For a percentage, use the stage “percent”.")
            raise serializers.ValidationError({"percent": problem})
        if percent is None:
            raise serializers.ValidationError({"percent": _("This stage needs a percentage from 0 to 100.")})
        return attrs | {"step": Step(attrs["stage"], float(percent))}


class AudienceSerializer(RevisionSerializer, IdListOptions):
    whitelist = UserIdsField(
        required=False, help_text="User ids, applied as `mode` says. If absent, the saved ones stay."
    )
    groups = serializers.ListField(
        child=serializers.CharField(max_length=200, allow_blank=True), required=False, max_length=100
    )
    internal_group = serializers.CharField(required=False, allow_blank=True, max_length=200)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        parsed = id_lists.parse(attrs.get("whitelist", []), column=attrs["column"])
        ids = parsed.ids if "whitelist" in attrs else None
        # A form always sends one blank group, so that "none ticked" differs from "leave them as they are".
        groups = [name for name in attrs["groups"] if name] if "groups" in attrs else None
        return super().validate(attrs) | {
            "audience": control.Audience(ids, groups, attrs.get("internal_group"), attrs["mode"]),
            "notes": parsed.notes,
        }


class PlanField(serializers.ListField):
    def get_value(self, dictionary: Any) -> Any:
        """A form sends a blank `plan` beside `plan[0]stage` and so on, so that it can send an empty plan."""
        if isinstance(dictionary, QueryDict) and dictionary.getlist("plan") == [""]:
            return parse_html_list(dictionary, prefix="plan", default=[])
        return super().get_value(dictionary)


class RolloutSerializer(AudienceSerializer, NextStepSerializer):
    version = serializers.CharField(default="", max_length=200, help_text="Default: the present candidate.")
    plan = PlanField(
        child=NextStepSerializer(),
        required=False,
        max_length=20,
        help_text="Further steps. One approval covers them all, and `advance` takes the next.",
    )
    limits = LimitsSerializer(
        required=False, help_text="An absent limit stays as it is. A new candidate's limits start at 3."
    )


def roll_out_arguments(body: dict[str, Any]) -> dict[str, Any]:
    """A validated `RolloutSerializer` as arguments for `control.roll_out` or `forecasts.roll_out`."""
    plan = [planned["step"] for planned in body["plan"]] if "plan" in body else None
    return {name: body.get(name) for name in ("version", "step", "audience", "limits")} | {"plan": plan}


class AdvanceSerializer(RevisionSerializer, NextStepSerializer):
    stage = serializers.ChoiceField(
        Stage.values, required=False, help_text="The step to take. If it was taken already, nothing happens."
    )
    version = serializers.CharField(
        default="", max_length=200, help_text="If this version is not being rolled out, the answer is 409."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("percent") is not None:
            attrs.setdefault("stage", Stage.PERCENT.value)
        return super().validate(attrs) if "stage" in attrs else attrs


class RollbackSerializer(RevisionSerializer):
    version = serializers.CharField(
        default="", max_length=200, help_text="The version to withdraw. Default: the candidate."
    )


@extend_schema_serializer(component_name="Asking")
class SwitchSerializer(RevisionSerializer):
    pass


class RatingSerializer(RevisionSerializer):
    risk = serializers.ChoiceField([level.value for level in risk.RATINGS])


class WhitelistSerializer(serializers.Serializer):
    whitelist = UserIdsField()
    groups = UserIdsField()
    internal_group = serializers.CharField()
    whitelist_off = serializers.BooleanField()


class EventSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    at = serializers.DateTimeField()
    action = serializers.CharField()
    summary = serializers.SerializerMethodField()
    actor = serializers.CharField(source="entry.actor")
    reason = serializers.CharField(source="entry.reason")
    change_id = serializers.IntegerField(allow_null=True)
    details = serializers.JSONField(source="entry.details")
    release = ReleaseSerializer(read_only=True, help_text="The release after this event.")

    def get_summary(self, event: Event) -> str:
        return summaries.event(event)


class ReleaseView(GovernanceView):
    def action_request(self, name: str, body: dict[str, Any]) -> ActionRequest:
        return ActionRequest(self.actor, name, body["reason"], body.get("revision"))

    def respond(self, name: str, result: ActionResult, notes: Sequence[str] = ()) -> Response:
        return awaiting_approval_response(result, notes) or Response(
            {**SkillSerializer(skills.named(self.project, name)).data, **outcome_fields(result, notes)}
        )


class Rollout(ReleaseView):
    @extend_schema(tags=TAGS, request=RolloutSerializer, responses=RESPONSES)
    def post(self, request: Request, name: str) -> Response:
        """Start a rollout, or move it to another stage."""
        body = validated(RolloutSerializer, request.data)
        result = control.roll_out(self.action_request(name, body), **roll_out_arguments(body))
        return self.respond(name, result, body["notes"])


class Advance(ReleaseView):
    @extend_schema(tags=TAGS, request=AdvanceSerializer, responses=RESPONSES)
    def post(self, request: Request, name: str) -> Response:
        """Take the next step of the plan."""
        body = validated(AdvanceSerializer, request.data)
        result = control.advance(
            self.action_request(name, body), to=body.get("step"), version=body["version"]
        )
        return self.respond(name, result)


class Rollback(ReleaseView):
    @extend_schema(tags=TAGS, request=RollbackSerializer, responses=ChangedSkillSerializer)
    def post(self, request: Request, name: str) -> Response:
        """Withdraw `version`, or without it drop the candidate. Withdrawing it again does nothing."""
        body = validated(RollbackSerializer, request.data)
        return self.respond(name, control.roll_back(self.action_request(name, body), body["version"]))


class Switch(ReleaseView):
    switch: ClassVar[Action] = Action.PAUSE  # each route sets its own

    @extend_schema(tags=TAGS, request=SwitchSerializer, responses=RESPONSES)
    def post(self, request: Request, name: str) -> Response:
        """Switching off takes effect at once. Switching a high-risk skill back on may wait for approval."""
        body = validated(SwitchSerializer, request.data)
        return self.respond(name, control.switch(self.action_request(name, body), self.switch))


class Rating(ReleaseView):
    @extend_schema(tags=TAGS, request=RatingSerializer, responses=RESPONSES)
    def post(self, request: Request, name: str) -> Response:
        """Rate the skill's risk. Lowering it from high or unrated waits for approval."""
        body = validated(RatingSerializer, request.data)
        return self.respond(name, control.rate(self.action_request(name, body), body["risk"]))


class Whitelist(ReleaseView):
    @extend_schema(tags=TAGS, responses=WhitelistSerializer)
    def get(self, request: Request, name: str) -> Response:
        """Who is on the whitelist."""
        return Response(WhitelistSerializer(skills.named(self.project, name).release).data)

    @extend_schema(tags=TAGS, request=AudienceSerializer, responses=RESPONSES)
    def post(self, request: Request, name: str) -> Response:
        """Change the whitelist's users or groups. Removals take effect at once."""
        body = validated(AudienceSerializer, request.data)
        result = control.set_audience(self.action_request(name, body), body["audience"])
        return self.respond(name, result, body["notes"])


class History(GovernanceView):
    @extend_schema(tags=TAGS, parameters=[Paging], responses=page_schema(EventSerializer))
    def get(self, request: Request, name: str) -> Response:
        """What has happened to the skill's release, newest first."""
        events = skills.named(self.project, name).events.select_related("entry")
        return page(request, events.order_by("-id"), EventSerializer)


class WhitelistDraftSerializer(IdListOptions):
    skill = OptionalTextField(max_length=200)
    group = OptionalTextField(max_length=200, help_text="A group's name. It need not exist yet.")
    whitelist = UserIdsField(required=False)
    members = UserIdsField(
        required=False, help_text="An alias of `whitelist`, to match the route for groups."
    )
    groups = serializers.ListField(
        child=serializers.CharField(max_length=200, allow_blank=True),
        required=False,
        max_length=100,
        help_text="The groups that the skill's whitelist would include. They affect `needs_approval`.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if bool(attrs["skill"]) == bool(attrs["group"]):
            raise InvalidRequest(_("Name either a skill or a group."), field="skill")
        if ("whitelist" in attrs) == ("members" in attrs):
            raise InvalidRequest(
                _("Give the user ids as either `whitelist` or `members`."), field="whitelist"
            )
        field = "whitelist" if "whitelist" in attrs else "members"
        return attrs | {"parsed": id_lists.parse(attrs[field], column=attrs["column"], field=field)}


class WhitelistPreviewSerializer(serializers.Serializer):
    ids = StringListField(help_text="The whole list after saving.")
    added = StringListField()
    removed = StringListField()
    never_seen = StringListField(
        allow_null=True, help_text="Ids that are in no trace of the project. Null while ClickHouse is down."
    )
    notes = StringListField(help_text="What was skipped or assumed.")
    needs_approval = serializers.BooleanField(
        help_text="Whether the additions would wait for a second person."
    )
    revision = serializers.IntegerField(
        help_text="Of the skill or group. Send it with `ids`, so that saving cannot undo a later change."
    )


class WhitelistPreview(GovernanceView):
    @extend_schema(tags=["rollouts"], request=WhitelistDraftSerializer, responses=WhitelistPreviewSerializer)
    def post(self, request: Request) -> Response:
        """Preview saving these user ids as a skill's whitelist or as a group. Nothing is changed."""
        body = validated(WhitelistDraftSerializer, request.data)
        if body["group"]:
            preview = forecasts.group_edit(self.project, body["group"], body["parsed"], body["mode"])
        else:
            groups = [name for name in body["groups"] if name] if "groups" in body else None
            skill = skills.named(self.project, body["skill"])
            preview = forecasts.whitelist_edit(skill, body["parsed"], body["mode"], groups)
        return Response(WhitelistPreviewSerializer(preview).data)
