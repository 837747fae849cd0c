from django.urls import path

from ingest import status, views

urlpatterns = [
    path("healthz", status.alive),
    path("readyz", status.ready),
    path("api/v1/status", status.Status.as_view()),
    path("api/v1/parked", status.ParkedBatches.as_view()),
    path("api/v1/parked/<int:batch_id>/replay", status.Replay.as_view()),
    path("api/v1/events", views.Events.as_view()),
    path("v1/traces", views.OtlpTraces.as_view()),
    path("api/public/otel/v1/traces", views.OtlpTraces.as_view()),
    path("v1/metrics", views.OtlpOtherSignals.as_view()),
    path("v1/logs", views.OtlpOtherSignals.as_view()),
]
