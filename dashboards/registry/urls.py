from django.urls import path

from dashboards.registry import api, views

project_pages = [
    path("registry", views.catalogue, name="registry"),
    path("registry/<str:name>", views.definition, name="definition"),
]
api_routes = [
    path("skills", api.Skills.as_view(), name="skills"),
    path("skills/<str:name>", api.SkillDetail.as_view(), name="skill"),
    path("skills/<str:name>/versions", api.Versions.as_view(), name="skill-versions"),
    path("skills/<str:name>/versions/<str:version>", api.VersionDetail.as_view(), name="skill-version"),
    path("skills/<str:name>/diff", api.Diff.as_view(), name="skill-diff"),
    path("skills/<str:name>/observed", api.Observed.as_view(), name="skill-observed"),
    path("registry/export", api.Export.as_view(), name="registry-export"),
]
