from django.urls import path

from dashboards.weekly_report import api, views

project_pages = [path("report", views.weekly_report, name="report")]
api_routes = [
    path("review/report", api.Report.as_view(), name="review-report"),
    path("review/report/markdown", api.ReportMarkdown.as_view(), name="review-report-markdown"),
    path("review/report/send", api.SendReport.as_view(), name="review-report-send"),
]
