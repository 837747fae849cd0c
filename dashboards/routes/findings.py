from django.urls import URLPattern, path

from dashboards.api import findings
from dashboards.pages import findings as findings_page

api: list[URLPattern] = [
    path("findings", findings.Findings.as_view()),
    path("findings/counts", findings.Counts.as_view()),
    path("findings/mutes", findings.Mutes.as_view()),
    path("findings/mutes/<int:mute_id>", findings.MuteDetail.as_view()),
    path("findings/thresholds", findings.Thresholds.as_view()),
]
pages: list[URLPattern] = [
    path("findings", findings_page.listing),
    path("findings/summary", findings_page.summary),
]
