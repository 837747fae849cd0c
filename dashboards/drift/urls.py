from django.urls import path

from dashboards.drift import api

api_routes = [
    path("registry/drift", api.Drift.as_view(), name="registry-drift"),
    path("registry/adopt", api.Adopt.as_view(), name="registry-adopt"),
]
