from django.urls import path

from dashboards.skills import api, views

project_pages = [
    path("skills", views.skill, name="skill"),
    path("skills/<path:name>", views.skill, name="skill"),
]
api_routes = [
    path("metrics/versions", api.Versions.as_view(), name="metrics-versions"),
    path("metrics/latency", api.Latency.as_view(), name="metrics-latency"),
    path("metrics/errors", api.ErrorGroups.as_view(), name="metrics-errors"),
    path("metrics/failure-origins", api.FailureOrigins.as_view(), name="metrics-failure-origins"),
    path("metrics/latest-failures", api.LatestFailures.as_view(), name="metrics-latest-failures"),
]
