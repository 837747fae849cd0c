"""The API for drift between the traffic and the registry, unused skills, and adoption."""

from operator import attrgetter

from rest_framework import serializers
from rest_framework.fields import BooleanField, CharField, DateTimeField, IntegerField

from dashboards.common.api_views import FeatureView, GovernanceView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import ScopeQuery
from dashboards.registry.serializers import DiffSerializer
from skillops.api.fields import NullIfEmptyField
from skillops.publishing import adoption
from skillops.registry import drift, unused

OPENAPI_TAG = "registry"
MAX_SKILLS = 1000  # in one request


class DriftSerializer(serializers.Serializer):
    kind = CharField(help_text=", ".join(f"`{kind}`" for kind in drift.Kind.values))
    skill = CharField()
    version = NullIfEmptyField()
    depends_on = NullIfEmptyField(help_text="For an undeclared dependency, the skill that was called.")
    digest = NullIfEmptyField(help_text="For a changed definition, the observed one.")
    diff = DiffSerializer(
        allow_null=True, help_text="For a changed definition, how it differs from `version`."
    )
    calls = IntegerField(allow_null=True, help_text="Null for a changed definition.")
    succeeded = IntegerField(allow_null=True, help_text="How many of the calls succeeded.")
    since = DateTimeField(
        allow_null=True, help_text="If set, when the drift began. Earlier calls are not counted."
    )
    until = DateTimeField(allow_null=True, help_text="For a changed definition, when it was last seen.")
    reported_by = NullIfEmptyField(
        help_text="For an unregistered skill, the gateway's upstream that lists it."
    )
    obstacle = NullIfEmptyField(help_text="Why an unregistered skill or version cannot be adopted, or null.")


class Drift(FeatureView):
    @list_endpoint(
        DriftSerializer, query=ScopeQuery, key=attrgetter("kind", "skill", "version", "depends_on", "digest")
    )
    def get(self) -> Rows:
        """Where the period's traffic differs from the registry."""
        return drift.find(self.project, self.scope)


class UnusedSkillSerializer(serializers.Serializer):
    skill = CharField()
    registered = BooleanField()
    last_offered = DateTimeField(allow_null=True, help_text="Null if no model was offered it in the period.")


class Unused(FeatureView):
    @list_endpoint(UnusedSkillSerializer, query=ScopeQuery, key=attrgetter("skill"))
    def get(self) -> Rows:
        """The skills that are registered or were offered to models, and have no call in the period."""
        return unused.find(self.project, self.scope)


class AdoptionSerializer(serializers.Serializer):
    skills = serializers.ListField(child=CharField(trim_whitespace=False), max_length=MAX_SKILLS)


class Adopt(GovernanceView):
    @endpoint(AdoptionSerializer, query=ScopeQuery, body=AdoptionSerializer)
    def post(self) -> object:
        """Register these skills from the period's traffic and from gateways. Lists those that gained."""
        names = self.body["skills"]
        return {"skills": adoption.adopt(actor=self.actor, scope=self.scope, names=names)}
