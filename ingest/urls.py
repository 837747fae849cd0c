"""The URLs of intake and of the status routes."""

from django.urls import path

from ingest import status
from ingest.receive import grpc, views

COLLECTOR = "opentelemetry.proto.collector"  # the package of OTLP's gRPC services

urlpatterns = [
    path("healthz", status.alive),
    path("readyz", status.ready),
    path("metrics", status.metrics),
    path("api/v1/status", status.Status.as_view()),
    path("api/v1/status/details", status.StatusDetails.as_view()),
    path("api/v1/parked", status.ParkedBatches.as_view()),
    path("api/v1/parked/replay", status.ReplayAll.as_view(), name="parked-replay-all"),
    path("api/v1/parked/<int:batch_id>/replay", status.ReplayBatch.as_view(), name="parked-replay"),
    path("api/v1/events", views.Events.as_view()),
    path("v1/traces", views.OtlpTraces.as_view()),
    path("api/public/otel/v1/traces", views.OtlpTraces.as_view()),  # where Langfuse's SDKs send
    path("v1/metrics", views.OtlpMetrics.as_view()),
    path("v1/logs", views.OtlpLogs.as_view()),
    path(f"{COLLECTOR}.trace.v1.TraceService/Export", grpc.Traces.as_view()),
    path(f"{COLLECTOR}.metrics.v1.MetricsService/Export", grpc.Metrics.as_view()),
    path(f"{COLLECTOR}.logs.v1.LogsService/Export", grpc.Logs.as_view()),
]
