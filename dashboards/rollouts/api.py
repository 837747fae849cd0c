"""The API for changing who runs which version of a skill."""

from dataclasses import replace
from typing import Any, ClassVar

from django.http import QueryDict
from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, IntegerField
from rest_framework.response import Response
from rest_framework.utils.html import parse_html_list

from dashboards.common.api_views import FeatureView, GovernanceView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import EnvironmentOption
from dashboards.registry.serializers import (
    LimitsSerializer,
    ReasonSerializer,
    ReleaseSerializer,
    SkillSerializer,
)
from dashboards.rollouts.serializers import (
    ActionSerializer,
    AwaitingApprovalSerializer,
    EnvironmentBody,
    IdListOptions,
    OutcomeSerializer,
    RevisionSerializer,
    UserIdsField,
    awaiting_approval_response,
    outcome_fields,
)
from skillops.api.fields import OptionalTextField, StringListField
from skillops.core import environment_names
from skillops.core.errors import InvalidRequest
from skillops.definitions import risk
from skillops.guard import promotion
from skillops.registry import environments
from skillops.registry.release import Action, Stage, Step
from skillops.rollouts import control, environment_control, forecasts, lookups, summaries
from skillops.rollouts.approval_gate import ActionRequest, ActionResult
from skillops.rollouts.models import Event
from skillops.rollouts.whitelists import id_lists


class ChangedSkillSerializer(SkillSerializer, OutcomeSerializer):
    """The skill after the request."""


RELEASE_CHANGE_RESPONSES = {200: ChangedSkillSerializer, 202: AwaitingApprovalSerializer}


class RequestedStepSerializer(serializers.Serializer):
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


