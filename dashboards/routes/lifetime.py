from django.urls import URLPattern, path

from dashboards.api import lifetime
from dashboards.pages import retention

api: list[URLPattern] = [
    path("retention", lifetime.ProjectRetention.as_view()),
    path("retention/preview", lifetime.RetentionPreview.as_view()),
    path("erasures", lifetime.Erasures.as_view()),
    path("erasures/<int:erasure_id>", lifetime.ErasureDetail.as_view()),
]
pages: list[URLPattern] = [
    path("settings/retention", retention.settings),
    path("settings/retention/progress", retention.progress),
]
