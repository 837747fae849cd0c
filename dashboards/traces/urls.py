from django.urls import path

from dashboards.traces import api, search_views, views

project_pages = [
    path("find", search_views.find, name="search"),
    path("traces", views.trace_page, name="trace"),  # with ?id=, for an id such as ".." that no path can hold
    path("traces/<path:trace_id>", views.trace_page, name="trace"),
]
api_routes = [
    path("traces/<path:trace_id>", api.TraceDetail.as_view(), name="trace"),
    path("spans/<path:trace_id>", api.TraceSpans.as_view(), name="trace-spans"),
]
