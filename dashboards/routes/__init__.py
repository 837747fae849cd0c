"""The routes of the review loop, one module for each part: `api` under /api/v1/, `pages` under a project."""

from dashboards.routes import cases, descriptions, evals, findings, review, suspects

PARTS = (findings, suspects, review, cases, evals, descriptions)
api = [route for part in PARTS for route in part.api]
pages = [route for part in PARTS for route in part.pages]
