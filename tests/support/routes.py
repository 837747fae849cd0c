"""Every route of the product, and who may reach it. A new route needs one line here for each method."""

from django.urls import URLResolver, get_resolver

from skillops.accounts.models import Role

EVERYONE = set(Role.values)
READERS = EVERYONE - {"runtime"}
SENDERS = EVERYONE - {"viewer"}  # the roles that may send spans
EDITORS = READERS - {"viewer"}
APPROVERS = EDITORS - {"editor"}
ADMINS = {"admin"}

# Method, address, the roles let in, and the status that they get for an empty body in an empty project.
# What an address names (the skill s, trace t1, session c1, user u1, group g, model m, and each {id}) belongs
# to another project: see other_project.py. The review queue's item k does not exist.
ROUTES = [
    ("POST", "/api/public/otel/v1/traces", SENDERS, 200),
    ("GET", "/api/v1/alert-rules", READERS, 200),
    ("POST", "/api/v1/alert-rules", EDITORS, 400),
    ("DELETE", "/api/v1/alert-rules/{rule}", EDITORS, 404),
    ("GET", "/api/v1/alert-rules/{rule}", READERS, 404),
    ("PATCH", "/api/v1/alert-rules/{rule}", EDITORS, 404),
    ("GET", "/api/v1/alerts", READERS, 200),
    ("GET", "/api/v1/audit", READERS, 200),
    ("GET", "/api/v1/calls", READERS, 200),
    ("GET", "/api/v1/calls.csv", READERS, 200),
    ("GET", "/api/v1/calls.jsonl", READERS, 200),
    ("GET", "/api/v1/calls/scatter", READERS, 200),
    ("GET", "/api/v1/cases", READERS, 200),
    ("POST", "/api/v1/cases", EDITORS, 400),
    ("GET", "/api/v1/cases.csv", READERS, 200),
    ("GET", "/api/v1/cases.jsonl", READERS, 200),
    ("POST", "/api/v1/cases/import", EDITORS, 400),
    ("GET", "/api/v1/cases/sample", READERS, 200),
    ("POST", "/api/v1/cases/sample", EDITORS, 400),
    ("GET", "/api/v1/cases/sets", READERS, 200),
    ("DELETE", "/api/v1/cases/{case}", EDITORS, 404),
    ("GET", "/api/v1/cases/{case}", READERS, 404),
    ("PATCH", "/api/v1/cases/{case}", EDITORS, 404),
    ("GET", "/api/v1/cases/{case}/similar", READERS, 404),
    ("POST", "/api/v1/cases/{case}/similar", EDITORS, 400),
    ("GET", "/api/v1/changes", READERS, 200),
    ("GET", "/api/v1/changes/{change}", READERS, 404),
    ("POST", "/api/v1/changes/{change}/approve", APPROVERS, 404),
    ("POST", "/api/v1/changes/{change}/reject", APPROVERS, 404),
    ("GET", "/api/v1/changes/{change}/review", READERS, 404),
    ("POST", "/api/v1/changes/{change}/withdraw", EDITORS, 404),
    ("GET", "/api/v1/costs/days", READERS, 200),
    ("GET", "/api/v1/costs/models", READERS, 200),
    ("GET", "/api/v1/costs/skills", READERS, 200),
    ("GET", "/api/v1/costs/summary", READERS, 200),
    ("GET", "/api/v1/costs/users", READERS, 200),
    ("GET", "/api/v1/deliveries", READERS, 200),
    ("POST", "/api/v1/deliveries/{delivery}/retry", ADMINS, 404),
    ("GET", "/api/v1/descriptions", READERS, 200),
    ("GET", "/api/v1/descriptions/s", READERS, 404),
    ("POST", "/api/v1/descriptions/s/evaluate", EDITORS, 400),
    ("POST", "/api/v1/descriptions/s/preview", READERS, 400),
    ("POST", "/api/v1/descriptions/s/submit", EDITORS, 400),
    ("GET", "/api/v1/destinations", ADMINS, 200),
    ("POST", "/api/v1/destinations", ADMINS, 400),
    ("DELETE", "/api/v1/destinations/{destination}", ADMINS, 404),
    ("PATCH", "/api/v1/destinations/{destination}", ADMINS, 404),
    ("POST", "/api/v1/destinations/{destination}/test", ADMINS, 404),
    ("GET", "/api/v1/environments", READERS, 200),
    ("POST", "/api/v1/environments", ADMINS, 400),
    ("GET", "/api/v1/erasures", ADMINS, 200),
    ("POST", "/api/v1/erasures", ADMINS, 400),
    ("GET", "/api/v1/erasures/{erasure}", ADMINS, 404),
    ("GET", "/api/v1/error-rules", ADMINS, 200),
    ("POST", "/api/v1/error-rules", ADMINS, 400),
    ("DELETE", "/api/v1/error-rules/{error_rule}", ADMINS, 404),
    ("GET", "/api/v1/evals", READERS, 200),
    ("POST", "/api/v1/evals", EDITORS, 202),
    ("GET", "/api/v1/evals/evidence?skill=s&version=1", READERS, 404),
    ("GET", "/api/v1/evals/{run}", READERS, 404),
    ("GET", "/api/v1/evals/{run}/cases", READERS, 404),
    ("POST", "/api/v1/evals/{run}/override", APPROVERS, 400),
    ("POST", "/api/v1/evals/{run}/repeat", EDITORS, 404),
    ("POST", "/api/v1/events", SENDERS, 400),
    ("POST", "/api/v1/feedback", SENDERS, 400),
    ("GET", "/api/v1/findings", READERS, 200),
    ("GET", "/api/v1/findings/counts", READERS, 200),
    ("GET", "/api/v1/findings/mutes", READERS, 200),
    ("POST", "/api/v1/findings/mutes", EDITORS, 400),
    ("DELETE", "/api/v1/findings/mutes/{mute}", EDITORS, 404),
    ("GET", "/api/v1/findings/thresholds", READERS, 200),
    ("PATCH", "/api/v1/findings/thresholds", ADMINS, 200),
    ("GET", "/api/v1/gateway/changes", READERS, 200),
    ("POST", "/api/v1/gateway/tools", SENDERS, 400),
    ("GET", "/api/v1/groups", READERS, 200),
    ("POST", "/api/v1/groups", EDITORS, 400),
    ("DELETE", "/api/v1/groups/g", EDITORS, 404),
    ("GET", "/api/v1/groups/g", READERS, 404),
    ("GET", "/api/v1/invitations", ADMINS, 200),
    ("POST", "/api/v1/invitations", ADMINS, 400),
    ("DELETE", "/api/v1/invitations/{invitation}", ADMINS, 404),
    ("POST", "/api/v1/idempotency-keys", SENDERS, 200),
    ("GET", "/api/v1/lineage", READERS, 200),
    ("GET", "/api/v1/lineage/examples", READERS, 400),
    ("GET", "/api/v1/lineage/skills/s", READERS, 404),
    ("GET", "/api/v1/lineage/traces/t1", READERS, 404),
    ("GET", "/api/v1/masking", READERS, 200),
    ("PATCH", "/api/v1/masking", ADMINS, 200),
    ("POST", "/api/v1/masking/preview", ADMINS, 400),
    ("GET", "/api/v1/members", READERS, 200),
    ("DELETE", "/api/v1/members/{member}", ADMINS, 404),
    ("PATCH", "/api/v1/members/{member}", ADMINS, 400),
    ("GET", "/api/v1/metrics/attention", READERS, 200),
    ("GET", "/api/v1/metrics/coverage", READERS, 200),
    ("GET", "/api/v1/metrics/discarded", READERS, 200),
    ("GET", "/api/v1/metrics/unrecognised", READERS, 200),
    ("GET", "/api/v1/metrics/errors", READERS, 200),
    ("GET", "/api/v1/metrics/failure-origins", READERS, 200),
    ("GET", "/api/v1/metrics/latency", READERS, 200),
    ("GET", "/api/v1/metrics/latest-failures", READERS, 200),
    ("GET", "/api/v1/metrics/series", READERS, 200),
    ("GET", "/api/v1/metrics/skills", READERS, 200),
    ("GET", "/api/v1/metrics/summary", READERS, 200),
    ("GET", "/api/v1/metrics/versions", READERS, 200),
    ("GET", "/api/v1/models", ADMINS, 200),
    ("GET", "/api/v1/parked", READERS, 200),
    ("POST", "/api/v1/parked/replay", ADMINS, 200),
    ("POST", "/api/v1/parked/{batch}/replay", ADMINS, 404),
    ("GET", "/api/v1/prices", ADMINS, 200),
    ("POST", "/api/v1/prices", ADMINS, 400),
    ("DELETE", "/api/v1/prices/m", ADMINS, 404),
    ("GET", "/api/v1/project", READERS, 200),
    ("PATCH", "/api/v1/project", ADMINS, 200),
    ("POST", "/api/v1/projects", ADMINS, 400),
    ("POST", "/api/v1/registry/adopt", EDITORS, 400),
    ("GET", "/api/v1/registry/baseline", READERS, 200),
    ("POST", "/api/v1/registry/baseline", ADMINS, 400),
    ("GET", "/api/v1/registry/drift", READERS, 200),
    ("GET", "/api/v1/registry/export", EVERYONE, 200),
    ("POST", "/api/v1/registry/push", EDITORS, 400),
    ("GET", "/api/v1/registry/ratings", READERS, 200),
    ("POST", "/api/v1/registry/ratings", APPROVERS, 400),
    ("GET", "/api/v1/registry/unused", READERS, 200),
    ("GET", "/api/v1/resettlements", ADMINS, 200),
    ("POST", "/api/v1/resettlements", ADMINS, 202),
    ("GET", "/api/v1/resettlements/{job}", ADMINS, 404),
    ("GET", "/api/v1/retention", READERS, 200),
    ("PATCH", "/api/v1/retention", ADMINS, 200),
    ("GET", "/api/v1/retention/preview", ADMINS, 200),
    ("POST", "/api/v1/review/lease", EDITORS, 200),
    ("GET", "/api/v1/review/queue", READERS, 200),
    ("GET", "/api/v1/review/queue/k", READERS, 404),
    ("GET", "/api/v1/review/report", READERS, 200),
    ("GET", "/api/v1/review/report/markdown", READERS, 200),
    ("POST", "/api/v1/review/report/send", EDITORS, 409),
    ("GET", "/api/v1/rollouts", EVERYONE, 200),
    ("GET", "/api/v1/router", READERS, 200),
    ("PATCH", "/api/v1/router", ADMINS, 200),
    ("POST", "/api/v1/router/test", ADMINS, 200),
    ("GET", "/api/v1/sessions/c1", READERS, 404),
    ("GET", "/api/v1/sessions?user_id=u1", READERS, 200),
    ("GET", "/api/v1/skills", EVERYONE, 200),
    ("GET", "/api/v1/skills/s", EVERYONE, 404),
    ("PATCH", "/api/v1/skills/s", EDITORS, 404),
    ("POST", "/api/v1/skills/s/advance", EDITORS, 404),
    ("GET", "/api/v1/skills/s/decision", READERS, 404),
    ("GET", "/api/v1/skills/s/diff", READERS, 404),
    ("POST", "/api/v1/skills/s/edits", EDITORS, 404),
    ("GET", "/api/v1/skills/s/guard", READERS, 404),
    ("POST", "/api/v1/skills/s/guard/accept", EDITORS, 400),
    ("GET", "/api/v1/skills/s/history", READERS, 404),
    ("GET", "/api/v1/skills/s/observed", READERS, 200),
    ("POST", "/api/v1/skills/s/offline", EDITORS, 404),
    ("POST", "/api/v1/skills/s/online", EDITORS, 404),
    ("POST", "/api/v1/skills/s/pause", EDITORS, 404),
    ("POST", "/api/v1/skills/s/promote", EDITORS, 400),
    ("POST", "/api/v1/skills/s/rejoin", EDITORS, 404),
    ("POST", "/api/v1/skills/s/resume", EDITORS, 404),
    ("POST", "/api/v1/skills/s/risk", EDITORS, 400),
    ("POST", "/api/v1/skills/s/rollback", EDITORS, 404),
    ("POST", "/api/v1/skills/s/rollout", EDITORS, 400),
    ("GET", "/api/v1/skills/s/versions", READERS, 404),
    ("POST", "/api/v1/skills/s/versions", EDITORS, 400),
    ("GET", "/api/v1/skills/s/versions/1", EVERYONE, 404),
    ("GET", "/api/v1/skills/s/whitelist", READERS, 404),
    ("POST", "/api/v1/skills/s/whitelist", EDITORS, 404),
    ("POST", "/api/v1/skills/s/whitelist/off", EDITORS, 404),
    ("POST", "/api/v1/skills/s/whitelist/on", EDITORS, 404),
    ("GET", "/api/v1/spans/t1", READERS, 404),
    ("GET", "/api/v1/status", EVERYONE, 200),
    ("GET", "/api/v1/status/details", READERS, 200),
    ("GET", "/api/v1/suspects", READERS, 200),
    ("POST", "/api/v1/suspects/scan", EDITORS, 202),
    ("GET", "/api/v1/suspects/scans/{scan}", READERS, 404),
    ("GET", "/api/v1/tokens", READERS, 200),
    ("POST", "/api/v1/tokens", READERS, 400),
    ("DELETE", "/api/v1/tokens/{token}", READERS, 404),
    ("PATCH", "/api/v1/tokens/{token}", ADMINS, 400),
    ("GET", "/api/v1/tools", EVERYONE, 200),
    ("GET", "/api/v1/traces/t1", READERS, 404),
    ("GET", "/api/v1/traces?session_id=c1", READERS, 200),
    ("GET", "/api/v1/users/u1", READERS, 404),
    ("GET", "/api/v1/verdicts", READERS, 200),
    ("POST", "/api/v1/verdicts", EDITORS, 400),
    ("DELETE", "/api/v1/verdicts/{verdict}", EDITORS, 404),
    ("GET", "/api/v1/verdicts/{verdict}", READERS, 404),
    ("POST", "/api/v1/verdicts/{verdict}/case", EDITORS, 404),
    ("POST", "/api/v1/whitelists/preview", EDITORS, 400),
    ("POST", "/ofrep/v1/evaluate/flags", EVERYONE, 200),
    ("POST", "/ofrep/v1/evaluate/flags/s", EVERYONE, 404),
    ("POST", "/opentelemetry.proto.collector.logs.v1.LogsService/Export", SENDERS, 415),
    ("POST", "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", SENDERS, 415),
    ("POST", "/opentelemetry.proto.collector.trace.v1.TraceService/Export", SENDERS, 415),
    ("POST", "/v1/logs", SENDERS, 200),
    ("POST", "/v1/metrics", SENDERS, 200),
    ("POST", "/v1/traces", SENDERS, 200),
    ("GET", "/p/{slug}", READERS, 200),
    ("GET", "/p/{slug}/", READERS, 200),
    ("GET", "/p/{slug}/alerts", READERS, 200),
    ("GET", "/p/{slug}/baseline", READERS, 200),
    ("GET", "/p/{slug}/calls", READERS, 200),
    ("GET", "/p/{slug}/cases", READERS, 200),
    ("GET", "/p/{slug}/cases/sample", READERS, 200),
    ("GET", "/p/{slug}/changes", READERS, 200),
    ("GET", "/p/{slug}/changes/{change}", READERS, 404),
    ("GET", "/p/{slug}/cost", READERS, 200),
    ("GET", "/p/{slug}/cost/users", READERS, 200),
    ("GET", "/p/{slug}/descriptions", READERS, 200),
    ("GET", "/p/{slug}/descriptions/s", READERS, 404),
    ("GET", "/p/{slug}/evals", READERS, 200),
    ("GET", "/p/{slug}/evals/evidence?skill=s&version=1", READERS, 404),
    ("GET", "/p/{slug}/evals/{run}", READERS, 404),
    ("GET", "/p/{slug}/find?q=nothing", READERS, 200),
    ("GET", "/p/{slug}/findings", READERS, 200),
    ("GET", "/p/{slug}/findings/summary", READERS, 200),
    ("GET", "/p/{slug}/groups", READERS, 200),
    ("GET", "/p/{slug}/lineage", READERS, 200),
    ("GET", "/p/{slug}/registry", READERS, 200),
    ("GET", "/p/{slug}/registry/s", READERS, 404),
    ("GET", "/p/{slug}/report", READERS, 200),
    ("GET", "/p/{slug}/review", READERS, 200),
    ("GET", "/p/{slug}/rollouts", READERS, 200),
    ("GET", "/p/{slug}/rollouts/s", READERS, 404),
    ("GET", "/p/{slug}/sessions/c1", READERS, 404),
    ("GET", "/p/{slug}/sessions?id=c1", READERS, 404),
    ("GET", "/p/{slug}/settings", READERS, 200),
    ("GET", "/p/{slug}/settings/audit", READERS, 200),
    ("GET", "/p/{slug}/settings/first-event", READERS, 200),
    ("GET", "/p/{slug}/settings/masking", READERS, 200),
    ("GET", "/p/{slug}/settings/members", READERS, 200),
    ("GET", "/p/{slug}/settings/prices", ADMINS, 200),
    ("GET", "/p/{slug}/settings/prices/progress", ADMINS, 200),
    ("GET", "/p/{slug}/settings/retention", ADMINS, 200),
    ("GET", "/p/{slug}/settings/retention/progress", ADMINS, 200),
    ("GET", "/p/{slug}/settings/setup", READERS, 200),
    ("GET", "/p/{slug}/settings/status", READERS, 200),
    ("GET", "/p/{slug}/settings/tokens", READERS, 200),
    ("GET", "/p/{slug}/skills/s", READERS, 200),
    ("GET", "/p/{slug}/skills?id=s", READERS, 200),
    ("GET", "/p/{slug}/traces/t1", READERS, 404),
    ("GET", "/p/{slug}/traces?id=t1", READERS, 404),
    ("GET", "/p/{slug}/users/u1", READERS, 404),
    ("GET", "/p/{slug}/users?id=u1", READERS, 404),
]

