"""The routes for health checks, metrics, the pipeline's status and parked batches."""

import hmac
from operator import attrgetter

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skillops.accounts.models import Project
from skillops.accounts.roles import Right
from skillops.api import rendering
from skillops.api.access import ProjectView
from skillops.api.fields import InstantField
from skillops.api.paging import Paging, computed_page, page_schema
from skillops.core import jobs
from skillops.core.errors import NotFound, Unavailable
from skillops.operations import pipeline, prometheus
from skillops.storage import queue
from skillops.storage.clickhouse import migrations


@require_safe
def alive(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


@require_safe
def ready(request: HttpRequest) -> JsonResponse:
    try:
        Project.objects.exists()
        queue.get().check()
        migrations.check()
    except (Unavailable, OperationalError, InterfaceError) as error:
        detail = str(rendering.as_outage(error))
        headers = {"Retry-After": str(Unavailable.retry_after_s)}
        return JsonResponse({"status": "unavailable", "detail": detail}, status=503, headers=headers)
    return JsonResponse({"status": "ok"})


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    """Serve Prometheus metrics.

    The route has its own secret, because it covers all projects and must work while the database is down.
    """
    if not settings.METRICS_SECRET:
        return JsonResponse({"detail": "Metrics are off until SKILLOPS_METRICS_SECRET is set."}, status=404)
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    secret_matches = hmac.compare_digest(secret.strip().encode(), settings.METRICS_SECRET.encode())
    if scheme.lower() != "bearer" or not secret_matches:
        detail = "Send `Authorization: Bearer` and the value of SKILLOPS_METRICS_SECRET."
        return JsonResponse({"detail": detail}, status=401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(prometheus.StorageCollector()), CONTENT_TYPE_PLAIN_0_0_4)


class StatusSerializer(serializers.Serializer):
    project = serializers.CharField()
    slug = serializers.CharField(help_text="The project's name in the addresses of pages.")
    pending = serializers.IntegerField(
        help_text="Queued spans plus unfinished jobs: 0 once everything accepted so far shows everywhere."
    )
    parked = serializers.IntegerField(help_text="Batches that could not be stored.")


class StoreSerializer(serializers.Serializer):
    role = serializers.CharField(help_text="`queue`, `clickhouse` or `database`.")
    product = serializers.CharField()
    node = serializers.CharField(help_text="The server of a ClickHouse cluster, else empty.")
    up = serializers.BooleanField()
    problem = serializers.CharField(help_text="Empty if there is none.")
    stored_bytes = serializers.IntegerField(allow_null=True, help_text="The total for all projects.")
    free_bytes = serializers.IntegerField(allow_null=True)
    total_bytes = serializers.IntegerField(allow_null=True)


class RejectionCountSerializer(serializers.Serializer):
    reason = serializers.CharField()
    unit = serializers.CharField(source="reason.unit", help_text="What is counted: `spans` or `requests`.")
    last_day = serializers.IntegerField(help_text="How many were rejected in the last day.")
    last_week = serializers.IntegerField(help_text="How many were rejected in the last week.")
    last_at = InstantField(source="last_us")
    example = serializers.CharField(help_text="The latest message, without the sender's own text.")


class StatusDetailsSerializer(serializers.Serializer):
    queued_spans = serializers.IntegerField(allow_null=True)
    oldest_age_s = serializers.FloatField(allow_null=True, help_text="The age of the oldest queued batch.")
    parked = serializers.IntegerField(allow_null=True, help_text="Batches that could not be stored.")
    unfinished_jobs = serializers.IntegerField()
    worker_alive = serializers.BooleanField()
    worker_silence_s = serializers.FloatField(allow_null=True, help_text="Time since any worker ran a task.")
    stored_spans = serializers.IntegerField(allow_null=True)
    stored_bytes = serializers.IntegerField(allow_null=True, help_text="Estimated from the share of spans.")
    stores = StoreSerializer(many=True)
    rejections = RejectionCountSerializer(many=True)


class ParkedBatchSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    span_count = serializers.IntegerField()
    accepted_at = InstantField(source="accepted_us")
    reason = serializers.CharField()


class ReplayCountSerializer(serializers.Serializer):
    replayed = serializers.IntegerField(help_text="How many batches were queued again.")


class Status(ProjectView):
    read_right = Right.POLL

    @extend_schema(tags=["intake"], responses=StatusSerializer)
    def get(self, request: Request) -> Response:
        """Count the spans and jobs that were accepted, but whose results are not visible yet."""
        backlog = queue.get().backlog(self.project.id)
        pending = backlog.pending + jobs.count_pending(self.project.id)
        names = {"project": self.project.name, "slug": self.project.slug}
        return Response({**names, "pending": pending, "parked": backlog.parked})


class StatusDetails(ProjectView):
    @extend_schema(tags=["intake"], responses=StatusDetailsSerializer)
    def get(self, request: Request) -> Response:
        """The queue, the stores, disk use and rejections. A figure is null while its store is down."""
        return Response(StatusDetailsSerializer(pipeline.project_status(self.project.id)).data)


class ParkedBatches(ProjectView):
    @extend_schema(tags=["intake"], parameters=[Paging], responses=page_schema(ParkedBatchSerializer))
    def get(self, request: Request) -> Response:
        """Batches that could not be stored, and why."""
        batches = queue.get().parked(self.project.id)
        return computed_page(request, batches, ParkedBatchSerializer, attrgetter("id"))


class ReplayBatch(ProjectView):
    @extend_schema(tags=["intake"], request=None, responses=ReplayCountSerializer)
    def post(self, request: Request, batch_id: int) -> Response:
        """Queue a parked batch again."""
        if batch_id >= 2**63 or not pipeline.replay_parked(self.project, self.actor.user, batch_id):
            raise NotFound(f"This project has no parked batch {batch_id}.")
        return Response({"replayed": 1})


class ReplayAll(ProjectView):
    @extend_schema(
        tags=["intake"], operation_id="parked_replay_all", request=None, responses=ReplayCountSerializer
    )
    def post(self, request: Request) -> Response:
        """Queue all of the project's parked batches again."""
        return Response({"replayed": pipeline.replay_parked(self.project, self.actor.user)})
