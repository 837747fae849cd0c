from django.urls import path

from dashboards.retention import api, views

project_pages = [
    path("settings/retention", views.settings, name="retention"),
    path("settings/retention/progress", views.progress, name="retention-progress"),
]
api_routes = [
    path("retention", api.ProjectRetention.as_view(), name="retention"),
    path("retention/preview", api.RetentionPreview.as_view(), name="retention-preview"),
    path("erasures", api.Erasures.as_view(), name="erasures"),
    path("erasures/<int:erasure_id>", api.ErasureDetail.as_view(), name="erasure"),
]
