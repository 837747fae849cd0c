from django.urls import path

from dashboards.idempotency import api

api_routes = [path("idempotency-keys", api.Keys.as_view(), name="idempotency-keys")]
