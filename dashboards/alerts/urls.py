from django.urls import path

from dashboards.alerts import api, views

project_pages = [path("alerts", views.alerts, name="alerts")]
api_routes = [
    path("alerts", api.Alerts.as_view(), name="alerts"),
    path("alert-rules", api.Rules.as_view(), name="alert-rules"),
    path("alert-rules/<int:rule_id>", api.RuleDetail.as_view(), name="alert-rule"),
    path("destinations", api.Destinations.as_view(), name="destinations"),
    path("destinations/<int:destination_id>", api.DestinationDetail.as_view(), name="destination"),
    path("destinations/<int:destination_id>/test", api.DestinationTest.as_view(), name="destination-test"),
    path("deliveries", api.Deliveries.as_view(), name="deliveries"),
    path("deliveries/<int:delivery_id>/retry", api.DeliveryRetry.as_view(), name="delivery-retry"),
]
