from django.urls import path

from dashboards.drift import api

api_routes = [
    path("registry/drift", api.Drift.as_view(), name="registry-drift"),
    path("registry/unused", api.Unused.as_view(), name="registry-unused"),
    path("registry/adopt", api.Adopt.as_view(), name="registry-adopt"),
]
