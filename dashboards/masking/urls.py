from django.urls import path

from dashboards.masking import api, views

project_pages = [path("settings/masking", views.rules, name="masking")]
api_routes = [
    path("masking", api.Masking.as_view(), name="masking"),
    path("masking/preview", api.Preview.as_view(), name="masking-preview"),
]
