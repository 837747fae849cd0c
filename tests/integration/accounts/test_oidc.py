"""Signing in through an OpenID Connect provider, which runs on loopback.

`provider.answer(url, sub)` signs in there as the subject `sub`, by default "u-1", and returns the callback's
URL. `provider.edits` holds functions that change the provider's JSON responses, by path.
"""

import html
import re
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.models import F
from django.test import Client

from skillops.accounts import identities, tokens, users
from skillops.accounts.models import AuditEntry, Identity, User
from skillops.accounts.roles import role_of
from skillops.core.errors import Unavailable
from tests import upgrades
from tests.support.governance import GovernedSkill
from tests.support.oidc_provider import DISCOVERY, Provider
from tests.support.server import Api, Server
from tests.support.services import free_port

PASSWORD = "correct horse battery"


@pytest.fixture(scope="module")
def provider_server():
    provider = Provider()
    yield provider
    provider.server.shutdown()


@pytest.fixture
def provider(provider_server, settings, project):
    provider_server.reset()
    settings.OIDC_ISSUER, settings.OIDC_LABEL = provider_server.url, "Acme ID"
    settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = (
        provider_server.client.id,
        provider_server.client.secret,
    )
    return provider_server


def start_sign_in(browser, path="/oidc/start", **form):
    page = browser.post(path, form)
    assert page.status_code == 200, page.text
    return html.unescape(re.search(r'http-equiv="refresh" content="0; url=([^"]+)"', page.text)[1])


def finish_sign_in(browser, url):
    return browser.get(urlsplit(url)._replace(scheme="", netloc="").geturl())


def sign_in(provider, sub="u-1", next="", **claims):
    browser = Client()
    browser.callback_response = finish_sign_in(
        browser, provider.answer(start_sign_in(browser, next=next), sub, **claims)
    )
    return browser


def signed_in_user(browser):
    user = User.objects.filter(pk=browser.session.get("_auth_user_id")).first()
    return user and user.username


def give_password(member):
    member.user.set_password(PASSWORD)
    member.user.save()
    member.browser.force_login(member.user)
    return member


def connect(provider, member, sub="u-1", **claims):
    url = start_sign_in(member.browser, "/oidc/connect", password=PASSWORD)
    return finish_sign_in(member.browser, provider.answer(url, sub, **claims))


def test_a_newcomer_gets_an_account_without_a_password_or_a_project(provider, project):
    browser = sign_in(provider, next=f"/p/{project.slug}?period=1d", preferred_username="张 三")

    assert browser.callback_response["Location"] == f"/p/{project.slug}?period=1d"
    assert signed_in_user(browser) == "张-三" and not User.objects.get().has_usable_password()
    assert "not a member of any project" in browser.get("/").text
    assert browser.get(f"/p/{project.slug}").status_code == 404


def test_the_flow_has_pkce_state_and_nonce_and_works_once(provider):
    browser = Client()
    url = start_sign_in(browser)
    request_params, callback_url = dict(parse_qsl(urlsplit(url).query)), provider.answer(url)

    assert finish_sign_in(Client(), callback_url).status_code == 400
    assert finish_sign_in(browser, callback_url.replace(request_params["state"], "other")).status_code == 400
    assert finish_sign_in(browser, callback_url).status_code == 302
    assert "has expired" in finish_sign_in(browser, callback_url).text
    assert (request_params["response_type"], request_params["code_challenge_method"]) == ("code", "S256")
    wrong_nonce_response = finish_sign_in(
        browser, provider.answer(start_sign_in(browser).replace("nonce=", "nonce=x"), "u-2")
    )
    assert wrong_nonce_response.status_code == 502 and signed_in_user(browser) == "u-1"


def test_a_person_is_their_issuer_and_subject_whatever_they_are_called(provider):
    sign_in(provider, preferred_username="ann", email="ann@example.com")

    assert signed_in_user(sign_in(provider, preferred_username="bob", email="bob@example.com")) == "ann"
    assert User.objects.get().email == "ann@example.com"
    Identity.objects.update(issuer="https://former.example.com")
    assert signed_in_user(sign_in(provider, preferred_username="carol")) == "carol"


