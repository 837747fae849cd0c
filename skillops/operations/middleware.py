"""Gives each request an id, counts it for Prometheus, and logs it at the level INFO."""

import logging
import re
import secrets
import time
from bisect import bisect_left
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from skillops.operations import counters, logs

logger = logging.getLogger("skillops.requests")

BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, float("inf"))  # of the latency histogram
# A request's `area` label, by path prefix. Any other path is "pages", and those listed for "" go uncounted.
AREAS = {
    "intake": ("/v1/", "/api/v1/events", "/api/public/otel/", "/opentelemetry."),
    "decisions": ("/ofrep/",),  # runtimes asking for a user's assignment, by OpenFeature's remote protocol
    "api": ("/api/",),
    "": ("/healthz", "/readyz", "/metrics", "/static/"),
}
_VALID_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.A)

Handler = Callable[[HttpRequest], HttpResponse]


def observe(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        started = time.perf_counter()
        sent_id = request.META.get("HTTP_X_REQUEST_ID", "")
        request_id = sent_id if _VALID_REQUEST_ID.fullmatch(sent_id) else secrets.token_hex(8)
        request.id = request_id  # type: ignore[attr-defined]
        reset_token = logs.current_request.set(request)
        try:
            response = get_response(request)
            response["X-Request-ID"] = request_id
            if area := next((name for name in AREAS if request.path.startswith(AREAS[name])), "pages"):
                # A gRPC response is always 200, so its view notes the status that HTTP would have had.
                status = getattr(response, "http_equivalent_status", response.status_code)
                _record(request, area, status, time.perf_counter() - started)
            return response
        finally:
            logs.current_request.reset(reset_token)

    return middleware


def _record(request: HttpRequest, area: str, status: int, seconds: float) -> None:
    counters.add("requests", 1, area, status)
    counters.add("request_bucket", 1, area, BUCKETS_S[bisect_left(BUCKETS_S, seconds)])
    counters.add("request_us", round(seconds * 1e6), area)
    if logger.isEnabledFor(logging.INFO):
        # The route's pattern, since a path may hold a link's key or a user's id.
        route = f"/{request.resolver_match.route}" if request.resolver_match else "-"
        milliseconds = round(seconds * 1000, 1)
        fields = {"method": request.method, "route": route, "status": status, "duration_ms": milliseconds}
        logger.info("%s %s %s in %s ms", *fields.values(), extra={"fields": fields})
