from django.urls import path

from dashboards.overview import api, views

project_pages = [path("", views.overview_page)]
api_routes = [
    path("metrics/skills", api.SkillMetrics.as_view(), name="metrics-skills"),
    path("metrics/summary", api.Summary.as_view(), name="metrics-summary"),
    path("metrics/series", api.Series.as_view(), name="metrics-series"),
    path("metrics/attention", api.Regressions.as_view(), name="metrics-attention"),
]
