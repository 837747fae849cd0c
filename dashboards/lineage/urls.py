from django.urls import path

from dashboards.lineage import api, views

project_pages = [path("lineage", views.graph_page, name="lineage")]
api_routes = [
    path("lineage", api.Lineage.as_view(), name="lineage"),
    path("lineage/examples", api.EdgeExamples.as_view(), name="lineage-examples"),
    path("lineage/skills/<path:name>", api.SkillLineage.as_view(), name="lineage-skill"),
    path("lineage/traces/<path:trace_id>", api.TraceLineage.as_view(), name="lineage-trace"),
]