@pytest.mark.parametrize(
    "claims",
    [
        {"preferred_username": "ann"},
        {"preferred_username": "ＡＮＮ"},
        {"preferred_username": "other", "email": "Ann@example.com", "email_verified": True},
    ],
)
def test_a_matching_name_or_address_opens_neither_that_account_nor_a_second(provider, member, claims):
    member("admin", "ann")
    User.objects.update(email="ann@example.com")

    browser = sign_in(provider, **claims)

    assert (
        browser.callback_response.status_code == 409 and "connect Acme ID" in browser.callback_response.text
    )
    assert (signed_in_user(browser), User.objects.count(), Identity.objects.count()) == (None, 1, 0)


@pytest.mark.parametrize(
    ("claims", "name", "email"),
    [
        ({"email": "a@example.com"}, "a@example.com", "a@example.com"),
        ({"email": "a@example.com", "email_verified": False}, "u-1", ""),
        ({"preferred_username": "(server)"}, "server", ""),
        ({"preferred_username": ["x"], "email": 7, "name": "a\0b"}, "u-1", ""),
        ({"preferred_username": "x" * 200}, "x" * 150, ""),
    ],
)
def test_any_profile_gives_a_valid_name(provider, claims, name, email):
    sign_in(provider, **claims)

    assert list(User.objects.values_list("username", "email")) == [(name, email)]


def test_the_default_project_makes_a_viewer_once(provider, project, settings):
    settings.OIDC_PROJECT = "no such"
    assert "SKILLOPS_OIDC_PROJECT" in sign_in(provider).callback_response.text and not User.objects.exists()

    settings.OIDC_PROJECT = project.name
    user = users.named(signed_in_user(sign_in(provider)))
    assert role_of(user, project) == "viewer"
    users.remove(user=user, project=project)
    assert sign_in(provider).get("/").status_code == 403


@pytest.mark.parametrize("is_default_project", [False, True])
def test_an_invitation_gives_its_role_and_the_author_still_cannot_approve(
    provider, admin, settings, is_default_project
):
    settings.OIDC_PROJECT = admin.project.slug * is_default_project
    path = urlsplit(admin.post("invitations", {"role": "approver"}).json()["url"]).path
    assert f'name="next" value="{path}"' in Client().get(path).text

    browser = sign_in(provider, next=path, preferred_username="ann", email="ann@example.com")
    assert browser.post(browser.callback_response["Location"])["Location"] == admin.url()
    assert role_of(users.named("ann"), admin.project) == "approver"

    skill = GovernedSkill(admin, "refund")
    admin.post("skills/refund/versions?author=Ann@example.com", {"version": "1", "description": "Refunds"})
    change_id = skill.ask("rollout", version="1", stage="full")
    refused = browser.post(f"/api/v1/changes/{change_id}/approve?project={admin.project.slug}")
    assert refused.status_code == 403 and "You are the author" in refused.json()["detail"]


def test_a_password_user_connects_with_their_password(provider, admin):
    browser = give_password(admin).browser

    assert connect(provider, admin, preferred_username="someone else")["Location"] == "/password"
    assert "admin is connected to Acme ID" in browser.get("/password").text
    assert signed_in_user(sign_in(provider)) == "admin"
    assert [entry["actor"] for entry in admin.get("audit", action="member.linked")["results"]] == ["admin"]
    statuses = [browser.post("/oidc/connect", {"password": "wrong"}).status_code for _ in range(6)]
    assert statuses == [403] * 5 + [429]
    assert Client().post("/oidc/connect")["Location"].startswith("/sign-in")


def test_connecting_takes_an_identity_only_from_an_unused_account(provider, member, command):
    ann, bob = give_password(member("editor", "ann")), give_password(member("approver", "bob"))
    duplicate_browser = sign_in(provider, preferred_username="ann.lee")

    assert connect(provider, ann).status_code == 302
    assert duplicate_browser.get("/")["Location"].startswith("/sign-in")
    assert "connected to ann already" in connect(provider, bob).text
    command("user", "unlink", "ann")
    assert connect(provider, bob).status_code == 302 and signed_in_user(sign_in(provider)) == "bob"


@pytest.mark.parametrize("field", [{"is_machine": True}, {"is_active": False}])
def test_a_machine_or_a_deactivated_user_cannot_sign_in(provider, field):
    sign_in(provider)
    User.objects.update(**field)

    browser = sign_in(provider)

    assert (browser.callback_response.status_code, signed_in_user(browser)) == (403, None)


