"""Mounts the routes of every feature, which is any folder here with a `urls.py`.

That file defines up to three lists: `project_pages` (under /p/PROJECT/), `api_routes` (under /api/v1/, named
`api:NAME`) and `site_routes` (at the root). An id that may hold a slash comes last in its route.
"""

from importlib import import_module

from django.conf import settings
from django.urls import URLPattern, include, path
from django.views.decorators.http import require_safe
from django.views.i18n import set_language
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from dashboards.overview.views import overview_page


def _collect(kind: str) -> list[URLPattern]:
    modules = [import_module(f"dashboards.{feature}.urls") for feature in settings.DASHBOARD_FEATURES]
    return [route for module in modules for route in getattr(module, kind, [])]


urlpatterns = [
    path("api/v1/", include((_collect("api_routes"), "api"))),
    *_collect("site_routes"),
    path("language", set_language, name="set_language"),
    # Open to anyone, since the OpenAPI description holds no project's data.
    path("api/v1/openapi.json", SpectacularJSONAPIView.as_view(), name="schema"),
    path("api/docs", require_safe(SpectacularSwaggerSplitView.as_view()), name="api-docs"),
    path("p/<str:slug>", overview_page, name="overview"),
    path("p/<str:slug>/", include(_collect("project_pages"))),
]
