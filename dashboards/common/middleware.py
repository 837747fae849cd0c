"""Middleware for pages: security headers, expired sign-in sessions and outages."""

from collections.abc import Callable
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import resolve_url
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRedirect

from dashboards.common import error_pages
from skillops.api import rendering

# Inline styles are allowed because Plotly needs them. Scripts must be files from this server.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponse]


def harden_pages(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if response.get("Content-Type", "").startswith("text/html") and not response.streaming:
            response.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
            # Browsers drop NUL silently, which would hide it from someone debugging a payload.
            response.content = response.content.replace(b"\0", "␀".encode())
        return response

    return middleware


def redirect_htmx_to_sign_in(get_response: Handler) -> Handler:
    """Send the whole window to the sign-in page when an htmx request finds that the session has ended.

    Otherwise htmx would follow the redirect and draw the sign-in form inside a panel.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if "HX-Request" not in request.headers or response.status_code != 302:
            return response
        if urlsplit(response["Location"]).path != resolve_url(settings.LOGIN_URL):
            return response
        try:
            url = urlsplit(request.headers.get("HX-Current-URL", ""))
            current_path = url._replace(scheme="", netloc="").geturl()
        except ValueError:
            current_path = ""
        return HttpResponseClientRedirect(redirect_to_login(current_path or "/").url)

    return middleware


class OutageMiddleware(MiddlewareMixin):
    """Answer 503 when a store is down, even if the failure is in lazily loading the session or the user."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        outage = rendering.as_outage(exception)
        return error_pages.unavailable(request, outage) if outage else None
