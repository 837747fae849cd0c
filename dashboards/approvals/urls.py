from django.urls import path

from dashboards.approvals import api, views

project_pages = [
    path("changes", views.inbox, name="approvals"),
    path("changes/<int:change_id>", views.change_request, name="change-request"),
]
api_routes = [
    path("changes", api.ChangeRequests.as_view(), name="changes"),
    path("changes/<int:change_id>", api.ChangeRequestDetail.as_view(), name="change"),
    path("changes/<int:change_id>/review", api.Briefing.as_view(), name="change-review"),
    path("changes/<int:change_id>/approve", api.Approve.as_view(), name="change-approve"),
    path("changes/<int:change_id>/reject", api.Reject.as_view(), name="change-reject"),
    path("changes/<int:change_id>/withdraw", api.Withdraw.as_view(), name="change-withdraw"),
    path("registry/ratings", api.FirstRatings.as_view(), name="registry-ratings"),
]