# Routes outside any project, as the resolver spells them: the statuses of a signed-out GET and POST.
# None may show a project's data. Single sign-on is switched off here; test_oidc.py switches it on.
OUTSIDE = {
    "": (302, 302),
    "api/docs": (200, 405),
    "api/v1/openapi.json": (200, 405),
    "healthz": (200, 405),
    "join/<str:key>": (404, 404),
    "language": (302, 302),
    "metrics": (404, 405),  # until SKILLOPS_METRICS_SECRET is set
    "oidc/callback": (404, 404),
    "oidc/claim": (404, 404),
    "oidc/connect": (404, 404),
    "oidc/start": (404, 404),
    "password": (302, 302),
    "readyz": (200, 405),
    "sign-in": (200, 200),
    "sign-out": (405, 302),
    "welcome/<uidb64>/<token>": (200, 200),
}

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def discovered(patterns=None, prefix=""):
    """Each route that the resolver knows, with its view."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            yield from discovered(pattern.url_patterns, route)
        else:
            yield route, pattern.callback


def methods_of(view):
    """The HTTP methods of a view. A plain function is a page; test_access.py tries other methods on it."""
    if not hasattr(view, "view_class"):
        return {"GET"}
    return {method for method in METHODS if hasattr(view.view_class, method.lower())} - {"HEAD", "OPTIONS"}


class Ids(dict):
    """Values for the placeholders of an address. A missing placeholder gets an id that no row has."""

    def __missing__(self, name):
        return 999_999


def rows(slug, **ids):
    """ROUTES, with this project's slug and these ids in the addresses."""
    return [(method, path.format_map(Ids(ids, slug=slug)), *rest) for method, path, *rest in ROUTES]


def ask(client, method, path, slug=None):
    """Send a request. With `slug`, name the project in the query, as a page's form does."""
    if slug and not path.startswith("/p/"):
        path += f"{'&' if '?' in path else '?'}project={slug}"
    response = client.generic(method, path, "{}", "application/json")
    response.body = response.getvalue().decode(errors="replace")
    return response
