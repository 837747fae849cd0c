from django.urls import path

from dashboards.api import alerts, breakdowns, destinations, lineage, metrics, prices, traces

# Ids may hold slashes, so they come last in their routes.
urlpatterns = [
    path("alerts", alerts.Alerts.as_view()),
    path("alert-rules", alerts.Rules.as_view()),
    path("alert-rules/<int:rule_id>", alerts.RuleDetail.as_view()),
    path("destinations", destinations.Destinations.as_view()),
    path("destinations/<int:destination_id>", destinations.DestinationDetail.as_view()),
    path("destinations/<int:destination_id>/test", destinations.DestinationTest.as_view()),
    path("deliveries", destinations.Deliveries.as_view()),
    path("deliveries/<int:delivery_id>/retry", destinations.DeliveryRetry.as_view()),
    path("prices", prices.Prices.as_view()),
    path("prices/<path:model>", prices.PriceDetail.as_view()),
    path("error-rules", prices.ErrorRules.as_view()),
    path("error-rules/<int:rule_id>", prices.ErrorRuleDetail.as_view()),
    path("metrics/skills", metrics.SkillMetrics.as_view()),
    path("metrics/summary", metrics.Summary.as_view()),
    path("metrics/series", metrics.Series.as_view()),
    path("metrics/versions", breakdowns.Versions.as_view()),
    path("metrics/latency", breakdowns.Latency.as_view()),
    path("metrics/errors", breakdowns.ErrorGroups.as_view()),
    path("metrics/failure-origins", breakdowns.FailureOrigins.as_view()),
    path("metrics/latest-failures", breakdowns.LatestFailures.as_view()),
    path("metrics/attention", metrics.Attention.as_view()),
    path("lineage", lineage.Lineage.as_view()),
    path("lineage/examples", lineage.EdgeExamples.as_view()),
    path("lineage/skills/<path:name>", lineage.SkillLineage.as_view()),
    path("lineage/traces/<path:trace_id>", lineage.TraceLineage.as_view()),
    path("traces/<path:trace_id>", traces.TraceDetail.as_view()),
    path("spans/<path:trace_id>", traces.TraceSpans.as_view()),
]
