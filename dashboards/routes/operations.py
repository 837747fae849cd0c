from django.urls import URLPattern, path

from dashboards.pages import queue

api: list[URLPattern] = []
pages: list[URLPattern] = [path("settings/queue", queue.backlog)]
