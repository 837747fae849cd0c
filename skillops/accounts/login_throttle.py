"""Limits wrong passwords without letting an attacker lock out the account's owner. Each is a `Guess` row."""

import ipaddress
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone
from django.utils.crypto import get_random_string, salted_hmac
from django.utils.translation import gettext as _

from skillops.accounts.models import Guess, User
from skillops.core.errors import InvalidRequest

WINDOW = timedelta(minutes=15)
# The wrong passwords that are allowed within WINDOW.
MAX_PER_SOURCE = 5  # for one account, from one address or one browser that has signed in before
MAX_PER_ACCOUNT = 20  # for one account, from all addresses
MAX_PER_ADDRESS = 50  # from one address, for all accounts
BROWSER_COOKIE_AGE = timedelta(days=365)


class TooManyAttempts(InvalidRequest):
    status = 429

    def __init__(self, wait: timedelta) -> None:
        self.retry_after_s = max(math.ceil(wait.total_seconds()), 1)
        minutes = math.ceil(self.retry_after_s / 60)
        super().__init__(_("Too many wrong passwords. Try again in %s min.") % minutes)


@contextmanager
def attempt(request: HttpRequest, username: str) -> Iterator[None]:
    """Wrap a password check, which must raise if it fails. Over a limit, the check is not run at all."""
    limits = _limits_by_key(request, username)
    _check_limits(limits)
    Guess.objects.filter(at__lte=timezone.now() - WINDOW).delete()
    # Count a failure before the slow check and remove it on success, so that parallel attempts all count.
    guess_ids = [guess.pk for guess in Guess.objects.bulk_create(Guess(key=key) for key in limits)]
    try:
        _check_limits(limits, before_id=min(guess_ids))
    except TooManyAttempts:
        Guess.objects.filter(pk__in=guess_ids).delete()
        raise
    yield
    Guess.objects.filter(pk__in=guess_ids).delete()
    Guess.objects.filter(key=next(iter(limits))).delete()  # success clears this source's earlier failures


def _check_limits(limits: dict[str, int], before_id: int | None = None) -> None:
    now = timezone.now()
    failure_times = Guess.objects.filter(at__gt=now - WINDOW).order_by("-at").values_list("at", flat=True)
    if before_id is not None:
        failure_times = failure_times.filter(pk__lt=before_id)
    # A key with a limit of n is blocked until its nth latest failure leaves the window.
    nth_latest = [at for key, n in limits.items() for at in failure_times.filter(key=key)[n - 1 : n]]
    if nth_latest:
        raise TooManyAttempts(max(nth_latest) + WINDOW - now)


def _limits_by_key(request: HttpRequest, username: str) -> dict[str, int]:
    """The limit for each key that this attempt counts against. The source's key comes first."""
    if browser := _browser_id(request, username):
        return {_key("browser", browser): MAX_PER_SOURCE}
    address = client_address(request)
    return {
        _key("source", address, username): MAX_PER_SOURCE,
        _key("account", username): MAX_PER_ACCOUNT,
        _key("address", address): MAX_PER_ADDRESS,
    }


def _key(*parts: str) -> str:
    # Hashed, since people sometimes type their password into the user name field.
    return salted_hmac("guess", repr(parts), algorithm="sha256").hexdigest()


def client_address(request: HttpRequest) -> str:
    """Reads X-Forwarded-For from its end, where trusted proxies append. Earlier entries can be forged."""
    forwarded = [hop.strip() for hop in request.headers.get("X-Forwarded-For", "").split(",") if hop.strip()]
    hops = [*forwarded, request.META.get("REMOTE_ADDR", "")]
    text = hops[max(len(hops) - 1 - settings.PROXY_COUNT, 0)]
    if text.startswith("[") or text.count(":") == 1:  # some proxies add the port
        text = text.removeprefix("[").partition("]" if text.startswith("[") else ":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address):
        # One subscriber holds a whole /64.
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)


def remember_browser(response: HttpResponseBase, user: User) -> None:
    """Give a browser that has signed in a limit of its own, which an attacker elsewhere cannot use up."""
    response.set_signed_cookie(
        _cookie_name(),
        get_random_string(22),
        salt=user.get_session_auth_hash(),  # so that a new password invalidates other browsers' cookies
        max_age=BROWSER_COOKIE_AGE,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def _browser_id(request: HttpRequest, username: str) -> str | None:
    if _cookie_name() not in request.COOKIES or not (user := User.objects.filter(username=username).first()):
        return None
    salt = user.get_session_auth_hash()
    return request.get_signed_cookie(_cookie_name(), None, salt=salt, max_age=BROWSER_COOKIE_AGE)


def _cookie_name() -> str:
    return f"{settings.SESSION_COOKIE_NAME}_known"
