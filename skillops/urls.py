from django.urls import include, path

urlpatterns = [
    path("", include("ingest.urls")),
    path("api/v1/", include("dashboards.api.urls")),
    path("", include("dashboards.urls")),
]
handler404 = "dashboards.pages.problems.not_found"
handler500 = "dashboards.pages.problems.crashed"
