from django.urls import URLPattern, path

from dashboards.api import descriptions
from dashboards.pages import descriptions as shown

api: list[URLPattern] = [
    path("descriptions", descriptions.Descriptions.as_view()),
    path("descriptions/<str:name>", descriptions.Advice.as_view()),
    path("descriptions/<str:name>/preview", descriptions.Preview.as_view()),
    path("descriptions/<str:name>/evaluate", descriptions.Evaluate.as_view()),
    path("descriptions/<str:name>/submit", descriptions.Submit.as_view()),
]
pages: list[URLPattern] = [path("descriptions", shown.listing), path("descriptions/<str:name>", shown.draft)]