def test_without_passwords_the_first_admin_claims_the_account_through_the_provider(provider, settings):
    settings.PASSWORD_SIGN_IN = False
    browser, link = Client(), urlsplit(users.password_link(users.unclaimed_admin())).path
    assert browser.post("/oidc/claim", {"name": "admin"}).status_code == 403
    page = browser.get(link, follow=True)
    new_passwords = {"new_password1": PASSWORD, "new_password2": PASSWORD}
    assert (
        'type="password"' not in page.text
        and browser.post(page.request["PATH_INFO"], new_passwords).status_code == 403
    )
    users.get_or_create("ann")
    assert browser.post("/oidc/claim", {"name": "ann"}).status_code == 403

    first_url, second_url = (start_sign_in(browser, "/oidc/claim", name="admin") for _ in range(2))
    finish_sign_in(browser, provider.answer(first_url))

    assert signed_in_user(browser) == "admin" and users.unclaimed_admin() is None
    assert finish_sign_in(browser, provider.answer(second_url, "u-2")).status_code == 403
    assert "has been used" in Client().get(link, follow=True).text


def test_without_passwords_no_form_accepts_a_password(provider, admin, settings):
    give_password(admin)
    settings.PASSWORD_SIGN_IN = False
    invitation_path = urlsplit(admin.post("invitations", {"role": "viewer"}).json()["url"]).path
    form = dict.fromkeys(["password", "password1", "password2"], PASSWORD)

    for path, name in (("/sign-in", "admin"), (invitation_path, "ann")):
        page = Client().get(path).text
        assert "Continue with Acme ID" in page and 'type="password"' not in page
        assert "switched off" in Client().post(path, {"username": name, **form}).text
    assert admin.browser.post("/password", {"old_password": PASSWORD}).status_code == 403


@pytest.mark.parametrize("next", ["https://example.com/", "//example.com", "/\\example.com", "/a\nb", "home"])
def test_signing_in_leads_only_to_this_server(provider, next):
    assert sign_in(provider, next=next).callback_response["Location"] == "/"


def test_behind_a_tls_proxy_the_provider_returns_to_the_public_address(provider, settings):
    settings.PUBLIC_URL = site = "https://skillops.example.com"
    settings.CSRF_TRUSTED_ORIGINS = [site]
    provider.client.site = site
    browser = Client(enforce_csrf_checks=True, headers={"Origin": site})
    csrf = browser.get("/sign-in").cookies["csrftoken"].value

    callback_url = provider.answer(start_sign_in(browser, csrfmiddlewaretoken=csrf))

    assert callback_url.startswith(f"{site}/oidc/callback?")
    assert finish_sign_in(browser, callback_url)["Location"] == "/" and signed_in_user(browser) == "u-1"


@pytest.mark.parametrize("method", ["client_secret_post", "none"])
def test_a_provider_that_takes_the_secret_in_the_body_or_needs_none(provider, settings, method):
    provider.client.method = method
    settings.OIDC_CLIENT_SECRET *= method != "none"

    assert signed_in_user(sign_in(provider)) == "u-1"


@pytest.mark.parametrize("configured_suffix, provider_suffix", [("/", ""), ("", "/")])
def test_a_slash_after_the_issuer_does_not_matter(provider, settings, configured_suffix, provider_suffix):
    settings.OIDC_ISSUER += configured_suffix
    provider.claim_overrides["iss"] = provider.url + provider_suffix
    provider.edits[DISCOVERY] = lambda document: document | {"issuer": provider.url + provider_suffix}

    assert signed_in_user(sign_in(provider)) == "u-1"


@pytest.mark.parametrize("claim", [{"aud": "another"}, {"iss": "https://example.com"}, {"exp": 1_000_000}])
def test_an_id_token_for_another_client_from_another_issuer_or_expired_is_refused(provider, claim):
    provider.claim_overrides = claim

    assert sign_in(provider).callback_response.status_code == 502 and not User.objects.exists()


def test_a_provider_that_refuses_or_is_down_is_named(provider, settings):
    refusal = sign_in(provider, sub=None).callback_response  # the person declines
    assert refusal.status_code == 403 and "Acme ID did not sign you in: " in refusal.text
    forged_refusal = Client().get("/oidc/callback?error=x&error_description=Call+us")
    assert "Acme ID did not sign you in." in forged_refusal.text and "Call us<" not in forged_refusal.text

    settings.OIDC_CLIENT_SECRET = "wrong"
    assert "Signing in with Acme ID failed (invalid_client)" in sign_in(provider).callback_response.text

    browser = Client()
    callback_url = provider.answer(start_sign_in(browser))
    settings.OIDC_ISSUER = f"http://127.0.0.1:{free_port()}"
    for response in (finish_sign_in(browser, callback_url), browser.post("/oidc/start")):
        assert response.status_code == 502 and "Acme ID is not answering" in response.text
    assert not User.objects.exists()


