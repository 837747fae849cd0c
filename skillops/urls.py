from django.urls import include, path

urlpatterns = [
    path("", include("ingest.urls")),
    path("api/v1/", include("dashboards.api.urls")),
]
