"""The API for drift between the traffic and the registry, and for adopting unregistered skills."""

from operator import attrgetter

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.common.api_views import GovernanceView
from dashboards.common.parameters import ScopedView, ScopeQuery
from skillops.api.fields import NullIfEmptyField
from skillops.api.paging import Paging, computed_page, page_schema, validated
from skillops.publishing import adoption
from skillops.registry import drift

TAGS = ["registry"]
MAX_SKILLS = 1000


class DriftSerializer(serializers.Serializer):
    kind = serializers.CharField(help_text=", ".join(f"`{kind}`" for kind in drift.Kind.values))
    skill = serializers.CharField()
    version = NullIfEmptyField()
    depends_on = NullIfEmptyField()
    calls = serializers.IntegerField()
    succeeded = serializers.IntegerField()
    since = serializers.DateTimeField(
        allow_null=True, help_text="If set, only calls from this time on are counted."
    )
    obstacle = NullIfEmptyField(
        help_text="Why an unregistered skill or version cannot be adopted. Null if it can."
    )


class Drift(ScopedView):
    @extend_schema(tags=TAGS, parameters=[ScopeQuery, Paging], responses=page_schema(DriftSerializer))
    def get(self, request: Request) -> Response:
        """Where the period's traffic differs from the registry."""
        rows = drift.find(self.project, self.scope)
        return computed_page(
            request, rows, DriftSerializer, attrgetter("kind", "skill", "version", "depends_on")
        )


class AdoptionSerializer(serializers.Serializer):
    skills = serializers.ListField(child=serializers.CharField(trim_whitespace=False), max_length=MAX_SKILLS)


class Adopt(GovernanceView, ScopedView):
    @extend_schema(
        tags=TAGS, parameters=[ScopeQuery], request=AdoptionSerializer, responses=AdoptionSerializer
    )
    def post(self, request: Request) -> Response:
        """Register the skills' versions seen in the period's traffic. Returns the skills that gained one."""
        names = validated(AdoptionSerializer, request.data)["skills"]
        return Response({"skills": adoption.adopt(actor=self.actor, scope=self.scope, names=names)})
