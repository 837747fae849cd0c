"""Settings for signing in and for rate limits."""

from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from skillops.settings.variables import Section

_access = Section("Access")


def _issuer_url(name: str, description: str) -> str:
    text = _access.text(name, "", description).strip().removesuffix("/.well-known/openid-configuration")
    try:
        url = urlsplit(text)
        is_local = url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1")
        is_valid = url.hostname and (url.scheme == "https" or is_local) and not (url.query or url.fragment)
    except ValueError:
        is_valid = False
    if text and not is_valid:
        raise ImproperlyConfigured(f"{name} must be an https:// address without a query, not {text!r}")
    return text


AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
SESSION_ENGINE = "skillops.accounts.sessions"

OIDC_ISSUER = _issuer_url(
    "SKILLOPS_OIDC_ISSUER",
    "The OpenID Connect provider's issuer. Setting it turns on single sign-on. "
    "It must start with `https://`, except on loopback.",
)
OIDC_CLIENT_ID = _access.text("SKILLOPS_OIDC_CLIENT_ID", "", "The client's id at the provider.").strip()
OIDC_CLIENT_SECRET = _access.text(
    "SKILLOPS_OIDC_CLIENT_SECRET", "", "The client's secret. Leave it unset for a public client."
).strip()
OIDC_LABEL = _access.text("SKILLOPS_OIDC_LABEL", "SSO", "The provider's name on pages.").strip() or "SSO"
OIDC_PROJECT = _access.text(
    "SKILLOPS_OIDC_PROJECT", "", "A project in which every newcomer from the provider becomes a viewer."
).strip()
_grace_days = _access.positive_int(
    "SKILLOPS_OIDC_GRACE_DAYS",
    7,
    "How many days a person keeps access while the provider cannot confirm them.",
)
OIDC_GRACE_DAYS = min(_grace_days, 36_500)  # capped, so that date arithmetic cannot overflow
PASSWORD_SIGN_IN = _access.strict_flag(
    "SKILLOPS_PASSWORD_SIGN_IN", "true", "Set it to `false` to allow only single sign-on."
)
if bool(OIDC_ISSUER) != bool(OIDC_CLIENT_ID):
    raise ImproperlyConfigured("set both SKILLOPS_OIDC_ISSUER and SKILLOPS_OIDC_CLIENT_ID, or neither")
if not PASSWORD_SIGN_IN and not OIDC_ISSUER:
    raise ImproperlyConfigured("with SKILLOPS_PASSWORD_SIGN_IN off, signing in needs SKILLOPS_OIDC_ISSUER")

_count = _access.text(
    "SKILLOPS_PROXY_COUNT",
    "0",
    "How many proxies append to `X-Forwarded-For`. It is used to count wrong passwords by address.",
).strip()
if _count and not _count.isdecimal():
    raise ImproperlyConfigured(f"SKILLOPS_PROXY_COUNT must be a number of proxies, such as 1, not {_count!r}")
PROXY_COUNT = int(_count or 0)
TOKEN_RATE_LIMIT = _access.positive_int(
    "SKILLOPS_TOKEN_RATE_LIMIT", 60_000, "Requests a minute for each token that has no limit of its own."
)
