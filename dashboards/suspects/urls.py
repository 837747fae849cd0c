from django.urls import path

from dashboards.suspects import api

api_routes = [
    path("feedback", api.SendFeedback.as_view(), name="feedback"),
    path("suspects", api.Suspects.as_view(), name="suspects"),
    path("suspects/scan", api.StartScan.as_view(), name="suspects-scan"),
    path("suspects/scans/<int:scan_id>", api.ScanDetail.as_view(), name="scan"),
]
