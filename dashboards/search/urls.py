from django.urls import path

from dashboards.traces import search_views

project_pages = [
    path("find", search_views.find, name="search"),
]
