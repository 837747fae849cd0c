"""The HTTP routes that accept spans. They count what they accept and reject, for the status page."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiExample, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.common.errors import InvalidInput
from ingest.receive import batches, body, discards, events
from ingest.receive.otel import SpanGroup
from ingest.receive.otlp import conversion, json, logs, protobuf
from skillops.accounts import projects
from skillops.accounts.roles import Actor, Right
from skillops.api.access import ProjectView
from skillops.core.errors import QueueFull, UnsupportedType
from skillops.operations import counters, redaction
from skillops.operations.models import Reason
from skillops.telemetry.spans import Span

REASON_BY_STATUS = {
    400: Reason.UNREADABLE,
    401: Reason.UNAUTHENTICATED,
    403: Reason.FORBIDDEN,
    413: Reason.TOO_LARGE,
    415: Reason.UNSUPPORTED_TYPE,
    429: Reason.RATE_LIMITED,
    503: Reason.UNAVAILABLE,
}
# google.rpc.Code for each HTTP status; anything else is INVALID_ARGUMENT.
RPC_CODES = {401: 16, 403: 7, 413: 8, 429: 8, 503: 14}
OTLP_CONTENT_TYPES = (json.CONTENT_TYPE, protobuf.CONTENT_TYPE, "application/protobuf")
EXAMPLE_EVENT = {
    "trace_id": "req-1",
    "span_id": "1",
    "start_time": "2026-12-25T09:30:00+08:00",
    "skill": "weather_query",
}


class RejectionSerializer(serializers.Serializer):
    index = serializers.IntegerField(help_text="The event's position in the request, from 0.")
    field = serializers.CharField(help_text="The invalid field, or empty if the whole event is invalid.")
    message = serializers.CharField()


class ReceiptSerializer(serializers.Serializer):
    accepted = serializers.IntegerField(help_text="How many events were queued.")
    rejected = RejectionSerializer(many=True)


class IntakeView(ProjectView):
    """Base of the routes that accept spans. It counts each request that fails."""

    write_right = Right.SEND
    accepts_chunked_body = True

    def handle_exception(self, exc: Exception) -> Any:
        error = super().handle_exception(exc)
        # Not `self.actor`, which would try a failed authentication again.
        actor = getattr(self.request._request, "auth", None)
        project_id = actor.project.id if isinstance(actor, Actor) else counters.NO_PROJECT
        status, message = error.status_code, str(error.data["detail"])
        if isinstance(exc, InvalidInput) and exc.reason == Reason.UNREADABLE:
            message = exc.safe_message
        if reason := Reason.QUEUE_FULL if isinstance(exc, QueueFull) else REASON_BY_STATUS.get(status):
            example = redaction.hide_quoted(redaction.hide_secrets(message[:1000]))
            counters.add_rejection(project_id, reason, 1, example)
        return error


class Events(IntakeView):
    @extend_schema(
        tags=["intake"],
        request={"application/json": OpenApiTypes.ANY, "application/x-ndjson": OpenApiTypes.STR},
        responses={202: ReceiptSerializer},
        examples=[OpenApiExample("One call", EXAMPLE_EVENT, request_only=True)],
    )
    def post(self, request: Request) -> Response:
        """Send an event, an array, `{"events": [...]}` or JSON Lines. 202 means they are on disk."""
        earliest_us = projects.expired_before_us(self.project.id)
        spans, errors = events.read(body.read(request._request), self.project.zone, earliest_us)
        rejections = Counter((error.reason, error.example) for error in errors.values())
        _enqueue_and_count(self.actor, spans, rejections)
        rejected = [
            {"index": index, "field": error.field, "message": error.full_message}
            for index, error in errors.items()
        ]
        if rejected and not spans:
            detail = f"No event is usable: {rejected[0]['message']}"
            return Response({"detail": detail, "accepted": 0, "rejected": rejected}, 400)
        return Response({"accepted": len(spans), "rejected": rejected}, 202)


def accept_traces(actor: Actor, codec: Any, export: bytes) -> bytes:
    """Queue the spans of an OTLP export, and return the response body. `codec` is `json` or `protobuf`."""
    result = _accept(actor, codec.groups(export))
    return codec.success(result.rejections.total(), "; ".join(result.messages))


def accept_logs(actor: Actor, codec: Any, export: bytes) -> bytes:
    """Like `accept_traces`. A record that is valid but of no use is discarded, and is not a rejection."""
    records = logs.read(codec.log_groups(export))
    result = _accept(actor, records.groups)
    messages = filter(None, [*result.messages, discards.count_logs(actor.project.id, records)])
    return codec.success(result.rejections.total(), "; ".join(messages), "LogRecords")


def discard_metrics(actor: Actor, codec: Any, request: Request) -> bytes:
    warning = discards.count_metrics(actor.project.id, request.headers.get("User-Agent", ""))
    return codec.success(0, warning, "DataPoints")


def _accept(actor: Actor, groups: Iterable[SpanGroup]) -> conversion.ConversionResult:
    result = conversion.convert(groups, actor.project.zone, projects.expired_before_us(actor.project.id))
    _enqueue_and_count(actor, result.spans, result.rejections)
    return result


class OtlpView(IntakeView):
    """Base of the OTLP routes, which respond in the request's own encoding, errors included."""

    @property
    def codec(self) -> Any:
        return json if self.request._request.content_type == json.CONTENT_TYPE else protobuf

    def read_export(self) -> bytes:
        if self.request._request.content_type not in OTLP_CONTENT_TYPES:
            raise UnsupportedType(f"Content-Type must be {protobuf.CONTENT_TYPE} or {json.CONTENT_TYPE}")
        return body.read(self.request._request)

    def handle_exception(self, exc: Exception) -> Any:
        return self.failure(super().handle_exception(exc))

    def failure(self, error: Response) -> HttpResponse:
        status = self.codec.failure(RPC_CODES.get(error.status_code, 3), str(error.data["detail"]))
        headers = {name: value for name, value in error.items() if name != "Content-Type"}
        return HttpResponse(status, self.codec.CONTENT_TYPE, error.status_code, headers=headers)


