from django.urls import path

from dashboards.baseline import api as baseline_api
from dashboards.baseline import views as baseline_views
from dashboards.push import api as definitions_api
from dashboards.registry import api, definition_views, views

project_pages = [
    path("registry", views.registry, name="registry"),
    path("registry/<str:name>", definition_views.definition, name="definition"),
    path("baseline", baseline_views.baseline, name="baseline"),
]
api_routes = [
    path("skills", api.Skills.as_view(), name="skills"),
    path("skills/<str:name>", api.SkillDetail.as_view(), name="skill"),
    path("skills/<str:name>/versions", api.Versions.as_view(), name="skill-versions"),
    path("skills/<str:name>/versions/<str:version>", api.VersionDetail.as_view(), name="skill-version"),
    path("skills/<str:name>/diff", definitions_api.Diff.as_view(), name="skill-diff"),
    path("registry/push", definitions_api.Push.as_view(), name="registry-push"),
    path("registry/export", definitions_api.Export.as_view(), name="registry-export"),
    path("registry/drift", baseline_api.Drift.as_view(), name="registry-drift"),
    path("registry/adopt", baseline_api.Adopt.as_view(), name="registry-adopt"),
    path("registry/baseline", baseline_api.Baseline.as_view(), name="registry-baseline"),
    path("registry/ratings", baseline_api.FirstRatings.as_view(), name="registry-ratings"),
]
