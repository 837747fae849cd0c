"""Who may reach which route.

A row of the route table is a method, a path, the roles that are let in, and the status that they get. OUTSIDE
holds the routes that belong to no project, with their statuses for an anonymous GET and POST. SECRET is a
word in all of the neighbouring project's text, so a response that holds it is a leak.
"""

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


def token_status(secret, scheme="Bearer"):
    return Client().get("/api/v1/status", headers={"Authorization": f"{scheme} {secret}"}).status_code


def redirects_to_sign_in(response):
    return response.status_code == 302 and response["Location"].startswith("/sign-in?")


@pytest.fixture
def neighbour(member, make_project):
    """Another project, which no test may read or change."""
    neighbour = OtherProject(member("admin", f"{SECRET}-owner", make_project()))
    before = neighbour.everything()
    yield neighbour
    assert neighbour.everything() == before


def test_every_route_and_method_is_in_the_route_table():
    in_table = {(resolve(path.partition("?")[0]).route, method) for method, path, *_ in routes.rows("shop")}
    views_by_route = dict(routes.discovered())
    served_routes = {
        (route, m)
        for route in views_by_route.keys() - OUTSIDE
        for m in routes.methods_of(views_by_route[route])
    }

    assert served_routes - in_table == set(), "say in tests/support/routes.py who may reach these"
    assert in_table - served_routes == OUTSIDE.keys() - views_by_route.keys() == set()


@pytest.mark.slow
def test_each_role_against_each_route(project, member, neighbour):
    """Tries both a token and a cookie. The paths hold another project's ids, which must never be found."""
    rows, mismatches = routes.rows(project.slug, **neighbour.ids), []
    for role in Role.values:
        role_member = member(role)
        for method, path, roles, allowed_status in rows:
            expected = allowed_status if role in roles else 403
            if path.startswith("/p/"):
                clients = [(role_member.browser, None)]
            else:
                # Tokens and cookies share the view, so a cookie is tried only for refusals and the last role.
                clients = [
                    (role_member.api, None),
                    *[(role_member.browser, project.slug)] * (expected == 403 or role == "admin"),
                ]
            for client, slug in clients:
                response = ask(client, method, path, slug)
                project_is_hidden = client is role_member.browser and role == "runtime"
                if (
                    response.status_code != (404 if project_is_hidden else expected)
                    or SECRET in response.body
                ):
                    mismatches.append((role, method, path, response.status_code, SECRET in response.body))

    assert mismatches == []


def test_the_ids_in_the_route_table_exist_for_their_owner(neighbour):
    owner = neighbour.owner
    paths_with_foreign_ids = [
        path for method, path, _, allowed_status in neighbour.rows if (method, allowed_status) == ("GET", 404)
    ]

    missing_paths = {
        path
        for path in paths_with_foreign_ids
        if ask(owner.browser, "GET", path, owner.project.slug).status_code != 200
    }

    assert missing_paths == {"/api/v1/review/queue/k"}  # its keys are looked up in the caller's own queue


@pytest.mark.slow
def test_an_anonymous_user_and_a_non_member_reach_nothing_by_any_method(member, neighbour):
    slug, anonymous, non_member, mismatches = neighbour.owner.project.slug, Client(), member("admin"), []
    for path in dict.fromkeys(path for _, path, *_ in neighbour.rows):
        is_page = path.startswith("/p/")
        for method in METHODS:
            # Pages take no token, and the API takes the project from the token, whatever else is asked for.
            for client in (anonymous, non_member.api) if is_page else (anonymous,):
                response = ask(client, method, path, slug)
                if not (redirects_to_sign_in(response) if is_page else response.status_code == 401):
                    mismatches.append(("signed out", method, path, response.status_code))
            response = ask(non_member.browser, method, path, slug)
            if response.status_code != (405 if is_page and method not in ("GET", "HEAD") else 404):
                mismatches.append(("outsider's cookie", method, path, response.status_code))
    for method, path, _, allowed_status in neighbour.rows:
        if not path.startswith("/p/"):
            # Naming the other project is refused, except on runtimes' routes, which read only the token.
            naming_response = ask(non_member.api, method, path, slug)
            if naming_response.status_code not in (404, allowed_status) or SECRET in naming_response.body:
                mismatches.append(("outsider's token, naming it", method, path, naming_response.status_code))
            anonymous_response, response = ask(anonymous, method, path), ask(non_member.api, method, path)
            if (anonymous_response.status_code, response.status_code) != (
                401,
                allowed_status,
            ) or SECRET in response.body:
                mismatches.append(
                    ("outsider's token", method, path, anonymous_response.status_code, response.status_code)
                )

    assert mismatches == []


