"""The HTTP routes that accept spans."""

from collections import Counter
from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiExample, extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.receive import batches, body, counts, events
from ingest.receive.otlp import conversion, json, protobuf
from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.api.access import ProjectView
from skillops.core.errors import UnsupportedType
from skillops.operations.counters import NO_PROJECT

# google.rpc.Code for each HTTP status; anything else is INVALID_ARGUMENT.
RPC_CODES = {401: 16, 403: 7, 413: 8, 429: 8, 503: 14}
OTLP_CONTENT_TYPES = (json.CONTENT_TYPE, protobuf.CONTENT_TYPE, "application/protobuf")

Receipt = inline_serializer(
    "Receipt",
    {
        "accepted": serializers.IntegerField(),
        "rejected": inline_serializer(
            "Rejection",
            {
                "index": serializers.IntegerField(),
                "field": serializers.CharField(),
                "message": serializers.CharField(),
            },
            many=True,
        ),
    },
)
EXAMPLE = {
    "trace_id": "req-1",
    "span_id": "1",
    "start_time": "2026-12-25T09:30:00+08:00",
    "skill": "weather_query",
}


class IntakeView(ProjectView):
    """Base of the routes that accept spans. It counts each request that fails."""

    write_right = Right.SEND
    accepts_chunked_body = True

    def handle_exception(self, exc: Exception) -> Any:
        error = super().handle_exception(exc)
        # Not `self.actor`, which would try a failed authentication again.
        actor = getattr(self.request._request, "auth", None)
        project_id = actor.project.id if isinstance(actor, Actor) else NO_PROJECT
        counts.count_failed_request(project_id, exc, error.status_code, str(error.data["detail"]))
        return error


class Events(IntakeView):
    @extend_schema(
        tags=["intake"],
        request={"application/json": OpenApiTypes.ANY, "application/x-ndjson": OpenApiTypes.STR},
        responses={202: Receipt},
        examples=[OpenApiExample("One call", EXAMPLE, request_only=True)],
    )
    def post(self, request: Request) -> Response:
        """Send an event, an array, `{"events": [...]}` or JSON Lines. 202 means they are on disk."""
        earliest_us = projects.expired_before_us(self.project.id)
        spans, errors = events.read(body.read(request._request), self.project.zone, earliest_us)
        batches.enqueue(self.project.id, spans)
        rejections = Counter((error.reason, error.example) for error in errors.values())
        counts.count_spans(self.project.id, len(spans), rejections)
        rejected = [
            {"index": index, "field": error.field, "message": error.full_message}
            for index, error in errors.items()
        ]
        if rejected and not spans:
            detail = f"No event is usable: {rejected[0]['message']}"
            return Response({"detail": detail, "accepted": 0, "rejected": rejected}, 400)
        return Response({"accepted": len(spans), "rejected": rejected}, 202)


def accept_export(project: Project, codec: Any, export: bytes) -> bytes:
    """Queue the spans of an OTLP export, and return the response body. `codec` is `json` or `protobuf`."""
    converted = conversion.convert(codec.groups(export), project.zone, projects.expired_before_us(project.id))
    batches.enqueue(project.id, converted.spans)
    counts.count_spans(project.id, len(converted.spans), converted.rejections)
    return codec.success(converted.rejections.total(), "; ".join(converted.messages))


class OtlpView(IntakeView):
    """Base of the OTLP routes, which respond in the request's own encoding, errors included."""

    @property
    def codec(self) -> Any:
        return json if self.request._request.content_type == json.CONTENT_TYPE else protobuf

    def handle_exception(self, exc: Exception) -> Any:
        return self.failure(super().handle_exception(exc))

    def failure(self, error: Response) -> HttpResponse:
        status = self.codec.failure(RPC_CODES.get(error.status_code, 3), str(error.data["detail"]))
        headers = {name: value for name, value in error.items() if name != "Content-Type"}
        return HttpResponse(status, self.codec.CONTENT_TYPE, error.status_code, headers=headers)


class OtlpTraces(OtlpView):
    @extend_schema(
        tags=["intake"],
        request={json.CONTENT_TYPE: OpenApiTypes.OBJECT, protobuf.CONTENT_TYPE: OpenApiTypes.BINARY},
        responses={200: OpenApiTypes.OBJECT},
    )
    def post(self, request: Request) -> HttpResponse:
        """OTLP/HTTP, in protobuf or JSON. 200 means the spans are on disk."""
        if request._request.content_type not in OTLP_CONTENT_TYPES:
            raise UnsupportedType(f"Content-Type must be {protobuf.CONTENT_TYPE} or {json.CONTENT_TYPE}")
        answer = accept_export(self.project, self.codec, body.read(request._request))
        return HttpResponse(answer, self.codec.CONTENT_TYPE)


class OtlpOtherSignals(OtlpView):
    """Accepts and drops metrics and logs. Some SDKs send them too, and would log each 404 as an error."""

    @extend_schema(exclude=True)
    def post(self, request: Request) -> HttpResponse:
        body.read(request._request)
        return HttpResponse(self.codec.success(0, ""), self.codec.CONTENT_TYPE)
