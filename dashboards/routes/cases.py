from django.urls import URLPattern, path

from dashboards.api import case_offers, cases
from dashboards.pages import cases as shown

api: list[URLPattern] = [
    path("cases", cases.Cases.as_view()),
    path("cases.csv", cases.CasesAsCSV.as_view()),
    path("cases.jsonl", cases.CasesAsLines.as_view()),
    path("cases/import", cases.Import.as_view()),
    path("cases/sets", cases.Sets.as_view()),
    path("cases/sample", case_offers.Sample.as_view()),
    path("cases/<int:case_id>", cases.CaseDetail.as_view()),
    path("cases/<int:case_id>/similar", case_offers.Similar.as_view()),
]
pages: list[URLPattern] = [path("cases", shown.listing), path("cases/sample", shown.sample)]
