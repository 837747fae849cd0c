from django.urls import path

from dashboards.rollouts import api, views
from skillops.registry.release import Action

switch = api.Switch.as_view
project_pages = [
    path("rollouts", views.rollouts, name="rollouts"),
    path("rollouts/<str:name>", views.rollout, name="rollout"),
]
api_routes = [
    path("skills/<str:name>/rollout", api.Rollout.as_view(), name="skill-rollout"),
    path("skills/<str:name>/promote", api.Promote.as_view(), name="skill-promote"),
    path("skills/<str:name>/rejoin", api.Rejoin.as_view(), name="skill-rejoin"),
    path("skills/<str:name>/advance", api.Advance.as_view(), name="skill-advance"),
    path("skills/<str:name>/rollback", api.Rollback.as_view(), name="skill-rollback"),
    path("skills/<str:name>/pause", switch(switch=Action.PAUSE), name="skill-pause"),
    path("skills/<str:name>/resume", switch(switch=Action.RESUME), name="skill-resume"),
    path("skills/<str:name>/offline", switch(switch=Action.SWITCH_OFF), name="skill-offline"),
    path("skills/<str:name>/online", switch(switch=Action.SWITCH_ON), name="skill-online"),
    path("skills/<str:name>/whitelist", api.Whitelist.as_view(), name="skill-whitelist"),
    path("skills/<str:name>/whitelist/off", switch(switch=Action.WHITELIST_OFF), name="skill-whitelist-off"),
    path("skills/<str:name>/whitelist/on", switch(switch=Action.WHITELIST_ON), name="skill-whitelist-on"),
    path("skills/<str:name>/risk", api.Rating.as_view(), name="skill-risk"),
    path("skills/<str:name>/history", api.History.as_view(), name="skill-history"),
    path("environments", api.Environments.as_view(), name="environments"),
    path("whitelists/preview", api.WhitelistPreview.as_view(), name="whitelists-preview"),
]
