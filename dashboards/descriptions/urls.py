from django.urls import path

from dashboards.descriptions import api, views

project_pages = [
    path("descriptions", views.description_list, name="descriptions"),
    path("descriptions/<str:name>", views.draft, name="description"),
]
api_routes = [
    path("descriptions", api.Descriptions.as_view(), name="descriptions"),
    path("descriptions/<str:name>", api.Advice.as_view(), name="description"),
    path("descriptions/<str:name>/preview", api.Preview.as_view(), name="description-preview"),
    path("descriptions/<str:name>/evaluate", api.Evaluate.as_view(), name="description-evaluate"),
    path("descriptions/<str:name>/submit", api.Submit.as_view(), name="description-submit"),
]
