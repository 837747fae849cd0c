from django.urls import path

from dashboards.search import views

project_pages = [
    path("find", views.find, name="search"),
]
