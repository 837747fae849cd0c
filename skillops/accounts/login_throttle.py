"""Slowing down whoever guesses passwords, without letting them shut the account's owner out."""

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
# Wrong passwords in a window.
PER_SOURCE = 5  # for one account, from one address or one known browser
PER_ACCOUNT = 20
PER_ADDRESS = 50
KNOWN_FOR = timedelta(days=365)


class TooManyAttempts(InvalidRequest):
    status = 429

    def __init__(self, wait: timedelta) -> None:
        self.retry_after_s = max(math.ceil(wait.total_seconds()), 1)
        minutes = math.ceil(self.retry_after_s / 60)
        super().__init__(_("Too many wrong passwords. Try again in %s min.") % minutes)


@contextmanager
def attempt(request: HttpRequest, name: str) -> Iterator[None]:
    """Around the check of a password, which raises if it is wrong. Past a limit, the check is not run."""
    limits = _limits(request, name)
    _refuse_beyond(limits)
    Guess.objects.filter(at__lte=timezone.now() - WINDOW).delete()
    # Written before the slow check and taken back after it, so that guesses sent together all count.
    written = [guess.pk for guess in Guess.objects.bulk_create(Guess(key=key) for key in limits)]
    try:
        _refuse_beyond(limits, before=min(written))
    except TooManyAttempts:
        Guess.objects.filter(pk__in=written).delete()
        raise
    yield
    Guess.objects.filter(pk__in=written).delete()
    Guess.objects.filter(key=next(iter(limits))).delete()


def _refuse_beyond(limits: dict[str, int], before: int | None = None) -> None:
    now = timezone.now()
    recent = Guess.objects.filter(at__gt=now - WINDOW).order_by("-at").values_list("at", flat=True)
    if before is not None:
        recent = recent.filter(pk__lt=before)
    blocking = [at for key, limit in limits.items() for at in recent.filter(key=key)[limit - 1 : limit]]
    if blocking:
        raise TooManyAttempts(max(blocking) + WINDOW - now)


def _limits(request: HttpRequest, name: str) -> dict[str, int]:
    """The first is that of the source, which a right password clears."""
    if browser := _known_browser(request, name):
        return {_key("browser", browser): PER_SOURCE}
    address = client_address(request)
    return {
        _key("source", address, name): PER_SOURCE,
        _key("account", name): PER_ACCOUNT,
        _key("address", address): PER_ADDRESS,
    }


def _key(*parts: str) -> str:
    # People type their password into the name's field, so the name is not kept.
    return salted_hmac("guess", repr(parts), algorithm="sha256").hexdigest()


def client_address(request: HttpRequest) -> str:
    """Each proxy appends its peer to X-Forwarded-For. What stands further left is the client's own word."""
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
    """A browser that has signed in gets an allowance of its own, which no stranger can use up."""
    response.set_signed_cookie(
        _cookie_name(),
        get_random_string(22),
        salt=user.get_session_auth_hash(),  # so a new password forgets every other browser
        max_age=KNOWN_FOR,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def _known_browser(request: HttpRequest, name: str) -> str | None:
    if _cookie_name() not in request.COOKIES or not (user := User.objects.filter(username=name).first()):
        return None
    return request.get_signed_cookie(
        _cookie_name(), None, salt=user.get_session_auth_hash(), max_age=KNOWN_FOR
    )


def _cookie_name() -> str:
    return f"{settings.SESSION_COOKIE_NAME}_known"