@pytest.mark.parametrize(
    ("path", "edit"),
    [
        ("/token", lambda token: token | {"id_token": token["id_token"][:-8] + "A" * 8}),
        ("/token", lambda token: token | {"id_token": "nonsense"}),
        ("/token", lambda token: {"access_token": "a", "token_type": "Bearer"}),
        ("/token", lambda token: []),
        ("/keys", lambda keys: {"keys": []}),
        ("/profile", lambda profile: {"sub": "someone else"}),
        (DISCOVERY, lambda document: document | {"issuer": "https://example.com"}),
        (DISCOVERY, lambda document: "nonsense"),
    ],
)
def test_an_answer_that_fails_a_check_signs_nobody_in(provider, path, edit):
    browser = Client()
    callback_url = provider.answer(start_sign_in(browser))
    provider.edits[path] = edit

    response = finish_sign_in(browser, callback_url)

    assert response.status_code == 502 and "Acme ID" in response.text and not User.objects.exists()


class Person:
    """An admin who has signed in through the provider, and has an API token."""

    def __init__(self, provider, project, name):
        self.browser, self.project = sign_in(provider, name), project
        self.user = users.named(name)
        users.set_role(user=self.user, project=project, role="admin")
        self.secret = tokens.issue(project=project, user=self.user, role="editor")[1]

    def has_access(self):
        """Whether the person's token works, and whether their browser session does."""
        return (
            fetch_rollouts(self.secret).status_code == 200,
            self.browser.get(f"/p/{self.project.slug}/settings/members").status_code == 200,
        )


def fetch_rollouts(secret):
    return Client().get("/api/v1/rollouts", headers={"Authorization": f"Bearer {secret}"})


def advance_time_and_recheck(**duration):
    elapsed = timedelta(**duration)
    Identity.objects.update(confirmed_at=F("confirmed_at") - elapsed, asked_at=F("asked_at") - elapsed)
    identities.recheck_due()


def test_someone_removed_at_the_provider_loses_tokens_sessions_and_password(provider, project):
    ann, bob = Person(provider, project, "ann"), Person(provider, project, "bob")
    give_password(ann)
    machine_secret = ann.browser.post(
        f"/api/v1/tokens?project={project.slug}", {"role": "runtime", "machine": "agent"}, "application/json"
    ).json()["secret"]
    provider.remove("ann")

    advance_time_and_recheck(minutes=5)

    assert (ann.has_access(), bob.has_access(), fetch_rollouts(machine_secret).status_code) == (
        (False, False),
        (True, True),
        200,
    )
    assert (fetch_rollouts(ann.secret).status_code, signed_in_user(ann.browser)) == (401, None)
    assert "until its owner signs in with Acme ID" in fetch_rollouts(ann.secret).json()["detail"]
    assert (
        "Acme ID has to confirm" in Client().post("/sign-in", {"username": "ann", "password": PASSWORD}).text
    )
    assert bob.browser.get(f"/p/{project.slug}/settings/members").text.count("Suspended") == 1
    assert [entry.subject for entry in AuditEntry.objects.filter(action="member.suspended")] == ["user:ann"]

    ann.browser = sign_in(provider, "ann")  # the provider has enabled her again
    advance_time_and_recheck(minutes=5)
    assert (
        ann.has_access() == (True, True) and AuditEntry.objects.filter(action="member.resumed").count() == 1
    )


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post", "none"])
def test_someone_who_is_still_there_never_has_to_sign_in_again(provider, project, settings, method):
    provider.client.method = method
    settings.OIDC_CLIENT_SECRET *= method != "none"
    ann = Person(provider, project, "ann")

    for _ in range(3):
        advance_time_and_recheck(days=30)
        assert ann.has_access() == (True, True)
    assert not any(text in Identity.objects.get().refresh_token for text in provider.oauth.refresh_tokens)


@pytest.mark.parametrize("fault", ["discovery", "error", "page", "secret"])
def test_a_provider_that_fails_suspends_nobody_for_a_week(provider, project, settings, fault):
    ann = Person(provider, project, "ann")
    match fault:
        case "discovery":
            provider.edits[DISCOVERY] = lambda document: 1 / 0  # so that the provider answers 500
        case "error" | "page":
            provider.client.grants = ()  # so that the token is not used up
            provider.edits["/token"] = lambda _: (
                {"error": "temporarily_unavailable"} if fault == "error" else {}
            )
        case "secret":
            provider.client.secret = "rotated"

    for days, works in ((6, True), (2, False)):
        with pytest.raises(Unavailable, match="OIDC provider"):
            advance_time_and_recheck(days=days)
        assert (fetch_rollouts(ann.secret).status_code == 200) is works
    provider.reset()
    advance_time_and_recheck(minutes=5)
    assert ann.has_access() == (True, True)


