from django.urls import path

from dashboards.groups import api, views

project_pages = [path("groups", views.groups_page, name="groups")]
api_routes = [
    path("groups", api.Groups.as_view(), name="groups"),
    path("groups/<str:name>", api.GroupDetail.as_view(), name="group"),
]
