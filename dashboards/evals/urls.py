from django.urls import path

from dashboards.evals import api, views

project_pages = [
    path("evals", views.eval_list, name="evals"),
    path("evals/evidence", views.version_status, name="evals-evidence"),
    path("evals/<int:run_id>", views.eval_page, name="eval"),
]
api_routes = [
    path("evals", api.Evals.as_view(), name="evals"),
    path("evals/evidence", api.VersionStatus.as_view(), name="evals-evidence"),
    path("evals/<int:run_id>", api.EvalDetail.as_view(), name="eval"),
    path("evals/<int:run_id>/cases", api.Outcomes.as_view(), name="eval-cases"),
    path("evals/<int:run_id>/repeat", api.Repeat.as_view(), name="eval-repeat"),
    path("evals/<int:run_id>/override", api.Override.as_view(), name="eval-override"),
    path("router", api.RouterDetail.as_view(), name="router"),
    path("router/test", api.RouterTest.as_view(), name="router-test"),
]
