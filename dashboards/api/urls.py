from django.urls import path

from dashboards.api import metrics, traces

# Ids may hold slashes, so they come last in their routes.
urlpatterns = [
    path("metrics/skills", metrics.SkillMetrics.as_view()),
    path("metrics/summary", metrics.Summary.as_view()),
    path("metrics/series", metrics.Series.as_view()),
    path("metrics/attention", metrics.Attention.as_view()),
    path("traces/<path:trace_id>", traces.TraceDetail.as_view()),
    path("spans/<path:trace_id>", traces.TraceSpans.as_view()),
]
