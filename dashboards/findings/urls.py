from django.urls import path

from dashboards.findings import api, views

project_pages = [
    path("findings", views.findings_page, name="findings"),
    path("findings/summary", views.summary, name="findings-summary"),
]
api_routes = [
    path("findings", api.Findings.as_view(), name="findings"),
    path("findings/counts", api.Counts.as_view(), name="findings-counts"),
    path("findings/mutes", api.Mutes.as_view(), name="findings-mutes"),
    path("findings/mutes/<int:mute_id>", api.MuteDetail.as_view(), name="findings-mute"),
    path("findings/thresholds", api.Thresholds.as_view(), name="findings-thresholds"),
]
