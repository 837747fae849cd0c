"""OTLP over gRPC: an HTTP/2 POST of one length-prefixed message, with the status in the trailers."""

import base64
import struct
from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from gunicorn.http2.errors import HTTP2Error
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.receive import body
from ingest.receive.otlp import protobuf
from ingest.receive.views import RPC_CODES, OtlpView, accept_logs, accept_traces, discard_metrics
from skillops.core.errors import InvalidRequest, TooLarge, UnsupportedType

CONTENT_TYPE = "application/grpc"
MESSAGE_PREFIX = struct.Struct(">?I")  # whether the message is compressed, and its length
SEND_TRAILERS = "gunicorn.http2.send_trailers"  # the WSGI key of gunicorn's function that sends trailers
# Clients limit the size of trailers, and a percent-encoded Chinese character takes nine bytes.
MAX_STATUS_LENGTH = 300


class GrpcView(OtlpView):
    def read_message(self) -> bytes:
        request = self.request._request
        if not _is_grpc(request):
            raise UnsupportedType(f"gRPC needs HTTP/2 and {CONTENT_TYPE}; OTLP/HTTP goes to /v1/traces")
        limit, stream = settings.MAX_REQUEST_BYTES, request.META["wsgi.input"]
        too_large = TooLarge(f"the message is larger than {limit} bytes; send smaller batches")
        try:
            compressed, length = MESSAGE_PREFIX.unpack(stream.read(MESSAGE_PREFIX.size))
            if length > limit:
                raise too_large
            data = stream.read(length + 1)
        except (HTTP2Error, struct.error) as error:
            raise InvalidRequest("the call ended before its message") from error
        if len(data) != length:
            raise InvalidRequest(f"a call must hold one message, of the {length} bytes that it declares")
        if compressed:
            encoding = request.headers.get("Grpc-Encoding", "identity").strip().lower()
            if encoding == "identity":
                raise InvalidRequest(
                    "the message is marked as compressed, and grpc-encoding does not say how"
                )
            data = body.decompress(data, encoding, limit + 1)
        if len(data) > limit:
            raise too_large
        return data

    def respond(self, content: bytes, trailers: dict[str, object]) -> HttpResponse:
        self.request._request.META[SEND_TRAILERS](trailers.items())
        return HttpResponse(content, CONTENT_TYPE, headers={"Grpc-Accept-Encoding": "identity,deflate,gzip"})

    def success(self, message: bytes) -> HttpResponse:
        return self.respond(MESSAGE_PREFIX.pack(False, len(message)) + message, {"grpc-status": 0})

    def failure(self, error: Response) -> HttpResponse:
        if not _is_grpc(self.request._request):
            return super().failure(error)
        message = str(error.data["detail"])[:MAX_STATUS_LENGTH]
        # 12 is UNIMPLEMENTED, and 3 is INVALID_ARGUMENT.
        status = Status(code=(RPC_CODES | {405: 12, 415: 12}).get(error.status_code, 3), message=message)
        trailers: dict[str, object] = {"grpc-status": status.code, "grpc-message": quote(message, " ,:;")}
        # Without RetryInfo, RESOURCE_EXHAUSTED tells an exporter to give up.
        if wait_s := error.get("Retry-After"):
            retry = RetryInfo(retry_delay={"seconds": int(wait_s)})
            status.details.add().Pack(retry)
            trailers["grpc-status-details-bin"] = _base64(status)
            trailers["google.rpc.retryinfo-bin"] = _base64(retry)  # where Python's exporter looks
        response = self.respond(b"", trailers)
        response.http_equivalent_status = error.status_code  # type: ignore[attr-defined]  # for the metrics
        return response


class Traces(GrpcView):
    @extend_schema(exclude=True)
    def post(self, request: Request) -> HttpResponse:
        return self.success(accept_traces(self.actor, protobuf, self.read_message()))


class Logs(GrpcView):
    @extend_schema(exclude=True)
    def post(self, request: Request) -> HttpResponse:
        return self.success(accept_logs(self.actor, protobuf, self.read_message()))


class Metrics(GrpcView):
    @extend_schema(exclude=True)
    def post(self, request: Request) -> HttpResponse:
        self.read_message()
        return self.success(discard_metrics(self.actor, protobuf, request))


def _is_grpc(request: HttpRequest) -> bool:
    return SEND_TRAILERS in request.META and request.content_type in (CONTENT_TYPE, f"{CONTENT_TYPE}+proto")


def _base64(message: Any) -> str:
    return base64.b64encode(message.SerializeToString()).decode().rstrip("=")
