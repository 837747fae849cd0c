from django.urls import path

from dashboards.baseline import api, views

project_pages = [path("baseline", views.baseline_page, name="baseline")]
api_routes = [path("registry/baseline", api.Baseline.as_view(), name="registry-baseline")]
