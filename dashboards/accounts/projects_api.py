from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts import projects
from skillops.api.access import ProjectView
from skillops.api.paging import validated


class ProjectSerializer(serializers.Serializer):
    name = serializers.CharField()
    slug = serializers.CharField(read_only=True, help_text="In the addresses of pages. It never changes.")
    time_zone = serializers.CharField(
        required=False, help_text="An IANA name. A new project's default is UTC."
    )
    created_at = serializers.DateTimeField(read_only=True)


class ThisProject(ProjectView):
    @extend_schema(tags=["projects"], responses=ProjectSerializer)
    def get(self, request: Request) -> Response:
        """The token's project."""
        return Response(ProjectSerializer(self.project).data)

    @extend_schema(tags=["projects"], request=ProjectSerializer, responses=ProjectSerializer)
    def patch(self, request: Request) -> Response:
        """Rename the project or change its time zone."""
        changes = validated(ProjectSerializer, request.data, partial=True)
        project = projects.update(project=self.project, by=self.actor.user, **changes)
        return Response(ProjectSerializer(project).data)


class Projects(ProjectView):
    @extend_schema(tags=["projects"], request=ProjectSerializer, responses={201: ProjectSerializer})
    def post(self, request: Request) -> Response:
        """Create an empty project. Only an admin of the whole server may."""
        project = projects.create_as(actor=self.actor, **validated(ProjectSerializer, request.data))
        return Response(ProjectSerializer(project).data, 201)
