"""Who may reach which route."""

import base64
import re

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver

from skillops.accounts import tokens
from skillops.accounts.models import Membership, Role, Token
from tests.members import event

EVERYONE = set(Role.values)
READERS = EVERYONE - {"runtime"}
SENDERS = EVERYONE - {"viewer"}
EDITORS = READERS - {"viewer"}
APPROVERS = EDITORS - {"editor"}
ADMINS = {"admin"}

# With the answer to a role that is let in. Its body is empty, and nothing that it names exists.
ROUTES = [
    ("get", "/api/v1/alerts", READERS, 200),
    ("get", "/api/v1/alert-rules", READERS, 200),
    ("post", "/api/v1/alert-rules", READERS - {"viewer"}, 400),
    ("get", "/api/v1/alert-rules/1", READERS, 404),
    ("patch", "/api/v1/alert-rules/1", READERS - {"viewer"}, 404),
    ("delete", "/api/v1/alert-rules/1", READERS - {"viewer"}, 404),
    ("get", "/api/v1/destinations", ADMINS, 200),
    ("post", "/api/v1/destinations", ADMINS, 400),
    ("patch", "/api/v1/destinations/1", ADMINS, 404),
    ("delete", "/api/v1/destinations/1", ADMINS, 404),
    ("post", "/api/v1/destinations/1/test", ADMINS, 404),
    ("get", "/api/v1/deliveries", READERS, 200),
    ("post", "/api/v1/deliveries/1/retry", ADMINS, 404),
    ("get", "/api/v1/status", EVERYONE, 200),
    ("post", "/api/v1/events", SENDERS, 400),
    ("post", "/v1/traces", SENDERS, 200),
    ("post", "/api/public/otel/v1/traces", SENDERS, 200),
    ("post", "/v1/metrics", SENDERS, 200),
    ("post", "/v1/logs", SENDERS, 200),
    ("get", "/api/v1/metrics/skills", READERS, 200),
    ("get", "/api/v1/metrics/summary", READERS, 200),
    ("get", "/api/v1/metrics/series", READERS, 200),
    ("get", "/api/v1/metrics/versions", READERS, 200),
    ("get", "/api/v1/metrics/latency", READERS, 200),
    ("get", "/api/v1/metrics/errors", READERS, 200),
    ("get", "/api/v1/metrics/failure-origins", READERS, 200),
    ("get", "/api/v1/metrics/latest-failures", READERS, 200),
    ("get", "/api/v1/metrics/attention", READERS, 200),
    ("get", "/api/v1/lineage", READERS, 200),
    ("get", "/api/v1/lineage/examples", READERS, 400),
    ("get", "/api/v1/lineage/skills/s", READERS, 404),
    ("get", "/api/v1/lineage/traces/t1", READERS, 404),
    ("get", "/api/v1/calls", READERS, 200),
    ("get", "/api/v1/calls.csv", READERS, 200),
    ("get", "/api/v1/calls.jsonl", READERS, 200),
    ("get", "/api/v1/calls/scatter", READERS, 200),
    ("get", "/api/v1/traces?session_id=c1", READERS, 200),
    ("get", "/api/v1/sessions?user_id=u1", READERS, 200),
    ("get", "/api/v1/sessions/c1", READERS, 404),
    ("get", "/api/v1/users/u1", READERS, 404),
    ("get", "/api/v1/traces/t1", READERS, 404),
    ("get", "/api/v1/spans/t1", READERS, 404),
    ("get", "/api/v1/metrics/coverage", READERS, 200),
    ("get", "/api/v1/project", READERS, 200),
    ("patch", "/api/v1/project", ADMINS, 200),
    ("post", "/api/v1/projects", ADMINS, 400),
    ("get", "/api/v1/members", READERS, 200),
    ("patch", "/api/v1/members/0", ADMINS, 400),
    ("delete", "/api/v1/members/0", ADMINS, 404),
    ("get", "/api/v1/invitations", ADMINS, 200),
    ("post", "/api/v1/invitations", ADMINS, 400),
    ("delete", "/api/v1/invitations/0", ADMINS, 404),
    ("get", "/api/v1/tokens", READERS, 200),
    ("post", "/api/v1/tokens", READERS, 400),
    ("delete", "/api/v1/tokens/0", READERS, 404),
    ("get", "/api/v1/audit", READERS, 200),
    ("get", "/api/v1/parked", READERS, 200),
    ("post", "/api/v1/parked/1/replay", ADMINS, 404),
    *(
        ("get", f"/api/v1/costs/{by}", READERS, 200)
        for by in ("summary", "skills", "models", "users", "days")
    ),
    ("get", "/api/v1/models", ADMINS, 200),
    ("get", "/api/v1/resettlements", ADMINS, 200),
    ("get", "/api/v1/resettlements/1", ADMINS, 404),
    ("post", "/api/v1/resettlements", ADMINS, 202),
    ("get", "/api/v1/prices", ADMINS, 200),
    ("post", "/api/v1/prices", ADMINS, 400),
    ("delete", "/api/v1/prices/m", ADMINS, 404),
    ("get", "/api/v1/error-rules", ADMINS, 200),
    ("post", "/api/v1/error-rules", ADMINS, 400),
    ("delete", "/api/v1/error-rules/1", ADMINS, 404),
    ("get", "/api/v1/skills", EVERYONE, 200),
    ("get", "/api/v1/skills/s", EVERYONE, 404),
    ("patch", "/api/v1/skills/s", EDITORS, 404),
    ("get", "/api/v1/skills/s/versions/1", EVERYONE, 404),
    ("post", "/api/v1/skills/s/versions", EDITORS, 400),
    *(("get", f"/api/v1/skills/s/{part}", READERS, 404) for part in ("versions", "whitelist", "history")),
    *(("post", f"/api/v1/skills/s/{act}", EDITORS, 400) for act in ("rollout", "risk")),
    *(
        ("post", f"/api/v1/skills/s/{act}", EDITORS, 404)
        for act in ("advance", "rollback", "pause", "resume", "offline", "online")
    ),
    *(("post", f"/api/v1/skills/s/whitelist{act}", EDITORS, 404) for act in ("", "/on", "/off")),
    ("post", "/api/v1/registry/push", EDITORS, 400),
    ("get", "/api/v1/registry/export", EVERYONE, 200),
    ("get", "/api/v1/registry/drift", READERS, 200),
    ("post", "/api/v1/registry/adopt", EDITORS, 400),
    ("get", "/api/v1/registry/baseline", READERS, 200),
    ("post", "/api/v1/registry/baseline", ADMINS, 400),
    *(("get", f"/api/v1/skills/s/{part}", READERS, 404) for part in ("diff", "decision", "guard")),
    ("get", "/api/v1/rollouts", EVERYONE, 200),
    ("post", "/ofrep/v1/evaluate/flags", EVERYONE, 200),
    ("post", "/ofrep/v1/evaluate/flags/s", EVERYONE, 404),
    ("post", "/api/v1/whitelists/preview", EDITORS, 400),
    ("get", "/api/v1/changes/1/review", READERS, 404),
    ("get", "/api/v1/changes", READERS, 200),
    ("get", "/api/v1/changes/1", READERS, 404),
    ("post", "/api/v1/changes/1/approve", APPROVERS, 404),
    ("post", "/api/v1/changes/1/reject", APPROVERS, 404),
    ("post", "/api/v1/changes/1/withdraw", EDITORS, 404),
    ("get", "/api/v1/groups", READERS, 200),
    ("post", "/api/v1/groups", EDITORS, 400),
    ("get", "/api/v1/groups/g", READERS, 404),
    ("delete", "/api/v1/groups/g", EDITORS, 404),
    ("post", "/api/v1/feedback", SENDERS, 400),
    *(
        ("get", f"/api/v1/{path}", READERS, 200)
        for path in (
            *("findings", "findings/counts", "findings/mutes", "findings/thresholds", "suspects"),
            *("review/queue", "review/report", "review/report/markdown", "verdicts", "evals", "descriptions"),
            *("cases", "cases.csv", "cases.jsonl", "cases/sets", "cases/sample"),
        )
    ),
    *(
        ("get", f"/api/v1/{path}", READERS, 404)
        for path in (
            *("suspects/scans/0", "review/queue/k", "verdicts/v", "cases/1", "cases/1/similar"),
            *("evals/0", "evals/0/cases", "evals/evidence?skill=s&version=1", "descriptions/s"),
        )
    ),
    *(
        ("post", f"/api/v1/{path}", EDITORS, 400)
        for path in (
            *("findings/mutes", "verdicts", "cases", "cases/import", "cases/sample", "cases/1/similar"),
            *("descriptions/s/evaluate", "descriptions/s/submit"),
        )
    ),
    *(("delete", f"/api/v1/{path}", EDITORS, 404) for path in ("findings/mutes/1", "verdicts/v", "cases/1")),
    *(("post", f"/api/v1/{path}", EDITORS, 404) for path in ("verdicts/v/case", "evals/0/repeat")),
    *(("post", f"/api/v1/{path}", EDITORS, 202) for path in ("suspects/scan", "evals")),
    ("patch", "/api/v1/findings/thresholds", ADMINS, 200),
    ("post", "/api/v1/review/lease", EDITORS, 200),
    ("post", "/api/v1/review/report/send", EDITORS, 409),
    ("patch", "/api/v1/cases/1", EDITORS, 404),
    ("post", "/api/v1/evals/0/override", APPROVERS, 400),
    ("patch", "/api/v1/router", ADMINS, 200),
    ("post", "/api/v1/router/test", ADMINS, 200),
    ("post", "/api/v1/descriptions/s/preview", READERS, 400),
]
# None of these shows a project's data.
PUBLIC = (
    "healthz",
    "readyz",
    "sign-in",
    "sign-out",
    "welcome/",
    "join/",
    "language",
    "api/docs",
    "api/v1/openapi.json",
)


