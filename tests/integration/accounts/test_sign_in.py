"""Signing in with a password, and the limits on wrong ones. Each wrong one is stored as `Guess` rows.

The form answers 302 to a right password, 200 to a wrong one, and 429 over a limit.
"""

import pytest
from django.db.models import F
from django.test import Client, RequestFactory

from skillops.accounts import login_throttle, users
from skillops.accounts.models import Guess

PASSWORD = "correct horse battery"


@pytest.fixture
def ann(member):
    user = member("admin", "ann").user
    user.set_password(PASSWORD)
    user.save()
    return user


@pytest.fixture
def sign_in():
    new_browser = Client()

    def post(password="wrong", name="ann", address="10.0.0.1", browser=None):
        new_browser.cookies.clear()
        form = {"username": name, "password": password}
        return (browser or new_browser).post("/sign-in", form, REMOTE_ADDR=address)

    return post


def use_up_account_limit(sign_in):
    for number in range(login_throttle.MAX_PER_ACCOUNT):
        assert sign_in(address=f"10.1.0.{number}").status_code == 200


@pytest.mark.parametrize("name", ["ann", "nobody"])
def test_five_wrong_passwords_stop_that_address_whether_or_not_the_account_exists(ann, sign_in, name):
    assert [sign_in(name=name).status_code for _ in range(6)] == [200] * 5 + [429]

    refusal = sign_in(PASSWORD, name)
    assert "Try again in 15 min" in refusal.text and 800 < int(refusal["Retry-After"]) <= 900
    assert sign_in(PASSWORD, address="10.0.0.2").status_code == 302


def test_the_wait_ends_even_if_attempts_continue(ann, sign_in):
    for _ in range(5):
        sign_in()
    Guess.objects.update(at=F("at") - login_throttle.WINDOW * 0.9)
    assert all("Try again in 2 min" in sign_in().text for _ in range(6))

    Guess.objects.update(at=F("at") - login_throttle.WINDOW * 0.1)
    assert sign_in(PASSWORD).status_code == 302
    assert not Guess.objects.exists()


def test_a_right_password_resets_its_own_failures_but_not_those_for_other_accounts(ann, sign_in):
    for _ in range(2):
        assert [sign_in(password).status_code for password in ["slip"] * 4 + [PASSWORD]] == [200] * 4 + [302]
    for number in range(login_throttle.MAX_PER_ADDRESS - 8):  # the 8 slips still count for the address
        assert sign_in(name=f"user{number}").status_code == 200

    assert sign_in(name="another").status_code == 429
    assert sign_in(name="another", address="10.0.0.2").status_code == 200


def test_guessing_from_many_addresses_does_not_shut_the_owner_out(ann, sign_in):
    laptop, phone = Client(), Client()
    sign_in(PASSWORD, browser=laptop)
    laptop.post("/sign-out")
    use_up_account_limit(sign_in)

    assert sign_in(PASSWORD, address="10.2.0.1").status_code == 429
    assert sign_in(PASSWORD, browser=laptop).status_code == 302
    form_path = phone.get("/" + users.password_link(users.named("ann")).split("/", 3)[3])["Location"]
    assert (
        phone.post(form_path, {"new_password1": "a new one!", "new_password2": "a new one!"})["Location"]
        == "/"
    )
    # The new password has invalidated the laptop's cookie.
    assert [sign_in("a new one!", browser=device).status_code for device in (phone, laptop)] == [302, 429]


def test_a_known_browser_has_only_five_guesses_and_only_at_its_own_account(ann, member, sign_in):
    bob, browser = member("viewer", "bob").user, Client()
    bob.set_password(PASSWORD)
    bob.save()
    sign_in(PASSWORD, "bob", browser=browser)
    use_up_account_limit(sign_in)

    assert sign_in(PASSWORD, browser=browser).status_code == 429
    assert [sign_in(name="bob", browser=browser).status_code for _ in range(6)] == [200] * 5 + [429]


def test_guesses_that_are_still_being_checked_count(ann, sign_in):
    request = RequestFactory().post("/sign-in", REMOTE_ADDR="10.0.0.1")
    attempts_in_progress = [login_throttle.attempt(request, "ann") for _ in range(5)]
    for attempt in attempts_in_progress:
        attempt.__enter__()

    assert sign_in().status_code == 429


def test_changing_a_password_is_no_way_to_guess_it(ann, sign_in):
    browser, new_passwords = Client(), {"new_password1": "a new one!", "new_password2": "a new one!"}
    browser.force_login(ann)

    responses = [
        browser.post("/password", {"old_password": password, **new_passwords})
        for password in ["wrong"] * 5 + [PASSWORD]
    ]

    assert [response.status_code for response in responses] == [200] * 5 + [429]
    Guess.objects.all().delete()
    assert browser.post("/password", {"old_password": PASSWORD, **new_passwords})["Location"] == "/"
    assert sign_in("a new one!").status_code == 302


@pytest.mark.parametrize("field", [{"is_machine": True}, {"is_active": False}])
def test_a_machine_or_a_deactivated_user_cannot_sign_in(ann, sign_in, field):
    type(ann).objects.update(**field)

    assert "correct username and password" in sign_in(PASSWORD).text


@pytest.mark.parametrize("name", ["", "a\0b", "安" * 5000])
def test_an_unusable_name_is_an_error_in_the_form(ann, sign_in, name):
    assert 'role="alert"' in sign_in(name=name).text


@pytest.mark.parametrize(
    ("proxies", "forwarded", "address"),
    [
        (0, "198.51.100.7", "10.0.0.1"),
        (1, "", "10.0.0.1"),
        (1, "made up, 198.51.100.7", "198.51.100.7"),
        (2, "192.0.2.1, 198.51.100.7:4711,10.0.0.9", "198.51.100.7"),
        (1, "[2001:db8::1]:443", "2001:db8::/64"),
        (1, "2001:db8::2", "2001:db8::/64"),
        (1, "::ffff:198.51.100.7", "198.51.100.7"),
        (1, "nonsense", "unknown"),
    ],
)
def test_the_address_is_what_the_outermost_trusted_proxy_saw(settings, proxies, forwarded, address):
    settings.PROXY_COUNT = proxies
    request = RequestFactory().get("/", REMOTE_ADDR="10.0.0.1", HTTP_X_FORWARDED_FOR=forwarded)

    assert login_throttle.client_address(request) == address