@pytest.mark.parametrize("cause", ["the provider gives none", "a new secret key", "a new issuer"])
def test_without_a_refresh_token_a_sign_in_lasts_a_week(provider, project, settings, cause):
    if cause == "the provider gives none":
        provider.client.grants = ("authorization_code",)
    ann = Person(provider, project, "ann")
    if cause == "a new secret key":
        settings.SECRET_KEY += "new"
    elif cause == "a new issuer":
        settings.OIDC_ISSUER = f"http://127.0.0.1:{free_port()}"

    advance_time_and_recheck(days=6)
    assert fetch_rollouts(ann.secret).status_code == 200
    advance_time_and_recheck(days=2)
    assert ann.has_access() == (False, False)

    settings.OIDC_ISSUER = provider.url
    ann.browser = sign_in(provider, "ann")
    assert ann.has_access() == (True, True)


@pytest.mark.slow
def test_people_who_signed_in_before_an_upgrade_get_a_week_from_it(tmp_path):
    token, _ = upgrades.unpack(upgrades.FOLDER / "844657a.tar.xz", tmp_path)  # an older data folder
    issuer = f"http://127.0.0.1:{free_port()}"

    def run_sql(sql):
        with closing(sqlite3.connect(next(tmp_path.rglob("skillops.sqlite3")), timeout=30)) as db, db:
            db.execute(sql)

    run_sql(
        "INSERT INTO accounts_identity (user_id, issuer, subject)"
        f" SELECT id, '{issuer}', id FROM accounts_user"
    )
    with Server(
        tmp_path, env={"SKILLOPS_OIDC_ISSUER": issuer, "SKILLOPS_OIDC_CLIENT_ID": "skillops"}
    ) as server:
        for days, status in ((6, 200), (2, 401)):
            run_sql(f"UPDATE accounts_identity SET confirmed_at = datetime(confirmed_at, '-{days} days')")
            assert Api(server.url, token).get("/api/v1/rollouts").status_code == status


def test_disconnecting_someone_who_is_suspended_restores_no_access(provider, project, command):
    ann = give_password(Person(provider, project, "ann"))
    provider.remove("ann")
    advance_time_and_recheck(minutes=5)

    command("user", "unlink", "ann")

    assert ann.has_access() == (False, False) and not users.named("ann").has_usable_password()


def test_offline_access_is_asked_for_only_where_the_provider_offers_it(provider):
    provider.client.may_be_offline = False
    browser = Client()
    first_url = start_sign_in(browser, next="/password")
    retry_url = html.unescape(
        re.search(r'url=([^"]+)"', finish_sign_in(browser, provider.answer(first_url)).text)[1]
    )

    assert "offline_access" in first_url and "offline_access" not in retry_url
    assert (
        finish_sign_in(browser, provider.answer(retry_url))["Location"] == "/password"
        and signed_in_user(browser) == "u-1"
    )
    provider.edits[DISCOVERY] = lambda document: document | {"scopes_supported": ["openid", "email"]}
    assert "offline_access" not in start_sign_in(Client())


@pytest.mark.slow
def test_single_sign_on_is_off_by_default_and_its_library_is_not_loaded(db):
    assert "Continue with" not in Client().get("/sign-in").text
    code = "import sys, skillops.wsgi, skillops.urls; print({'authlib', 'joserfc'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OIDC_ISSUER", "id.example.com"),
        ("OIDC_ISSUER", "http://id.example.com"),
        ("OIDC_ISSUER", "https://id.example.com"),
        ("OIDC_CLIENT_ID", "skillops"),
        ("PASSWORD_SIGN_IN", "false"),
        ("PASSWORD_SIGN_IN", "ture"),
        ("PROXY_COUNT", "10.0.0.1"),
        ("TOKEN_RATE_LIMIT", "0"),
    ],
)
def test_a_setting_that_cannot_work_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"SKILLOPS_{name}", value)

    with pytest.raises(ImproperlyConfigured, match=f"SKILLOPS_{name}"):
        runpy.run_path(sys.modules["skillops.settings.access"].__file__)