def every_path(slug, patterns=None, prefix=""):
    """An address for each route of the product, so that a new one is covered without being listed."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            yield from every_path(slug, pattern.url_patterns, route)
        elif not route.startswith(PUBLIC):
            yield "/" + re.sub(r"<[^>]+>", "1", route.replace("<str:slug>", slug))


def status(secret, scheme="Bearer"):
    return Client().get("/api/v1/status", headers={"Authorization": f"{scheme} {secret}"}).status_code


@pytest.mark.parametrize("role", Role.values)
def test_each_role_against_each_route(member, role):
    api = member(role).api

    found = {
        (method, path): api.generic(method.upper(), path, "{}", "application/json").status_code
        for method, path, _, _ in ROUTES
    }

    assert found == {(method, path): ok if role in roles else 403 for method, path, roles, ok in ROUTES}


def test_nothing_is_readable_or_writable_without_signing_in(project):
    paths = list(every_path(project.slug))

    assert len(paths) > 10
    for path in paths:
        for method in ("GET", "POST", "DELETE"):
            for query in ("", f"?project={project.slug}"):
                answer = Client().generic(method, path + query)
                sent_to_sign_in = answer.get("Location", "").startswith("/sign-in")
                assert answer.status_code == 401 or sent_to_sign_in, (method, path, answer.status_code)


def test_signing_in_opens_no_route_of_another_project(project, member, make_project):
    outsider = member("admin", "outsider", make_project())

    for path in every_path(project.slug):
        if path.startswith(("/p/", "/api/", "/v1/")):
            assert outsider.browser.get(path, {"project": project.slug}).status_code == 404, path


def test_a_token_reaches_only_its_own_project(admin, member, make_project):
    # The same person, who is an admin of both.
    elsewhere = member("admin", project=make_project())
    admin.send(event(result="ours"))
    admin.post("prices", {"model": "m", "input": 1, "output": 1})
    rule = admin.post("error-rules", {"pattern": "E*", "error_class": "param"}).json()

    for path in ("traces/t1", "spans/t1"):
        assert elsewhere.api.get(f"/api/v1/{path}", {"project": admin.project.slug}).status_code == 404
    for path in ("metrics/skills", "prices", "error-rules"):
        assert elsewhere.get(path, project=admin.project.slug)["results"] == []
    for path in ("prices/m", f"error-rules/{rule['id']}"):
        assert elsewhere.api.delete(f"/api/v1/{path}").status_code == 404
    elsewhere.send(event(result="theirs"))
    assert [one.calls()["s1"]["result"] for one in (admin, elsewhere)] == ["ours", "theirs"]


def test_a_signed_in_person_uses_the_api_in_their_role_and_with_a_csrf_token(admin, member):
    path, price = f"/api/v1/prices?project={admin.project.slug}", {"model": "m", "input": 1, "output": 1}
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(admin.user)

    assert strict.post(path, price).status_code == 403
    assert member("viewer").browser.post(path, price).status_code == 403
    assert member("runtime").browser.get(f"/api/v1/status?project={admin.project.slug}").status_code == 404
    assert admin.browser.post(path, price).status_code == 200


def test_a_token_is_a_bearer_token_or_a_basic_password(admin):
    basic = base64.b64encode(f"pk-anything:{admin.token}".encode()).decode()

    assert [status(admin.token), status(admin.token, "bearer"), status(basic, "Basic")] == [200] * 3
    for scheme, secret in [
        ("Bearer", ""),
        ("Bearer", admin.token[:-1]),
        ("Basic", "é!"),
        ("Token", admin.token),
    ]:
        assert status(secret, scheme) == 401


def test_only_a_digest_of_a_token_is_stored(admin):
    [row] = Token.objects.values()

    assert admin.token[tokens.PREFIX_LENGTH :] not in str(row)
    assert status(row["digest"]) == status(row["prefix"]) == 401


def test_a_revoked_token_stops_at_once_and_its_users_others_do_not(member):
    first, second = member("editor"), member("editor")
    assert status(first.token) == 200

    tokens.revoke(project=first.project, prefix=first.token)

    assert (status(first.token), status(second.token)) == (401, 200)


def test_a_token_never_outranks_its_user_or_itself(admin, member):
    viewing = member("viewer", "admin")
    assert viewing.api.get("/api/v1/prices").status_code == 403

    Membership.objects.update(role="editor")
    assert admin.api.get("/api/v1/prices").status_code == 403
    assert admin.post("events", event()).status_code == 202

    # A runtime ranks lowest, yet may do one thing that a viewer may not.
    Membership.objects.update(role="runtime")
    assert viewing.post("events", event()).status_code == 401


def test_a_token_dies_with_its_membership_or_account(member):
    left, disabled = member("editor"), member("viewer")
    left.user.memberships.all().delete()
    disabled.user.is_active = False
    disabled.user.save()

    assert (status(left.token), status(disabled.token)) == (401, 401)
