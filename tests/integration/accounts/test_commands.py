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
def here(command, project):
    return lambda *arguments: command(*arguments, "--project", project.name)


def choose_password(link):
    """The browser, signed in, or None if the link no longer works."""
    browser = Client()
    opened = browser.get(urlsplit(link).path)
    if opened.status_code != 302:
        return None
    browser.post(opened.url, {"new_password1": PASSWORD, "new_password2": PASSWORD})
    return browser


def test_token_create_prints_only_the_token_and_makes_the_user_and_project(command):
    secret = command("token", "create", "--user", "小王", "--role", "runtime", "--project", "客服 A")
    default = command("token", "create", "--user", "小王", "--role", "admin")

    assert re.fullmatch(r"sko_[0-9a-f]{48}", secret)
    actor = tokens.authenticate(secret)
    assert (actor.user.username, actor.project.name, actor.role) == ("小王", "客服 A", "runtime")
    assert not actor.user.has_usable_password() and not actor.user.is_superuser
    assert tokens.authenticate(default).project.name == "default"


def test_a_new_token_raises_its_users_role_but_never_lowers_it(here, project):
    roles = ["viewer", "approver", "runtime"]
    secrets = [here("token", "create", "--user", "ann", "--role", role) for role in roles]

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


def test_tokens_are_listed_and_revoked_by_their_start(here, command, make_project):
    first, second = (here("token", "create", "--user", name, "--role", "editor") for name in ("ann", "bob"))
    assert [line.split()[0] for line in here("token", "list").splitlines()] == [first[:12], second[:12]]

    with pytest.raises(NotFound):
        command("token", "revoke", first, "--project", make_project().name)
    with pytest.raises(NotFound):
        here("token", "revoke", "sko_")
    here("token", "revoke", first[:12])

    assert tokens.authenticate(first) is None
    assert re.fullmatch(rf"{second[:12]} +editor +[\d-]+ +bob", here("token", "list"))


def test_a_user_link_adds_a_person_and_works_once(here, project):
    link = here("user", "link", "ann", "--role", "viewer")

    browser = choose_password(link)

    assert browser.get("/api/v1/metrics/skills", {"project": project.slug}).status_code == 200
    assert Client().login(username="ann", password=PASSWORD)
    assert choose_password(link) is None
    assert choose_password(here("user", "link", "ann"))


def test_a_user_link_for_an_unknown_user_or_project_creates_nothing(here, command):
    with pytest.raises(NotFound, match="--role ROLE` creates one"):
        here("user", "link", "ann")
    with pytest.raises(NotFound, match="no project named 'typo'"):
        command("user", "link", "ann", "--role", "viewer", "--project", "typo")

    assert not User.objects.exists()


def test_a_member_is_listed_demoted_and_removed(here, admin, member, make_project):
    elsewhere = member("admin", project=make_project())
    member("viewer", "bob")

    here("user", "role", "admin", "editor")
    assert [line.split() for line in here("user", "list").splitlines()] == [
        ["editor", "admin"],
        ["viewer", "bob"],
    ]
    assert tokens.authenticate(admin.token).role == "editor"

    here("user", "remove", "admin")
    assert here("user", "list").split() == ["viewer", "bob"]
    with pytest.raises(NotFound, match="not a member"):
        here("user", "remove", "admin")
    # Coming back does not bring old tokens back.
    here("user", "role", "admin", "admin")
    assert tokens.authenticate(admin.token) is None
    assert tokens.authenticate(elsewhere.token).role == "admin"


def test_a_server_admin_cannot_be_demoted_in_a_project(here):
    name = users.unclaimed_admin().username

    for arguments in (["role", name, "viewer"], ["remove", name]):
        with pytest.raises(InvalidRequest, match="every project"):
            here("user", *arguments)
    assert here("user", "list").split()[:2] == ["admin", name]


def test_the_first_admin_is_a_new_account_without_a_password(member):
    member("viewer", "admin")

    first = users.unclaimed_admin()

    assert (first.username, first.has_usable_password()) == ("admin2", False)
    assert users.unclaimed_admin() == first
    choose_password(users.password_link(first))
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
