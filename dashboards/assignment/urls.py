from django.urls import path

from dashboards.assignment import api, ofrep

site_routes = [
    path("ofrep/v1/evaluate/flags", ofrep.Flags.as_view(), name="ofrep-flags"),
    path("ofrep/v1/evaluate/flags/<path:key>", ofrep.Flag.as_view(), name="ofrep-flag"),
]
api_routes = [
    path("skills/<str:name>/decision", api.Assignment.as_view(), name="skill-decision"),
    path("rollouts", api.RuleSet.as_view(), name="rollouts"),
]
