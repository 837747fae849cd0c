from django.urls import path

from dashboards.gateways import api

api_routes = [
    path("tools", api.UserTools.as_view(), name="user-tools"),
    path("gateway/tools", api.GatewayTools.as_view(), name="gateway-tools"),
    path("gateway/changes", api.UpstreamChanges.as_view(), name="gateway-changes"),
    path("skills/<str:name>/edits", api.VersionEdits.as_view(), name="skill-edits"),
]
