"""Who may reach which route."""

import base64
import re

import pytest
from django.test import Client
from django.urls import resolve

from skillops.accounts import tokens
from skillops.accounts.models import Membership, Role, Token
from tests.support import routes
from tests.support.members import event
from tests.support.other_project import SECRET, OtherProject
from tests.support.routes import METHODS, OUTSIDE, ask


def status(secret, scheme="Bearer"):
    return Client().get("/api/v1/status", headers={"Authorization": f"{scheme} {secret}"}).status_code


def sent_to_sign_in(answer):
    return answer.status_code == 302 and answer["Location"].startswith("/sign-in?")


@pytest.fixture
def neighbour(member, make_project):
    """Another project, which no test may read or change."""
    neighbour = OtherProject(member("admin", f"{SECRET}-owner", make_project()))
    before = neighbour.everything()
    yield neighbour
    assert neighbour.everything() == before


def test_every_route_and_method_is_in_the_route_table():
    listed = {(resolve(path.partition("?")[0]).route, method) for method, path, *_ in routes.rows("shop")}
    found = dict(routes.discovered())
    served = {(route, m) for route in found.keys() - OUTSIDE for m in routes.methods_of(found[route])}

    assert served - listed == set(), "say in tests/support/routes.py who may reach these"
    assert listed - served == OUTSIDE.keys() - found.keys() == set()


@pytest.mark.slow
def test_each_role_against_each_route(project, member, neighbour):
    """By token and by cookie. Naming what another project has finds nothing."""
    rows, wrong = routes.rows(project.slug, **neighbour.ids), []
    for role in Role.values:
        one = member(role)
        for method, path, roles, ok in rows:
            expected = ok if role in roles else 403
            if path.startswith("/p/"):
                doors = [(one.browser, None)]
            else:
                # Tokens and cookies share the view, so a cookie is tried only for refusals and the last role.
                doors = [
                    (one.api, None),
                    *[(one.browser, project.slug)] * (expected == 403 or role == "admin"),
                ]
            for client, slug in doors:
                answer = ask(client, method, path, slug)
                blind = client is one.browser and role == "runtime"
                if answer.status_code != (404 if blind else expected) or SECRET in answer.body:
                    wrong.append((role, method, path, answer.status_code, SECRET in answer.body))

    assert wrong == []


def test_the_ids_in_the_route_table_exist_for_their_owner(neighbour):
    owner = neighbour.owner
    hidden = [path for method, path, _, ok in neighbour.rows if (method, ok) == ("GET", 404)]

    missing = {
        path for path in hidden if ask(owner.browser, "GET", path, owner.project.slug).status_code != 200
    }

    assert missing == {"/api/v1/review/queue/k"}  # its keys are looked up in the caller's own queue


@pytest.mark.slow
def test_an_anonymous_user_and_a_non_member_reach_nothing_by_any_method(member, neighbour):
    slug, stranger, outsider, wrong = neighbour.owner.project.slug, Client(), member("admin"), []
    for path in dict.fromkeys(path for _, path, *_ in neighbour.rows):
        page = path.startswith("/p/")
        for method in METHODS:
            # Pages take no token, and the API takes the project from the token, whatever else is asked for.
            for client in (stranger, outsider.api) if page else (stranger,):
                answer = ask(client, method, path, slug)
                if not (sent_to_sign_in(answer) if page else answer.status_code == 401):
                    wrong.append(("signed out", method, path, answer.status_code))
            answer = ask(outsider.browser, method, path, slug)
            if answer.status_code != (405 if page and method not in ("GET", "HEAD") else 404):
                wrong.append(("outsider's cookie", method, path, answer.status_code))
    for method, path, _, ok in neighbour.rows:
        if not path.startswith("/p/"):
            # Naming the neighbour is refused, except where runtimes call: there the token alone counts.
            named = ask(outsider.api, method, path, slug)
            if named.status_code not in (404, ok) or SECRET in named.body:
                wrong.append(("outsider's token, naming it", method, path, named.status_code))
            bare, answer = ask(stranger, method, path), ask(outsider.api, method, path)
            if (bare.status_code, answer.status_code) != (401, ok) or SECRET in answer.body:
                wrong.append(("outsider's token", method, path, bare.status_code, answer.status_code))

    assert wrong == []


def test_routes_outside_a_project_show_nothing_of_one(neighbour):
    stranger, found = Client(), {}
    for route in OUTSIDE:
        path = "/" + re.sub("<[^>]+>", "1", route)
        # The description takes a second to make, so it is asked for once.
        methods = [m for m in METHODS if m != "HEAD" or not route.endswith(".json")]
        answers = {method: stranger.generic(method, path) for method in methods}
        found[route] = (answers["GET"].status_code, answers["POST"].status_code)
        for answer in answers.values():
            assert answer.status_code < 500 and SECRET.encode() not in answer.content, route

    assert found == OUTSIDE


def test_a_token_reaches_only_its_own_project(admin, member, make_project):
    # The same person, who is an admin of both.
    elsewhere = member("admin", project=make_project())
    admin.send(event(result="ours"))
    admin.post("prices", {"model": "m", "input": 1, "output": 1})
    rule = admin.post("error-rules", {"pattern": "E*", "error_class": "param"}).json()

    for path in ("traces/t1", "spans/t1"):
        assert elsewhere.api.get(f"/api/v1/{path}").status_code == 404
    for path in ("metrics/skills", "prices", "error-rules"):
        assert elsewhere.get(path)["results"] == []
        assert elsewhere.api.get(f"/api/v1/{path}", {"project": admin.project.slug}).status_code == 404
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
