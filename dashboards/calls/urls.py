from django.urls import path

from dashboards.calls import api, views

project_pages = [path("calls", views.calls, name="calls")]
api_routes = [
    path("calls", api.Calls.as_view(), name="calls"),
    path("calls.csv", api.CallsAsCSV.as_view(), name="calls-csv"),
    path("calls.jsonl", api.CallsAsJSONLines.as_view(), name="calls-jsonl"),
    path("calls/scatter", api.Scatter.as_view(), name="calls-scatter"),
]
