from django.urls import path

from dashboards.alerts import api, destinations_api, views

project_pages = [
    path("alerts", views.alerts, name="alerts"),
]
api_routes = [
    path("alerts", api.Alerts.as_view(), name="alerts"),
    path("alert-rules", api.Rules.as_view(), name="alert-rules"),
    path("alert-rules/<int:rule_id>", api.RuleDetail.as_view(), name="alert-rule"),
    path("destinations", destinations_api.Destinations.as_view(), name="destinations"),
    path(
        "destinations/<int:destination_id>", destinations_api.DestinationDetail.as_view(), name="destination"
    ),
    path(
        "destinations/<int:destination_id>/test",
        destinations_api.DestinationTest.as_view(),
        name="destination-test",
    ),
    path("deliveries", destinations_api.Deliveries.as_view(), name="deliveries"),
    path(
        "deliveries/<int:delivery_id>/retry", destinations_api.DeliveryRetry.as_view(), name="delivery-retry"
    ),
]
