"""Definitions as code: pushing files, exporting the catalogue, and comparing versions."""

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from dashboards.api.diffs import DiffSerializer
from dashboards.api.skills import TAGS
from skillops.api.access import ProjectView
from skillops.registry import diff, skills


class Push(ProjectView):
    pass


class Export(ProjectView):
    pass


class VersionDiffSerializer(DiffSerializer):
    skill = serializers.CharField()
    from_version = serializers.CharField(allow_null=True)
    to_version = serializers.CharField()


class Diff(ProjectView):
    @extend_schema(
        tags=TAGS,
        parameters=[
            OpenApiParameter("from", description="Default: the stable version, else the one before `to`."),
            OpenApiParameter("to", description="Default: the candidate, else the latest version."),
        ],
        responses=VersionDiffSerializer,
    )
    def get(self, request: Request, name: str) -> Response:
        """What changed between two versions, and which changes can break a caller."""
        query = request.query_params
        old, new = diff.versions(skills.named(self.project, name), query.get("from", ""), query.get("to", ""))
        found = diff.compare(old.behaviour if old else None, new.behaviour)
        named = {"skill": name, "from_version": old.label if old else None, "to_version": new.label}
        return Response(named | DiffSerializer(found).data)
