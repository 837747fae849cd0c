"""Error responses: a page for a browser, or JSON on the API's routes."""

import sys

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from skillops.api import rendering
from skillops.core.errors import InvalidRequest, NotFound, Unavailable

API_PREFIXES = ("/api/", "/v1/", "/ofrep/")


def render_error(
    request: HttpRequest, error: InvalidRequest | Unavailable, *, ctx: object = None, signing_in: bool = False
) -> HttpResponse:
    """The page for an expected error. With `signing_in`, it links back to the sign-in page."""
    titles = {403: _("Not allowed"), 404: _("Not found"), 503: _("Storage is not available")}
    title = _("Could not sign in") if signing_in else titles.get(error.status, _("This page cannot be shown"))
    context = {"title": title, "error": error, "ctx": ctx, "signing_in": signing_in}
    response = render(request, _template_for(request), context, status=error.status)
    if wait_s := getattr(error, "retry_after_s", None):
        response["Retry-After"] = str(wait_s)
    return response


def unavailable(request: HttpRequest, error: Unavailable) -> HttpResponse:
    """Report an outage without reading any store, not even to load the member's session."""
    headers = {"Retry-After": str(error.retry_after_s)}
    if request.path.startswith((*API_PREFIXES, "/readyz")):
        return JsonResponse({"detail": str(error)}, status=error.status, headers=headers)
    html = render_to_string(_template_for(request), {"title": _("Storage is not available"), "error": error})
    return HttpResponse(html, status=error.status, headers=headers)


def _template_for(request: HttpRequest) -> str:
    # When htmx fetches a part of a page, the error replaces only that part.
    return "common/error.html" if "HX-Request" in request.headers else "common/error_page.html"


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(API_PREFIXES):
        hint = " Routes have no trailing slash." if request.path.endswith("/") else ""
        return JsonResponse({"detail": f"There is no such route.{hint}"}, status=404)
    return render_error(request, NotFound(_("There is no page at this address.")))


def server_error(request: HttpRequest) -> HttpResponse:
    # An outage inside a middleware, as when saving the session, bypasses `OutageMiddleware` and arrives here.
    if outage := rendering.as_outage(sys.exception()):
        return unavailable(request, outage)
    message = _("The server's log has the details.")
    if request.path.startswith(API_PREFIXES):
        return JsonResponse({"detail": f"Internal error. {message}"}, status=500)
    # Rendered without the request, since reading its session may be what failed.
    html = render_to_string("common/error_page.html", {"title": _("Server error"), "error": message})
    return HttpResponse(html, status=500)
