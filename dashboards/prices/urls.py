from django.urls import path

from dashboards.prices import api, views

project_pages = [
    path("settings/prices", views.price_settings, name="prices"),
    path("settings/prices/progress", views.progress, name="prices-progress"),
]
api_routes = [
    path("models", api.Models.as_view(), name="models"),
    path("resettlements", api.ReprocessingJobs.as_view(), name="resettlements"),
    path("resettlements/<int:job_id>", api.ReprocessingJobDetail.as_view(), name="resettlement"),
    path("prices", api.Prices.as_view(), name="prices"),
    path("prices/<path:model>", api.PriceDetail.as_view(), name="price"),
    path("error-rules", api.ErrorRules.as_view(), name="error-rules"),
    path("error-rules/<int:rule_id>", api.ErrorRuleDetail.as_view(), name="error-rule"),
]
