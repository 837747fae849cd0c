from django.urls import URLPattern, path

from dashboards.api import review_queue, review_report, verdicts
from dashboards.pages import report, review

api: list[URLPattern] = [
    path("review/queue", review_queue.Queue.as_view()),
    path("review/queue/<str:key>", review_queue.QueueItem.as_view()),
    path("review/lease", review_queue.Lease.as_view()),
    path("review/report", review_report.Report.as_view()),
    path("review/report/markdown", review_report.ReportMarkdown.as_view()),
    path("review/report/send", review_report.ReportSending.as_view()),
    path("verdicts", verdicts.Verdicts.as_view()),
    path("verdicts/<str:batch>", verdicts.VerdictDetail.as_view()),
    path("verdicts/<str:batch>/case", verdicts.VerdictCase.as_view()),
]
pages: list[URLPattern] = [path("review", review.review), path("report", report.weekly)]