class PlannedStepSerializer(RequestedStepSerializer):
    min_minutes = IntegerField(
        min_value=0,
        max_value=90 * 24 * 60,
        required=False,
        allow_null=True,
        help_text="The least time at this step. With a minimum, a healthy rollout moves on by itself.",
    )
    min_users = IntegerField(
        min_value=0,
        max_value=10**9,
        required=False,
        allow_null=True,
        help_text="How many end users the candidate must serve at this step. With only `min_minutes`, 50.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        attrs = super().validate(attrs)
        minimums = attrs.get("min_minutes") or 0, attrs.get("min_users") or 0
        return attrs | {"step": Step(attrs["step"].stage, attrs["step"].percent, *minimums)}


class AudienceSerializer(ActionSerializer, IdListOptions):
    whitelist = UserIdsField(
        required=False, help_text="User ids, applied as `mode` says. If absent, the saved ids stay."
    )
    groups = serializers.ListField(
        child=CharField(max_length=200, allow_blank=True), required=False, max_length=100
    )
    internal_group = CharField(required=False, allow_blank=True, max_length=200)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        id_list = id_lists.parse(attrs.get("whitelist", []), column=attrs["column"])
        ids = id_list.ids if "whitelist" in attrs else None
        # A form always sends one blank group, so that "none ticked" differs from "leave them as they are".
        groups = [name for name in attrs["groups"] if name] if "groups" in attrs else None
        return super().validate(attrs) | {
            "audience": control.Audience(ids, groups, attrs.get("internal_group"), attrs["mode"]),
            "notes": id_list.notes,
        }


class PlanField(serializers.ListField):
    def get_value(self, dictionary: Any) -> Any:
        """Read a form's `plan[0]stage` and so on. A blank `plan` with no steps means an empty plan."""
        if isinstance(dictionary, QueryDict) and dictionary.getlist("plan") == [""]:
            return parse_html_list(dictionary, prefix="plan", default=[])
        return super().get_value(dictionary)


class RolloutSerializer(AudienceSerializer, PlannedStepSerializer):
    version = CharField(default="", max_length=200, help_text="Default: the present candidate.")
    plan = PlanField(
        child=PlannedStepSerializer(),
        required=False,
        max_length=20,
        help_text="Further steps, all covered by one approval. `advance` or the guard takes each in turn.",
    )
    limits = LimitsSerializer(
        required=False, help_text="A guard limit that is left out stays as it is: 3 for a new candidate."
    )


class PromoteSerializer(RolloutSerializer):
    version = CharField(default="", max_length=200, help_text="Default: the newest that is live in `from`.")

    def get_fields(self) -> dict[str, serializers.Field]:
        return {"from": CharField(help_text="The environment that has the version."), **super().get_fields()}


def roll_out_arguments(body: dict[str, Any]) -> dict[str, Any]:
    """A validated `RolloutSerializer` as arguments for `control.roll_out` or `forecasts.roll_out`."""
    plan = [planned_step["step"] for planned_step in body["plan"]] if "plan" in body else None
    if any([body["step"], *(plan or ())][-1].minimums):
        raise InvalidRequest(
            _("A step with a minimum time or number of users needs a planned step after it."), field="plan"
        )
    return {name: body.get(name) for name in ("version", "step", "audience", "limits")} | {"plan": plan}


class AdvanceSerializer(ActionSerializer, RequestedStepSerializer):
    stage = serializers.ChoiceField(
        Stage.values, required=False, help_text="The step to take. If it was taken already, nothing happens."
    )
    version = CharField(default="", max_length=200, help_text="409 unless this version is being rolled out.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("percent") is not None:
            attrs.setdefault("stage", Stage.PERCENT.value)
        return super().validate(attrs) if "stage" in attrs else attrs


class RollbackSerializer(ActionSerializer):
    version = CharField(
        default="", max_length=200, help_text="The version to withdraw. Default: the candidate."
    )


class RatingSerializer(RevisionSerializer):
    risk = serializers.ChoiceField([level.value for level in risk.RATINGS])


class WhitelistSerializer(serializers.Serializer):
    whitelist = UserIdsField()
    groups = UserIdsField(help_text="The names of the groups whose members are included.")
    internal_group = CharField(help_text="The group that gets the candidate first.")
    whitelist_off = BooleanField(help_text="Whether the whitelist is ignored.")


class ReleaseEventSerializer(serializers.Serializer):
    id = IntegerField()
    at = DateTimeField()
    action = CharField()
    summary = serializers.SerializerMethodField()
    actor = CharField(source="entry.actor")
    reason = CharField(source="entry.reason")
    change_id = IntegerField(allow_null=True, help_text="The change request that was approved, if any.")
    details = serializers.JSONField(source="entry.details")
    release = ReleaseSerializer(read_only=True, help_text="The release after this action.")

    def get_summary(self, event: Event) -> str:
        return summaries.event(event)


class ReleaseView(GovernanceView):
    writes_in_any_environment = True
    followed_production = False  # before this request

    @property
    def environment(self) -> str:
        is_read = self.request.method != "POST"
        return (
            super().environment if is_read else self.actor.environment_for(self.body.get("environment", ""))
        )

    def action_request(self, name: str) -> ActionRequest:
        self.followed_production = self.skill(name).follows_production
        return ActionRequest(
            self.actor, name, self.body["reason"], self.body.get("revision"), self.environment
        )

    def respond(self, name: str, result: ActionResult) -> Response:
        notes, skill = self.body.get("notes", ()), self.skill(name)
        if self.followed_production and not skill.follows_production:  # perhaps through a misspelt name
            text = _("“%s” now has its own release of this skill, and no longer follows production.")
            result = replace(result, note=f"{result.note} {text % skill.environment}".strip())
        return awaiting_approval_response(result, notes) or Response(
            {**SkillSerializer(skill).data, **outcome_fields(result, notes)}
        )


class Rollout(ReleaseView):
    @endpoint(RELEASE_CHANGE_RESPONSES, body=RolloutSerializer)
    def post(self, name: str) -> object:
        """Start a rollout, or move it to another stage."""
        result = control.roll_out(self.action_request(name), **roll_out_arguments(self.body))
        return self.respond(name, result)


class Promote(ReleaseView):
    @property
    def environment(self) -> str:
        """Production unless the body names another, whatever the token's environment."""
        return self.actor.environment_for(self.body["environment"] or environment_names.PRODUCTION)

    @endpoint(RELEASE_CHANGE_RESPONSES, body=PromoteSerializer)
    def post(self, name: str) -> object:
        """Start another environment's version in production, with its evidence for the approver."""
        source, terms = environment_names.validate(self.body["from"], "from"), roll_out_arguments(self.body)
        return self.respond(name, promotion.promote(self.action_request(name), source=source, **terms))


class Rejoin(ReleaseView):
    @endpoint(ChangedSkillSerializer, body=ActionSerializer)
    def post(self, name: str) -> object:
        """Give up an environment's own release, so that production's governs it again."""
        return self.respond(name, environment_control.rejoin(self.action_request(name)))


class Advance(ReleaseView):
    @endpoint(RELEASE_CHANGE_RESPONSES, body=AdvanceSerializer)
    def post(self, name: str) -> object:
        """Take the next step of the plan."""
        step, version = self.body.get("step"), self.body["version"]
        return self.respond(name, control.advance(self.action_request(name), to=step, version=version))


class Rollback(ReleaseView):
    @endpoint(ChangedSkillSerializer, body=RollbackSerializer)
    def post(self, name: str) -> object:
        """Withdraw `version`, by default the candidate. Withdrawing a version twice does nothing."""
        return self.respond(name, control.roll_back(self.action_request(name), self.body["version"]))


class Switch(ReleaseView):
    switch: ClassVar[Action] = Action.PAUSE  # urls.py sets the action for each route

    @endpoint(RELEASE_CHANGE_RESPONSES, body=ActionSerializer)
    def post(self, name: str) -> object:
        """Switching off takes effect at once. Switching a high-risk skill back on may wait for approval."""
        return self.respond(name, control.switch(self.action_request(name), self.switch))


class Rating(ReleaseView):
    writes_in_any_environment = False  # all environments share the rating

    @endpoint(RELEASE_CHANGE_RESPONSES, body=RatingSerializer)
    def post(self, name: str) -> object:
        """Rate the skill's risk. Lowering the risk from high or unrated waits for approval."""
        return self.respond(name, control.rate(self.action_request(name), self.body["risk"]))


class Whitelist(ReleaseView):
    @endpoint(WhitelistSerializer, query=EnvironmentOption)
    def get(self, name: str) -> object:
        """Who is on the whitelist."""
        return self.skill(name).release

    @endpoint(RELEASE_CHANGE_RESPONSES, body=AudienceSerializer)
    def post(self, name: str) -> object:
        """Change the whitelist's users or groups. Removals take effect at once."""
        return self.respond(name, control.set_audience(self.action_request(name), self.body["audience"]))


class History(GovernanceView):
    @list_endpoint(ReleaseEventSerializer, query=EnvironmentOption)
    def get(self, name: str) -> Rows:
        """What has happened to the skill's release, newest first."""
        return lookups.history(self.skill(name))


class EnvironmentSerializer(serializers.Serializer):
    name = CharField()
    needs_approval = BooleanField(help_text="Whether changes to high-risk skills wait for a second person.")


class EnvironmentEditSerializer(EnvironmentSerializer, ReasonSerializer):
    pass


class Environments(FeatureView):
    @list_endpoint(EnvironmentSerializer, key=lambda row: row["name"])
    def get(self) -> Rows:
        """Production, and each environment that has a release, a token or a setting."""
        names = [self.actor.environment] if self.actor.environment else environments.known(self.project)
        return [self.describe(name) for name in names]

    @endpoint(EnvironmentSerializer, body=EnvironmentEditSerializer)
    def post(self) -> object:
        """Require approvals in an environment such as staging, or stop requiring them."""
        return self.describe(environment_control.set_approvals(actor=self.actor, **self.body))

    def describe(self, name: str) -> dict[str, object]:
        return {"name": name, "needs_approval": environments.needs_approval(self.project.pk, name)}


class WhitelistDraftSerializer(IdListOptions, EnvironmentBody):
    skill = OptionalTextField(max_length=200)
    group = OptionalTextField(max_length=200, help_text="A group's name. It need not exist yet.")
    whitelist = UserIdsField(required=False)
    members = UserIdsField(required=False, help_text="An alias of `whitelist`, as in the route for groups.")
    groups = serializers.ListField(
        child=CharField(max_length=200, allow_blank=True),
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
        return attrs | {"id_list": id_lists.parse(attrs[field], column=attrs["column"], field=field)}


class WhitelistPreviewSerializer(serializers.Serializer):
    ids = StringListField(help_text="The whole list after saving.")
    added = StringListField()
    removed = StringListField()
    never_seen = StringListField(
        allow_null=True, help_text="Ids that are in no trace of the project. Null while ClickHouse is down."
    )
    notes = StringListField(help_text="What was skipped or assumed while reading the user ids.")
    needs_approval = BooleanField(help_text="Whether the additions would wait for a second person.")
    revision = IntegerField(
        help_text="The skill's or group's revision. Send it with `ids` to detect a concurrent change."
    )


class WhitelistPreview(ReleaseView):
    @endpoint(WhitelistPreviewSerializer, body=WhitelistDraftSerializer)
    def post(self) -> object:
        """Preview saving these user ids as a skill's whitelist or as a group. Nothing is changed."""
        body = self.body
        if body["group"]:
            return forecasts.group_edit(self.project, body["group"], body["id_list"], body["mode"])
        groups = [name for name in body["groups"] if name] if "groups" in body else None
        skill = self.skill(body["skill"])
        return forecasts.whitelist_edit(skill, body["id_list"], body["mode"], groups)
