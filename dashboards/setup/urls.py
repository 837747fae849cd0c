from django.urls import path

from dashboards.setup import api, views

project_pages = [
    path("settings/setup", views.setup, name="setup"),
    path("settings/first-event", views.first_event, name="first-event"),
]
api_routes = [
    path("metrics/coverage", api.Coverage.as_view(), name="metrics-coverage"),
    path("metrics/discarded", api.Discarded.as_view(), name="metrics-discarded"),
    path("metrics/unrecognised", api.Unrecognised.as_view(), name="metrics-unrecognised"),
]
