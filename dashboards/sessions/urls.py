from django.urls import path

from dashboards.sessions import api, views

project_pages = [
    path("sessions", views.session, name="session"),
    path("sessions/<path:session_id>", views.session, name="session"),
    path("users", views.user, name="user"),
    path("users/<path:user_id>", views.user, name="user"),
]
api_routes = [
    path("sessions", api.Sessions.as_view(), name="sessions"),
    path("sessions/<path:session_id>", api.SessionDetail.as_view(), name="session"),
    path("users/<path:user_id>", api.EndUserDetail.as_view(), name="user"),
    path("traces", api.Traces.as_view(), name="traces"),
]
