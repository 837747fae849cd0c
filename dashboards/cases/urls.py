from django.urls import path

from dashboards.cases import api, views

project_pages = [
    path("cases", views.case_list, name="cases"),
    path("cases/sample", views.sample, name="cases-sample"),
]
api_routes = [
    path("cases", api.Cases.as_view(), name="cases"),
    path("cases.csv", api.CasesAsCSV.as_view(), name="cases-csv"),
    path("cases.jsonl", api.CasesAsJSONLines.as_view(), name="cases-jsonl"),
    path("cases/import", api.ImportCases.as_view(), name="cases-import"),
    path("cases/sets", api.CaseCounts.as_view(), name="cases-sets"),
    path("cases/sample", api.SampledRequests.as_view(), name="cases-sample"),
    path("cases/<int:case_id>", api.CaseDetail.as_view(), name="case"),
    path("cases/<int:case_id>/similar", api.SimilarRequests.as_view(), name="case-similar"),
]
