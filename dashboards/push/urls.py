from django.urls import path

from dashboards.push import api

api_routes = [path("registry/push", api.Push.as_view(), name="registry-push")]
