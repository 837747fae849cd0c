from django.urls import URLPattern, path

from dashboards.api import suspects

api: list[URLPattern] = [
    path("feedback", suspects.SendFeedback.as_view()),
    path("suspects", suspects.Suspects.as_view()),
    path("suspects/scan", suspects.StartScan.as_view()),
    path("suspects/scans/<int:scan_id>", suspects.ScanDetail.as_view()),
]
pages: list[URLPattern] = []
