from django.urls import path

from dashboards.traces import api, views

project_pages = [
    path("traces", views.trace, name="trace"),
    path("traces/<path:trace_id>", views.trace, name="trace"),
]
api_routes = [
    path("traces/<path:trace_id>", api.TraceDetail.as_view(), name="trace"),
    path("spans/<path:trace_id>", api.TraceSpans.as_view(), name="trace-spans"),
]
