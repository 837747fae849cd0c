"""Routes, one module for each part of the product: `api` under /api/v1/, `pages` under a project."""

from dashboards.routes import (
    cases,
    descriptions,
    evals,
    findings,
    lifetime,
    masking,
    operations,
    review,
    suspects,
)

PARTS = (findings, suspects, review, cases, evals, descriptions, masking, lifetime, operations)
api = [route for part in PARTS for route in part.api]
pages = [route for part in PARTS for route in part.pages]
