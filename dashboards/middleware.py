from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from dashboards.pages import problems
from skillops.api import outages

# Plotly styles its charts inline. Scripts are only ever this server's files.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponse]


def harden_pages(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if response.get("Content-Type", "").startswith("text/html") and not response.streaming:
            response.setdefault("Content-Security-Policy", POLICY)
            # Browsers drop NUL silently, which would hide it from someone debugging a payload.
            response.content = response.content.replace(b"\0", "␀".encode())
        return response

    return middleware


class ExplainOutages(MiddlewareMixin):
    """The session and the user are read lazily, so a failure to read them comes through here too."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        outage = outages.behind(exception)
        return problems.unavailable(request, outage) if outage else None