_otlp_schema = extend_schema(
    tags=["intake"],
    request={json.CONTENT_TYPE: OpenApiTypes.OBJECT, protobuf.CONTENT_TYPE: OpenApiTypes.BINARY},
    responses={200: OpenApiTypes.OBJECT},
)


class OtlpTraces(OtlpView):
    @_otlp_schema
    def post(self, request: Request) -> HttpResponse:
        """OTLP/HTTP, in protobuf or JSON. 200 means the spans are on disk."""
        return HttpResponse(
            accept_traces(self.actor, self.codec, self.read_export()), self.codec.CONTENT_TYPE
        )


class OtlpLogs(OtlpView):
    @_otlp_schema
    def post(self, request: Request) -> HttpResponse:
        """OTLP/HTTP logs. Coding agents' records and GenAI messages are stored, and others only counted."""
        return HttpResponse(accept_logs(self.actor, self.codec, self.read_export()), self.codec.CONTENT_TYPE)


class OtlpMetrics(OtlpView):
    """Accepts and discards metrics. Some SDKs send them too, and would log each 404 as an error."""

    @extend_schema(exclude=True)
    def post(self, request: Request) -> HttpResponse:
        body.read(request._request)
        return HttpResponse(discard_metrics(self.actor, self.codec, request), self.codec.CONTENT_TYPE)


def _enqueue_and_count(actor: Actor, spans: list[Span], rejections: conversion.Rejections) -> None:
    project_id = actor.project.id
    # The token's environment replaces the sender's, so that staging can never feed production's guard.
    if environment := actor.environment:
        for span in spans:
            span.environment = environment
    batches.enqueue(project_id, spans)
    counters.add("accepted_spans", len(spans), project_id=project_id)
    for (reason, example), count in rejections.items():
        counters.add_rejection(project_id, reason, count, example)
