"""The API for drift between the traffic and the registry, and for adopting unregistered skills."""

from operator import attrgetter

from rest_framework import serializers
from rest_framework.fields import CharField, DateTimeField, IntegerField

from dashboards.common.api_views import FeatureView, GovernanceView, Rows, endpoint, list_endpoint
from dashboards.common.parameters import ScopeQuery
from skillops.api.fields import NullIfEmptyField
from skillops.publishing import adoption
from skillops.registry import drift

OPENAPI_TAG = "registry"
MAX_SKILLS = 1000  # in one request


class DriftSerializer(serializers.Serializer):
    kind = CharField(help_text=", ".join(f"`{kind}`" for kind in drift.Kind.values))
    skill = CharField()
    version = NullIfEmptyField()
    depends_on = NullIfEmptyField(help_text="For an undeclared dependency, the skill that was called.")
    calls = IntegerField()
    succeeded = IntegerField(help_text="How many of the calls succeeded.")
    since = DateTimeField(allow_null=True, help_text="If set, only calls from this time on are counted.")
    obstacle = NullIfEmptyField(help_text="Why an unregistered skill or version cannot be adopted, or null.")


class Drift(FeatureView):
    @list_endpoint(
        DriftSerializer, query=ScopeQuery, key=attrgetter("kind", "skill", "version", "depends_on")
    )
    def get(self) -> Rows:
        """Where the period's traffic differs from the registry."""
        return drift.find(self.project, self.scope)


class AdoptionSerializer(serializers.Serializer):
    skills = serializers.ListField(child=CharField(trim_whitespace=False), max_length=MAX_SKILLS)


class Adopt(GovernanceView):
    @endpoint(AdoptionSerializer, query=ScopeQuery, body=AdoptionSerializer)
    def post(self) -> object:
        """Register these skills' versions from the period's traffic. Lists the skills with a new version."""
        names = self.body["skills"]
        return {"skills": adoption.adopt(actor=self.actor, scope=self.scope, names=names)}
