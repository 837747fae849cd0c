"""Projects, members, invitations and tokens, through the API and the invitation's page."""

from urllib.parse import urlsplit

import pytest
from django.test import Client
from django.utils import timezone

from skillops.accounts import projects, tokens, users
from skillops.accounts.models import AuditEntry, Invitation, Membership, Project, Token, User
from skillops.accounts.roles import Right, role_of
from skillops.core.errors import InvalidRequest
from tests.support.server import PASSWORD


def invite(admin, role="editor", **fields):
    return urlsplit(admin.post("invitations", {"role": role, **fields}).json()["url"]).path


def sign_up(link, name, password=PASSWORD):
    return Client().post(link, {"username": name, "password1": password, "password2": password}, follow=True)


def set_role(admin, user, role):
    return admin.post(f"members/{user.id}", {"role": role}, "patch")


def remove(admin, user):
    return admin.api.delete(f"/api/v1/members/{user.id}")


def test_a_project_is_renamed_and_keeps_its_address(admin, make_project):
    renamed_project = admin.post(
        "project", {"name": " 客服\u3000A ", "time_zone": "america/new york"}, "patch"
    ).json()

    assert (renamed_project["name"], renamed_project["time_zone"]) == ("客服\u3000A", "America/New_York")
    assert renamed_project["slug"] == admin.project.slug
    assert admin.post("project", {"name": make_project().name}, "patch").status_code == 409
    for zone in ("Beijing", "+08:00", "Asia", "localtime", ""):
        assert admin.post("project", {"name": "new", "time_zone": zone}, "patch").status_code == 400
    assert admin.get("project") == renamed_project


def test_only_a_server_admin_creates_projects(admin):
    assert admin.post("projects", {"name": "Second"}).status_code == 403

    User.objects.update(is_superuser=True)

    assert admin.post("projects", {"name": "Second"}).json()["slug"] == "second"
    assert admin.post("projects", {"name": "Second"}).status_code == 409
    assert admin.browser.get("/p/second/settings").status_code == 200


def test_the_command_line_sets_a_zone_and_a_renamed_default_stays_the_default(command):
    command("project", "create", "default")
    command("project", "set", "--name", "Shop", "--time-zone", "Asia/Shanghai")

    assert command("project", "list").split() == ["Asia/Shanghai", "Shop"]
    assert projects.get_or_create(projects.DEFAULT) == Project.objects.get()
    with pytest.raises(InvalidRequest, match="not a time zone"):
        command("project", "set", "--time-zone", "Mars")


def test_the_last_admin_stays(admin, member):
    users.unclaimed_admin()  # creates a superuser who cannot sign in yet, and so does not count
    assert set_role(admin, admin.user, "viewer").status_code == remove(admin, admin.user).status_code == 409

    successor = member("viewer")
    assert set_role(admin, successor.user, "admin").json()["role"] == "admin"

    assert remove(admin, admin.user).status_code == 204
    assert tokens.authenticate(admin.token) is None


def test_an_admin_reaches_no_account_outside_the_project(admin, member, make_project):
    outsider = member("viewer", "outsider", make_project()).user

    assert set_role(admin, outsider, "viewer").status_code == remove(admin, outsider).status_code == 404
    assert set_role(admin, users.unclaimed_admin(), "viewer").status_code == 400


def test_a_newcomer_joins_once(admin):
    link = invite(admin, note="for Wang")
    assert link.rpartition("/")[2] not in str([*Invitation.objects.values(), *AuditEntry.objects.values()])
    assert Client().get(link).status_code == 200

    assert sign_up(link, "小王").redirect_chain == [(admin.url(), 302)]

    assert role_of(users.named("小王"), admin.project) == "editor"
    assert Client().login(username="小王", password=PASSWORD)
    assert sign_up(link, "second").status_code == 404
    assert admin.get("invitations")["results"] == []


@pytest.mark.parametrize(
    ("name", "password"),
    [("ann", PASSWORD), ("ANN", PASSWORD), ("ａｎｎ", PASSWORD), ("a b", PASSWORD), ("new", "123")],
)
def test_an_invitation_opens_no_existing_account_and_survives_a_refusal(admin, name, password):
    ann, link = users.get_or_create("ann"), invite(admin)

    assert 'class="problem"' in sign_up(link, name, password).content.decode()

    ann.refresh_from_db()
    assert not ann.has_usable_password() and not ann.memberships.exists()
    assert User.objects.count() == 2 and len(admin.get("invitations")["results"]) == 1


def test_an_existing_user_joins_as_themselves_and_a_member_does_not_use_the_link_up(
    admin, member, make_project
):
    ann, link = member("viewer", "ann", make_project()), invite(admin, "approver")

    assert admin.browser.post(link).status_code == 409
    assert "Join as ann" in ann.browser.get(link).content.decode()
    assert ann.browser.post(link).status_code == 302

    assert [role_of(person.user, admin.project) for person in (admin, ann)] == ["admin", "approver"]


