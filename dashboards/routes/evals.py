from django.urls import URLPattern, path

from dashboards.api import evals, router
from dashboards.pages import evals as shown

api: list[URLPattern] = [
    path("evals", evals.Evals.as_view()),
    path("evals/evidence", evals.Evidence.as_view()),
    path("evals/<int:run_id>", evals.EvalDetail.as_view()),
    path("evals/<int:run_id>/cases", evals.Outcomes.as_view()),
    path("evals/<int:run_id>/repeat", evals.Repeat.as_view()),
    path("evals/<int:run_id>/override", evals.Overriding.as_view()),
    path("router", router.RouterDetail.as_view()),
    path("router/test", router.RouterTest.as_view()),
]
pages: list[URLPattern] = [
    path("evals", shown.evals),
    path("evals/evidence", shown.evidence),
    path("evals/<int:run_id>", shown.run),
]
