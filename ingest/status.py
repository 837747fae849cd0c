"""The routes that say how the pipeline is doing."""

from django.db import OperationalError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops import jobs
from skillops.accounts.models import Project
from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField
from skillops.api.paging import Paging, listing, page
from skillops.errors import Missing, Unavailable
from skillops.telemetry import queue, schema


@require_safe
def alive(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


@require_safe
def ready(request: HttpRequest) -> JsonResponse:
    try:
        Project.objects.exists()
        queue.get().check()
        schema.check()
    except (Unavailable, OperationalError) as error:
        headers = {"Retry-After": str(Unavailable.retry_after_s)}
        return JsonResponse({"status": "unavailable", "detail": str(error)}, status=503, headers=headers)
    return JsonResponse({"status": "ok"})


class StatusSerializer(serializers.Serializer):
    project = serializers.CharField()
    slug = serializers.CharField(help_text="The project's name in the addresses of pages.")
    pending = serializers.IntegerField(
        help_text="Queued spans plus unfinished jobs: 0 once everything accepted so far shows everywhere."
    )
    parked = serializers.IntegerField(help_text="Batches that could not be stored.")


class ParkedSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    span_count = serializers.IntegerField()
    accepted_at = InstantField(source="accepted_us")
    reason = serializers.CharField()


class ReplayedSerializer(serializers.Serializer):
    replayed = serializers.IntegerField()


class Status(ProjectView):
    to_read = Right.POLL

    @extend_schema(tags=["intake"], responses=StatusSerializer)
    def get(self, request: Request) -> Response:
        """How much of what was accepted is not visible yet."""
        backlog = queue.get().backlog(self.project.id)
        pending = backlog.pending + jobs.unfinished(self.project.id)
        names = {"project": self.project.name, "slug": self.project.slug}
        return Response({**names, "pending": pending, "parked": backlog.parked})


class ParkedBatches(ProjectView):
    @extend_schema(tags=["intake"], parameters=[Paging], responses=listing(ParkedSerializer))
    def get(self, request: Request) -> Response:
        """Batches that could not be stored, and why."""
        return page(request, queue.get().parked(self.project.id), ParkedSerializer)


class Replay(ProjectView):
    @extend_schema(tags=["intake"], request=None, responses=ReplayedSerializer)
    def post(self, request: Request, batch_id: int) -> Response:
        """Queue a parked batch again."""
        if batch_id >= 2**63 or not queue.get().replay(self.project.id, batch_id):
            raise Missing(f"This project has no parked batch {batch_id}.")
        return Response({"replayed": 1})