def test_an_invitation_ends_by_time_by_revoking_and_with_its_admin(admin, member, make_project):
    expired_link = invite(admin)
    Invitation.objects.update(expires_at=timezone.now())
    revoked_link = invite(admin)
    path = f"/api/v1/invitations/{admin.get('invitations')['results'][0]['id']}"
    assert member("admin", project=make_project()).api.delete(path).status_code == 404
    assert admin.api.delete(path).status_code == 204
    former_admin = member("admin", "former")
    former_admins_link = invite(former_admin, "admin")
    set_role(admin, former_admin.user, "viewer")
    set_role(admin, former_admin.user, "admin")

    assert [
        sign_up(link, "new").status_code for link in (expired_link, revoked_link, former_admins_link)
    ] == [404] * 3
    for body in ({"role": "runtime"}, {"role": "viewer", "days": 31}):
        assert admin.post("invitations", body).status_code == 400


@pytest.mark.parametrize(
    ("role", "grantable_roles"),
    [
        ("viewer", {"viewer"}),
        ("editor", {"runtime", "viewer", "editor"}),
        ("approver", {"runtime", "viewer", "editor", "approver"}),
    ],
)
def test_a_member_makes_their_own_tokens_up_to_their_role(member, role, grantable_roles):
    ann = member(role, "ann")

    responses = [
        ann.post("tokens", {"role": token_role})
        for token_role in ("runtime", "viewer", "editor", "approver", "admin")
    ]

    actors = [
        tokens.authenticate(response.json()["secret"])
        for response in responses
        if response.status_code != 403
    ]
    assert {(actor.user, actor.role) for actor in actors} == {(ann.user, name) for name in grantable_roles}
    assert ann.post("tokens", {"role": "runtime", "machine": "bot"}).status_code == 403


def test_a_token_cannot_make_a_token_with_a_higher_role(admin, member):
    assert member("viewer", name="admin").post("tokens", {"role": "admin"}).status_code == 403


def test_nobody_makes_a_token_in_another_persons_name(admin, member):
    member("approver", "ann")

    for body in (
        {"role": "runtime", "machine": "ann"},
        {"role": "runtime", "machine": "Ann"},
        {"role": "approver", "machine": "bot"},
    ):
        assert admin.post("tokens", body).status_code == 403
    assert admin.post("tokens", {"role": "approver", "user": "ann"}).status_code == 400

    assert (Token.objects.count(), User.objects.count()) == (2, 2)


def test_a_machine_never_becomes_a_person_or_approves(admin, member):
    secret = admin.post("tokens", {"role": "runtime", "machine": "bot"}).json()["secret"]
    bot = users.named("bot")

    assert set_role(admin, bot, "approver").status_code == 400
    assert set_role(admin, member("viewer").user, "runtime").status_code == 400
    assert not sign_up(invite(admin), "bot").redirect_chain
    Membership.objects.update(role="admin")
    Token.objects.update(role="admin")
    assert not tokens.authenticate(secret).may(Right.APPROVE)


def test_a_machine_made_a_person_on_the_command_line_loses_the_tokens_that_admins_hold(admin, command):
    secret = admin.post("tokens", {"role": "runtime", "machine": "bob"}).json()["secret"]
    with pytest.raises(InvalidRequest, match="machine account"):
        command("user", "link", "bob")

    command("user", "link", "bob", "--role", "approver", "--project", admin.project.name)

    assert role_of(users.named("bob"), admin.project) == "approver"
    assert tokens.authenticate(secret) is None


def test_tokens_are_shown_once_and_revoked_by_their_owner_or_an_admin(admin, member):
    ann, bob = member("editor", "ann"), member("editor", "bob")
    new_token = ann.post("tokens", {"role": "viewer", "label": "<b>laptop"}).json()
    path = f"/api/v1/tokens/{new_token['id']}"

    token_rows = ann.get("tokens")["results"]
    assert [(row["user"], bool(row["last_used_at"])) for row in token_rows] == [("ann", True), ("ann", False)]
    assert len(admin.get("tokens")["results"]) == 4
    html = ann.page("settings/tokens")
    assert "&lt;b&gt;laptop" in html and new_token["prefix"] not in bob.page("settings/tokens")
    assert new_token["secret"] not in html + str(token_rows) + str(admin.get("audit"))

    assert [person.api.delete(path).status_code for person in (bob, admin, ann)] == [404, 204, 404]
    assert tokens.authenticate(new_token["secret"]) is None


@pytest.mark.parametrize("path", ["settings", "settings/members", "settings/setup", "settings/audit"])
def test_a_viewer_reads_the_settings_and_is_offered_no_change(member, path):
    html = member("viewer").page(path)

    assert 'class="primary"' not in html and "danger" not in html
    assert html.count('aria-current="page"') == 2  # in the main menu, and among the settings' tabs
