from django.urls import path

from dashboards.status import views

project_pages = [path("settings/status", views.status, name="status")]
