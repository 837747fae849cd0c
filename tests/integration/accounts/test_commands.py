"""The commands `token`, `user` and `project`."""

import re
from urllib.parse import urlsplit

import pytest
from django.test import Client

from skillops.accounts import tokens, users
from skillops.accounts.models import Project, User
from skillops.accounts.roles import role_of
from skillops.core.errors import InvalidRequest, NotFound
from tests.support.server import PASSWORD


@pytest.fixture
def project_command(command, project):
    return lambda *arguments: command(*arguments, "--project", project.name)


def choose_password(link):
    """Follow a password link. Return the signed-in browser, or None if the link no longer works."""
    browser = Client()
    response = browser.get(urlsplit(link).path)
    if response.status_code != 302:
        return None
    browser.post(response.url, {"new_password1": PASSWORD, "new_password2": PASSWORD})
    return browser


def test_token_create_prints_only_the_token_and_makes_the_user_and_project(command):
    secret = command("token", "create", "--user", "小王", "--role", "runtime", "--project", "客服 A")
    default_project_secret = command("token", "create", "--user", "小王", "--role", "admin")

    assert re.fullmatch(r"sko_[0-9a-f]{48}", secret)
    actor = tokens.authenticate(secret)
    assert (actor.user.username, actor.project.name, actor.role) == ("小王", "客服 A", "runtime")
    assert not actor.user.has_usable_password() and not actor.user.is_superuser
    assert tokens.authenticate(default_project_secret).project.name == "default"


def test_a_token_may_have_an_environment(project_command):
    secret = project_command(
        "token", "create", "--user", "ci", "--role", "runtime", "--environment", " Staging"
    )

    assert tokens.authenticate(secret).environment == "staging"
    assert "[staging]" in project_command("token", "list")


def test_a_new_token_raises_its_users_role_but_never_lowers_it(project_command, project):
    roles = ["viewer", "approver", "runtime"]
    secrets = [project_command("token", "create", "--user", "ann", "--role", role) for role in roles]

    assert [tokens.authenticate(secret).role for secret in secrets] == roles
    assert role_of(User.objects.get(), project) == "approver"


@pytest.mark.parametrize(("user", "project"), [("a b", "new"), ("", "new"), ("ann", " "), ("ann", "a\nb")])
def test_a_bad_name_creates_nothing(command, user, project):
    with pytest.raises(InvalidRequest):
        command("token", "create", "--user", user, "--role", "viewer", "--project", project)

    assert not User.objects.exists() and not Project.objects.exists()


def test_projects_whose_names_look_alike_stay_apart(command):
    for name in ("Shop A", "shop a", "!!!"):
        command("token", "create", "--user", "ann", "--role", "viewer", "--project", name)

    assert set(Project.objects.values_list("slug", flat=True)) == {"shop-a", "shop-a-2", "project"}


def test_tokens_are_listed_and_revoked_by_their_prefix(project_command, command, make_project):
    first, second = (
        project_command("token", "create", "--user", name, "--role", "editor") for name in ("ann", "bob")
    )
    assert [line.split()[0] for line in project_command("token", "list").splitlines()] == [
        first[:12],
        second[:12],
    ]

    with pytest.raises(NotFound):
        command("token", "revoke", first, "--project", make_project().name)
    with pytest.raises(NotFound):
        project_command("token", "revoke", "sko_")
    project_command("token", "revoke", first[:12])

    assert tokens.authenticate(first) is None
    assert re.fullmatch(rf"{second[:12]} +editor +[\d-]+ +bob", project_command("token", "list"))


def test_a_user_link_adds_a_person_and_works_once(project_command, project):
    link = project_command("user", "link", "ann", "--role", "viewer")

    browser = choose_password(link)

    assert browser.get("/api/v1/metrics/skills", {"project": project.slug}).status_code == 200
    assert Client().login(username="ann", password=PASSWORD)
    assert choose_password(link) is None
    assert choose_password(project_command("user", "link", "ann"))


def test_a_user_link_for_an_unknown_user_or_project_creates_nothing(project_command, command):
    with pytest.raises(NotFound, match="--role ROLE` creates one"):
        project_command("user", "link", "ann")
    with pytest.raises(NotFound, match="no project named 'typo'"):
        command("user", "link", "ann", "--role", "viewer", "--project", "typo")

    assert not User.objects.exists()


def test_a_member_is_listed_demoted_and_removed(project_command, admin, member, make_project):
    admin_elsewhere = member("admin", project=make_project())
    member("viewer", "bob")

    project_command("user", "role", "admin", "editor")
    assert [line.split() for line in project_command("user", "list").splitlines()] == [
        ["editor", "admin"],
        ["viewer", "bob"],
    ]
    assert tokens.authenticate(admin.token).role == "editor"

    project_command("user", "remove", "admin")
    assert project_command("user", "list").split() == ["viewer", "bob"]
    with pytest.raises(NotFound, match="not a member"):
        project_command("user", "remove", "admin")
    # Rejoining the project does not restore old tokens.
    project_command("user", "role", "admin", "admin")
    assert tokens.authenticate(admin.token) is None
    assert tokens.authenticate(admin_elsewhere.token).role == "admin"


def test_a_server_admin_cannot_be_demoted_in_a_project(project_command):
    name = users.unclaimed_admin().username

    for arguments in (["role", name, "viewer"], ["remove", name]):
        with pytest.raises(InvalidRequest, match="every project"):
            project_command("user", *arguments)
    assert project_command("user", "list").split()[:2] == ["admin", name]


def test_the_first_admin_is_a_new_account_without_a_password(member):
    member("viewer", name="admin")

    first_admin = users.unclaimed_admin()

    assert (first_admin.username, first_admin.has_usable_password()) == ("admin2", False)
    assert users.unclaimed_admin() == first_admin
    choose_password(users.password_link(first_admin))
    assert users.unclaimed_admin() is None


def test_a_project_is_found_by_its_name_and_then_by_its_slug(command, make_project):
    def project_of(name):
        secret = command("token", "create", "--user", "ann", "--role", "viewer", "--project", name)
        return tokens.authenticate(secret).project

    first, second = make_project(), make_project()
    assert project_of(first.slug) == first
    command("project", "set", "--project", second.slug, "--name", first.slug)
    assert project_of(first.slug) == second
    assert Project.objects.count() == 2
