from django.urls import path

from dashboards.review import api, views

project_pages = [path("review", views.review, name="review")]
api_routes = [
    path("review/queue", api.Queue.as_view(), name="review-queue"),
    path("review/queue/<str:key>", api.QueueItem.as_view(), name="review-item"),
    path("review/lease", api.Lease.as_view(), name="review-lease"),
    path("verdicts", api.Verdicts.as_view(), name="verdicts"),
    path("verdicts/<str:batch>", api.VerdictDetail.as_view(), name="verdict"),
    path("verdicts/<str:batch>/case", api.VerdictCase.as_view(), name="verdict-case"),
]
