from django.urls import path

from dashboards.review import api, views
from dashboards.suspects import api as suspects_api
from dashboards.weekly_report import api as report_api
from dashboards.weekly_report import views as report_views

project_pages = [
    path("review", views.review, name="review"),
    path("report", report_views.weekly, name="report"),
]
api_routes = [
    path("feedback", suspects_api.SendFeedback.as_view(), name="feedback"),
    path("suspects", suspects_api.Suspects.as_view(), name="suspects"),
    path("suspects/scan", suspects_api.StartScan.as_view(), name="suspects-scan"),
    path("suspects/scans/<int:scan_id>", suspects_api.ScanDetail.as_view(), name="scan"),
    path("review/queue", api.Queue.as_view(), name="review-queue"),
    path("review/queue/<str:key>", api.QueueItem.as_view(), name="review-item"),
    path("review/lease", api.Lease.as_view(), name="review-lease"),
    path("review/report", report_api.Report.as_view(), name="review-report"),
    path("review/report/markdown", report_api.ReportMarkdown.as_view(), name="review-report-markdown"),
    path("review/report/send", report_api.ReportSending.as_view(), name="review-report-send"),
    path("verdicts", api.Verdicts.as_view(), name="verdicts"),
    path("verdicts/<str:batch>", api.VerdictDetail.as_view(), name="verdict"),
    path("verdicts/<str:batch>/case", api.VerdictCase.as_view(), name="verdict-case"),
]
