from django.urls import include, path

from dashboards.api import ofrep

urlpatterns = [
    path("", include("ingest.urls")),
    path("api/v1/", include("dashboards.api.urls")),
    path("ofrep/v1/evaluate/flags", ofrep.Flags.as_view()),
    path("ofrep/v1/evaluate/flags/<path:key>", ofrep.Flag.as_view()),
    path("", include("dashboards.urls")),
]
handler404 = "dashboards.pages.problems.not_found"
handler500 = "dashboards.pages.problems.crashed"
