from django.urls import path

from dashboards.groups import api as groups_api
from dashboards.groups import views as group_views
from dashboards.guard import api as guard_api
from dashboards.rollouts import api, skill_views, views
from skillops.registry.release import Action

project_pages = [
    path("rollouts", views.rollouts, name="rollouts"),
    path("rollouts/<str:name>", skill_views.rollout, name="rollout"),
    path("groups", group_views.groups, name="groups"),
]
api_routes = [
    path("skills/<str:name>/rollout", api.Rollout.as_view(), name="skill-rollout"),
    path("skills/<str:name>/advance", api.Advance.as_view(), name="skill-advance"),
    path("skills/<str:name>/rollback", api.Rollback.as_view(), name="skill-rollback"),
    path("skills/<str:name>/pause", api.Switch.as_view(does=Action.PAUSE), name="skill-pause"),
    path("skills/<str:name>/resume", api.Switch.as_view(does=Action.RESUME), name="skill-resume"),
    path("skills/<str:name>/offline", api.Switch.as_view(does=Action.SWITCH_OFF), name="skill-offline"),
    path("skills/<str:name>/online", api.Switch.as_view(does=Action.SWITCH_ON), name="skill-online"),
    path("skills/<str:name>/whitelist", api.Whitelist.as_view(), name="skill-whitelist"),
    path(
        "skills/<str:name>/whitelist/off",
        api.Switch.as_view(does=Action.WHITELIST_OFF),
        name="skill-whitelist-off",
    ),
    path(
        "skills/<str:name>/whitelist/on",
        api.Switch.as_view(does=Action.WHITELIST_ON),
        name="skill-whitelist-on",
    ),
    path("skills/<str:name>/risk", api.Rating.as_view(), name="skill-risk"),
    path("skills/<str:name>/history", api.History.as_view(), name="skill-history"),
    path("skills/<str:name>/guard", guard_api.Guard.as_view(), name="skill-guard"),
    path("whitelists/preview", api.WhitelistPreview.as_view(), name="whitelists-preview"),
    path("groups", groups_api.Groups.as_view(), name="groups"),
    path("groups/<str:name>", groups_api.GroupDetail.as_view(), name="group"),
]
