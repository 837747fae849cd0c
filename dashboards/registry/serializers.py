"""Registered skills, versions and diffs in the API. Other features use these serializers too."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
from django.http import QueryDict
from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, FloatField, IntegerField

from dashboards.assignment.serializers import EnforcementSerializer
from dashboards.common.parameters import EnvironmentOption
from skillops.api.fields import NullIfEmptyField, OptionalTextField, StoredJSONField, StringListField
from skillops.definitions import formats
from skillops.registry.models import Skill
from skillops.rollouts import skill_list
from skillops.rollouts.skill_list import SkillEntry


class DiffPieceSerializer(serializers.Serializer):
    kind = CharField(help_text="`same`, `removed` or `added`.")
    text = CharField()


class FieldChangeSerializer(serializers.Serializer):
    field = CharField()
    label = CharField(help_text="The field's name as pages show it.")  # type: ignore[assignment]
    before = serializers.JSONField(allow_null=True)
    after = serializers.JSONField(allow_null=True)
    pieces = DiffPieceSerializer(
        many=True, help_text="A word-by-word diff. Only for the description and the instructions."
    )
    caution = CharField(help_text="Why the change needs care. Usually empty.")


class SchemaChangeSerializer(serializers.Serializer):
    side = CharField(help_text="Which schema changed: `parameters` or `result_schema`.")
    path = CharField(help_text="Such as `items[].sku`. Empty for the schema as a whole.")
    kind = CharField(help_text="`added`, `removed` or `changed`.")
    keyword = CharField(help_text="The JSON Schema keyword that changed, if any.")
    before = serializers.JSONField(allow_null=True)
    after = serializers.JSONField(allow_null=True)
    breaking = BooleanField(help_text="Whether the change can break a caller.")
    reason = CharField(help_text="The change and its effect, in words.")


class DiffSerializer(serializers.Serializer):
    changed = BooleanField(help_text="Whether the two definitions differ at all.")
    fields = FieldChangeSerializer(many=True)  # type: ignore[assignment]
    parameters = SchemaChangeSerializer(many=True)
    result_schema = SchemaChangeSerializer(many=True)
    breaking = SchemaChangeSerializer(many=True, help_text="The schema changes that can break a caller.")
    cautions = StringListField(help_text="Every `caution` of the changed fields.")


class ReasonSerializer(serializers.Serializer):
    reason = OptionalTextField(max_length=2000)


class AuthorshipOptions(ReasonSerializer):
    author = OptionalTextField(
        max_length=254, help_text="The person who wrote the definition, when a CI job sends it."
    )


class StepSerializer(serializers.Serializer):
    stage = CharField(help_text="`internal`, `whitelist`, `percent` or `full`.")
    percent = FloatField(required=False)
    min_minutes = IntegerField(required=False, help_text="The least time at this step, if it has one.")
    min_users = IntegerField(required=False, help_text="The least users at this step, if it has a minimum.")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        fields = super().to_representation(instance)
        return {name: value for name, value in fields.items() if value or not name.startswith("min_")}


class GuardLimitField(FloatField):
    def __init__(self) -> None:
        super().__init__(min_value=1.1, max_value=1000, required=False, allow_null=True)

    def to_internal_value(self, data: Any) -> float:
        value = super().to_internal_value(data)
        if math.isnan(value):  # NaN passes both bounds
            self.fail("invalid")
        return value


class LimitsSerializer(serializers.Serializer):
    """How many times as slow or costly as the stable version a candidate may be. Null is no limit."""

    latency = GuardLimitField()
    cost = GuardLimitField()


class ReleaseSerializer(serializers.Serializer):
    risk = CharField(help_text="`low`, `medium`, `high` or `unrated`.")
    risk_unconfirmed = BooleanField(help_text="Whether the risk is a first rating that nobody has confirmed.")
    uses_default = BooleanField(
        help_text="Whether users outside the rollout keep the version that the agent runs by default."
    )
    state = CharField(help_text="`online`, `grey` (a rollout is in progress) or `offline`.")
    stable_version = NullIfEmptyField(source="stable")
    candidate_version = NullIfEmptyField(source="candidate")
    stage = NullIfEmptyField(help_text="The candidate's stage. Null without a candidate.")
    percent = FloatField(help_text="At the stage `percent`, the share of end users who get the candidate.")
    step = StepSerializer(allow_null=True, help_text="The candidate's step, with its minimums.")
    plan = StepSerializer(many=True, help_text="Further steps that need no new approval.")
    plan_expires_at = serializers.DateTimeField(allow_null=True, help_text="When the plan's approval ends.")
    limits = LimitsSerializer(
        help_text="The guard's limits for the candidate, or for the stable version if there is none."
    )
    paused = BooleanField(help_text="Whether the candidate is withheld from everyone.")
    switched_off = BooleanField(help_text="Whether every version is withheld from everyone.")
    whitelist_off = BooleanField(help_text="Whether the whitelist is ignored.")
    internal_group = CharField(help_text="The group that gets the candidate first.")


class LinesField(serializers.ListField):
    """A list, which a form may send as one text with an item on each line."""

    def get_value(self, dictionary: Any) -> Any:
        raw_value = super().get_value(dictionary)
        if not isinstance(dictionary, QueryDict) or not isinstance(raw_value, list):
            return raw_value
        return [line for part in raw_value for line in str(part).splitlines() if line.strip()]


class SkillDetailsSerializer(serializers.Serializer):
    display_name = CharField(required=False, allow_blank=True, max_length=200)
    owner = CharField(required=False, allow_blank=True, max_length=200)
    systems = LinesField(child=CharField(max_length=200), required=False, max_length=100)
    launch_date = serializers.DateField(required=False, allow_null=True)


class SkillEditSerializer(SkillDetailsSerializer, ReasonSerializer):
    pass


class SkillListSerializer(serializers.ListSerializer):
    """Loads what a whole page of skills needs at once, to avoid several queries for each skill."""

    def to_representation(self, data: Sequence[Skill]) -> list[Any]:  # type: ignore[override]
        return super().to_representation(skill_list.entries(data[0].project, data) if data else [])


class SkillSerializer(SkillDetailsSerializer, ReleaseSerializer):
    name = CharField()
    environment = CharField(help_text="The environment that this answer is about.")
    follows_production = BooleanField(help_text="Whether it has no release of its own, so has production's.")
    revision = IntegerField(help_text="A counter of changes. Send it back to detect a concurrent change.")
    description = CharField()
    definition = StoredJSONField(
        help_text="The stable version's definition, else the candidate's, else the latest."
    )
    pending_changes = serializers.ListField(child=IntegerField(), help_text="Change request ids.")
    versions = StringListField(help_text="Newest first.")
    suggested_risk = CharField(
        allow_null=True, help_text="Inferred from MCP tool annotations, while the skill is unrated."
    )
    enforcement = EnforcementSerializer()

    class Meta:
        list_serializer_class = SkillListSerializer

    def to_representation(self, instance: Skill | SkillEntry) -> dict[str, Any]:
        registry_entry = instance if isinstance(instance, SkillEntry) else skill_list.entry(instance)
        skill = registry_entry.skill
        return {
            "name": skill.name,
            "environment": skill.environment,
            "follows_production": skill.follows_production,
            **ReleaseSerializer(registry_entry.release).data,
            **SkillDetailsSerializer(skill).data,
            "revision": skill.revision,
            "description": registry_entry.behaviour.description,
            "definition": msgspec.Raw(registry_entry.version.definition),
            "pending_changes": registry_entry.pending_changes,
            "versions": registry_entry.labels,
            "suggested_risk": registry_entry.suggestion[0] if registry_entry.suggestion else None,
            "enforcement": EnforcementSerializer(registry_entry.enforcement).data,
        }


class VersionSerializer(serializers.Serializer):
    skill = CharField()
    version = CharField(source="label")
    risk = CharField(help_text="The risk level that this definition declares.")
    definition = StoredJSONField()
    source = NullIfEmptyField(help_text="Where the definition came from.")  # type: ignore[assignment]
    registered_by = CharField()
    author = NullIfEmptyField(help_text="Who wrote the definition, if a CI job sent it for them.")
    created_at = DateTimeField()


class VersionDiffSerializer(DiffSerializer):
    skill = CharField()
    from_version = CharField(allow_null=True)
    to_version = CharField()


class ExportQuery(EnvironmentOption):
    format = serializers.ChoiceField(formats.NAMES, default=formats.NAMES[0])
    user_id = OptionalTextField(help_text="Export the versions that this end user gets.")


class ObservedDefinitionSerializer(serializers.Serializer):
    digest = CharField(help_text="The same for every framework's rendering of one definition.")
    description = CharField(source="content.description", allow_null=True, help_text="Null if not reported.")
    parameters = serializers.JSONField(source="content.parameters", allow_null=True, help_text="JSON Schema.")
    first_seen = DateTimeField()
    last_seen = DateTimeField()
    returned_at = DateTimeField(allow_null=True, help_text="When it last came back after being replaced.")
    current = serializers.BooleanField(
        source="is_current", help_text="It is the last seen, or in use beside that."
    )
    version = NullIfEmptyField(help_text="The registered version that matches, or null.")
