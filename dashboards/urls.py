from django.urls import include, path
from django.views.i18n import set_language
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from dashboards.pages import (
    account,
    alerts,
    audit,
    calls,
    cost,
    find,
    join,
    lineage,
    overview,
    prices,
    queue,
    sessions,
    settings,
    setup,
    skill,
    trace,
)

project_pages = [
    path("alerts", alerts.alerts),
    path("lineage", lineage.graph_page),
    path("skills", skill.skill),
    path("skills/<path:name>", skill.skill, name="skill"),
    path("find", find.find, name="find"),
    path("calls", calls.calls, name="calls"),
    path("sessions", sessions.session),
    path("sessions/<path:session_id>", sessions.session),
    path("users", sessions.user),
    path("users/<path:user_id>", sessions.user),
    path("traces", trace.trace),
    path("traces/<path:trace_id>", trace.trace, name="trace"),
    path("cost", cost.cost),
    path("cost/users", cost.users),
    path("settings/prices", prices.prices),
    path("settings/prices/progress", prices.progress),
    path("settings", settings.general),
    path("settings/members", settings.members),
    path("settings/tokens", settings.token_list),
    path("settings/setup", setup.setup),
    path("settings/first-event", setup.first_event),
    path("settings/audit", audit.log),
    path("settings/queue", queue.backlog),
]

urlpatterns = [
    path("", account.home, name="home"),
    path("sign-in", account.sign_in, name="sign-in"),
    path("sign-out", account.sign_out, name="sign-out"),
    path("welcome/<uidb64>/<token>", account.welcome),
    path("join/<str:key>", join.join),
    path("password", account.change_password, name="change-password"),
    path("language", set_language, name="set_language"),
    # The description holds no project's data.
    path("api/v1/openapi.json", SpectacularJSONAPIView.as_view(), name="schema"),
    path("api/docs", SpectacularSwaggerSplitView.as_view(), name="api-docs"),
    path("p/<str:slug>", overview.overview, name="overview"),
    path("p/<str:slug>/", include(project_pages)),
]