def test_routes_outside_a_project_show_no_projects_data(neighbour):
    anonymous, statuses_by_route = Client(), {}
    for route in OUTSIDE:
        path = "/" + re.sub("<[^>]+>", "1", route)
        # Skip HEAD for the OpenAPI document, which takes a second to build.
        methods = [m for m in METHODS if m != "HEAD" or not route.endswith(".json")]
        responses = {method: anonymous.generic(method, path) for method in methods}
        statuses_by_route[route] = (responses["GET"].status_code, responses["POST"].status_code)
        for response in responses.values():
            assert response.status_code < 500 and SECRET.encode() not in response.content, route

    assert statuses_by_route == OUTSIDE


def test_a_token_reaches_only_its_own_project(admin, member, make_project):
    # The same person, who is an admin of both.
    admin_elsewhere = member("admin", project=make_project())
    admin.send(event(result="ours"))  # the span s1 of the trace t1
    admin.post("prices", {"model": "m", "input": 1, "output": 1})
    rule = admin.post("error-rules", {"pattern": "E*", "error_class": "param"}).json()

    for path in ("traces/t1", "spans/t1"):
        assert admin_elsewhere.api.get(f"/api/v1/{path}").status_code == 404
    for path in ("metrics/skills", "prices", "error-rules"):
        assert admin_elsewhere.get(path)["results"] == []
        assert admin_elsewhere.api.get(f"/api/v1/{path}", {"project": admin.project.slug}).status_code == 404
    for path in ("prices/m", f"error-rules/{rule['id']}"):
        assert admin_elsewhere.api.delete(f"/api/v1/{path}").status_code == 404
    admin_elsewhere.send(event(result="theirs"))
    assert [caller.calls()["s1"]["result"] for caller in (admin, admin_elsewhere)] == ["ours", "theirs"]


def test_a_signed_in_person_uses_the_api_in_their_role_and_with_a_csrf_token(admin, member):
    path, price = f"/api/v1/prices?project={admin.project.slug}", {"model": "m", "input": 1, "output": 1}
    csrf_browser = Client(enforce_csrf_checks=True)
    csrf_browser.force_login(admin.user)

    assert csrf_browser.post(path, price).status_code == 403
    assert member("viewer").browser.post(path, price).status_code == 403
    assert member("runtime").browser.get(f"/api/v1/status?project={admin.project.slug}").status_code == 404
    assert admin.browser.post(path, price).status_code == 200


def test_a_token_is_a_bearer_token_or_a_basic_password(admin):
    basic = base64.b64encode(f"pk-anything:{admin.token}".encode()).decode()

    assert [token_status(admin.token), token_status(admin.token, "bearer"), token_status(basic, "Basic")] == [
        200
    ] * 3
    for scheme, secret in [
        ("Bearer", ""),
        ("Bearer", admin.token[:-1]),
        ("Basic", "é!"),
        ("Token", admin.token),
    ]:
        assert token_status(secret, scheme) == 401


def test_only_a_digest_of_a_token_is_stored(admin):
    [row] = Token.objects.values()

    assert admin.token[tokens.PREFIX_LENGTH :] not in str(row)
    assert token_status(row["digest"]) == token_status(row["prefix"]) == 401


def test_a_revoked_token_stops_at_once_and_its_users_other_tokens_do_not(member):
    first, second = member("editor"), member("editor")
    assert token_status(first.token) == 200

    tokens.revoke(project=first.project, prefix=first.token)

    assert (token_status(first.token), token_status(second.token)) == (401, 200)


def test_a_token_never_outranks_its_user_or_itself(admin, member):
    admin_with_viewer_token = member("viewer", name="admin")
    assert admin_with_viewer_token.api.get("/api/v1/prices").status_code == 403

    Membership.objects.update(role="editor")
    assert admin.api.get("/api/v1/prices").status_code == 403
    assert admin.post("events", event()).status_code == 202

    # A runtime ranks lowest, yet may send events, which a viewer may not.
    Membership.objects.update(role="runtime")
    assert admin_with_viewer_token.post("events", event()).status_code == 401


def test_a_token_dies_with_its_membership_or_account(member):
    former_member, disabled_member = member("editor"), member("viewer")
    former_member.user.memberships.all().delete()
    disabled_member.user.is_active = False
    disabled_member.user.save()

    assert (token_status(former_member.token), token_status(disabled_member.token)) == (401, 401)
