from django.urls import URLPattern, path

from dashboards.api import masking
from dashboards.pages import masking as masking_page

api: list[URLPattern] = [
    path("masking", masking.Masking.as_view()),
    path("masking/preview", masking.Preview.as_view()),
]
pages: list[URLPattern] = [path("settings/masking", masking_page.rules)]
