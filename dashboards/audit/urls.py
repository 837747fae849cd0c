from django.urls import path

from dashboards.audit import api, views

project_pages = [path("settings/audit", views.audit_log, name="audit")]
api_routes = [path("audit", api.Audit.as_view(), name="audit")]
