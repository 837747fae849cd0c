"""The root URL configuration: the intake routes, then the pages and their API."""

from django.urls import include, path

urlpatterns = [path("", include("ingest.urls")), path("", include("dashboards.urls"))]
handler404 = "dashboards.common.error_pages.not_found"
handler500 = "dashboards.common.error_pages.server_error"
