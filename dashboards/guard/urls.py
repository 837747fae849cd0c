from django.urls import path

from dashboards.guard import api

api_routes = [
    path("skills/<str:name>/guard", api.Guard.as_view(), name="skill-guard"),
    path("skills/<str:name>/guard/accept", api.AcceptShift.as_view(), name="skill-guard-accept"),
]
