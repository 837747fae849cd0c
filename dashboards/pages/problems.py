"""Pages that say what went wrong."""

from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from skillops.errors import Missing, Refused, Unavailable

API_ROOTS = ("/api/", "/v1/", "/ofrep/")


def explain(
    request: HttpRequest, error: Refused | Unavailable | OperationalError, *, visit: object = None
) -> HttpResponse:
    if isinstance(error, OperationalError):
        error, visit = Unavailable(_("The database is not answering.")), None
    titles = {403: _("Not allowed"), 404: _("Not found"), 503: _("Storage is not available")}
    context = {"title": titles.get(error.status, _("That cannot be shown")), "error": error, "visit": visit}
    # A part of a page that htmx fetches shows its failure in its own place.
    template = "parts/problem" if "HX-Request" in request.headers else "problem"
    return render(request, f"dashboards/{template}.html", context, status=error.status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(API_ROOTS):
        hint = " Routes have no trailing slash." if request.path.endswith("/") else ""
        return JsonResponse({"detail": f"There is no such route.{hint}"}, status=404)
    return explain(request, Missing(_("There is no page at this address.")))


def crashed(request: HttpRequest) -> HttpResponse:
    message = _("The server's log has the details.")
    if request.path.startswith(API_ROOTS):
        return JsonResponse({"detail": f"Internal error. {message}"}, status=500)
    # Rendered without the request, since reading its session may be what failed.
    html = render_to_string("dashboards/problem.html", {"title": _("Something broke"), "error": message})
    return HttpResponse(html, status=500)
