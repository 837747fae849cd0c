"""Signing in, and limits on callers."""

from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from skillops.settings.reading import count, env


def _issuer(name: str) -> str:
    text = env.str(name, "").strip().removesuffix("/.well-known/openid-configuration")
    try:
        url = urlsplit(text)
        local = url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1")
        usable = url.hostname and (url.scheme == "https" or local) and not (url.query or url.fragment)
    except ValueError:
        usable = False
    if text and not usable:
        raise ImproperlyConfigured(f"{name} must be an https:// address without a query, not {text!r}")
    return text


def _switch(name: str) -> bool:
    """Django-environ would read a slip such as "ture" as off, and lock everyone out."""
    text = env.str(name, "").strip().lower() or "true"
    if text not in ("true", "on", "yes", "1", "false", "off", "no", "0"):
        raise ImproperlyConfigured(f"{name} must be true or false, not {text!r}")
    return text in ("true", "on", "yes", "1")


def _hops(name: str) -> int:
    text = env.str(name, "").strip() or "0"
    if not text.isdecimal():
        raise ImproperlyConfigured(f"{name} must be a number of proxies, such as 1, not {text!r}")
    return int(text)


AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
SESSION_ENGINE = "skillops.accounts.sessions"

OIDC_ISSUER = _issuer("SKILLOPS_OIDC_ISSUER")
OIDC_CLIENT_ID = env.str("SKILLOPS_OIDC_CLIENT_ID", "").strip()
OIDC_CLIENT_SECRET = env.str("SKILLOPS_OIDC_CLIENT_SECRET", "").strip()
OIDC_LABEL = env.str("SKILLOPS_OIDC_LABEL", "").strip() or "SSO"
OIDC_PROJECT = env.str("SKILLOPS_OIDC_PROJECT", "").strip()
OIDC_GRACE_DAYS = min(count("SKILLOPS_OIDC_GRACE_DAYS", 7), 36_500)
PASSWORD_SIGN_IN = _switch("SKILLOPS_PASSWORD_SIGN_IN")
if bool(OIDC_ISSUER) != bool(OIDC_CLIENT_ID):
    raise ImproperlyConfigured("set both SKILLOPS_OIDC_ISSUER and SKILLOPS_OIDC_CLIENT_ID, or neither")
if not PASSWORD_SIGN_IN and not OIDC_ISSUER:
    raise ImproperlyConfigured("with SKILLOPS_PASSWORD_SIGN_IN off, signing in needs SKILLOPS_OIDC_ISSUER")

PROXY_COUNT = _hops("SKILLOPS_PROXY_COUNT")
TOKEN_RATE_LIMIT = count("SKILLOPS_TOKEN_RATE_LIMIT", 60_000)

ACCESS_APPS: list[str] = []
ACCESS_MIDDLEWARE = [
    "dashboards.common.middleware.OutageMiddleware",
    "skillops.accounts.sessions.sign_out_suspended",
]
