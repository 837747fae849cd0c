from django.urls import path

from dashboards.cost import api, views

project_pages = [
    path("cost", views.cost, name="cost"),
    path("cost/users", views.users, name="cost-users"),
]
api_routes = [
    path("costs/summary", api.Summary.as_view(), name="costs-summary"),
    path("costs/skills", api.BySkill.as_view(), name="costs-skills"),
    path("costs/models", api.ByModel.as_view(), name="costs-models"),
    path("costs/users", api.ByUser.as_view(), name="costs-users"),
    path("costs/days", api.ByDay.as_view(), name="costs-days"),
]
