from django.urls import URLPattern, path

from dashboards.pages import status

api: list[URLPattern] = []
pages: list[URLPattern] = [
    path("settings/status", status.status),
    path("settings/queue", status.status),  # its earlier address
]
