"""Every SKILLOPS_* variable is read here and described in docs/configuration.md."""

from pathlib import Path
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import lazy

from skillops import datadir

env = environ.Env()
MIB = 1024 * 1024


def _count(name: str, default: int) -> int:
    text = env.str(name, str(default)).strip()
    if not text.isdecimal() or int(text) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above 0, not {text!r}")
    return int(text)


def _rate(name: str, default: float) -> float:
    text = env.str(name, str(default)).strip().replace(",", ".")
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise ImproperlyConfigured(f"{name} must be a number above 0, such as {default}, not {text!r}")
    return float(text)


def _level(name: str) -> str:
    levels, text = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"), env.str(name, "WARNING").strip()
    if text.upper() not in levels:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(levels)}, not {text!r}")
    return text.upper()


DATA_DIR = Path(env.str("SKILLOPS_DATA_DIR", "") or "~/.skillops").expanduser().resolve()
BIND = env.str("SKILLOPS_BIND", "127.0.0.1:8000")
PUBLIC_URL = env.str("SKILLOPS_PUBLIC_URL", "").rstrip("/")
WEB_WORKERS = _count("SKILLOPS_WEB_WORKERS", 2)

CLICKHOUSE_URL = env.str("SKILLOPS_CLICKHOUSE_URL", "")
CLICKHOUSE_MEMORY_BYTES = _count("SKILLOPS_CLICKHOUSE_MEMORY_MB", 4096) * MIB
QUERY_TIMEOUT_S = _count("SKILLOPS_QUERY_TIMEOUT_S", 30)
QUERY_MEMORY_BYTES = _count("SKILLOPS_QUERY_MEMORY_MB", 2048) * MIB

QUEUE_MAX_BYTES = _count("SKILLOPS_QUEUE_MAX_BYTES", 4096 * MIB)
MAX_REQUEST_BYTES = _count("SKILLOPS_MAX_REQUEST_BYTES", 64 * MIB)
MAX_FIELD_BYTES = _count("SKILLOPS_MAX_FIELD_BYTES", MIB)
MAX_NESTING = _count("SKILLOPS_MAX_NESTING", 200)
YUAN_PER_DOLLAR = _rate("SKILLOPS_YUAN_PER_DOLLAR", 7.1)
DEMO_TRACES = _count("SKILLOPS_DEMO_TRACES", 25_000)

DEBUG = env.bool("SKILLOPS_DEBUG", False)
# Lazy, so that a command which only talks to a remote server creates no data folder.
SECRET_KEY = env.str("SKILLOPS_SECRET_KEY", "") or lazy(datadir.secret, str)(DATA_DIR / "secret-key")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("SKILLOPS_ALLOWED_HOSTS", default=[])]
if PUBLIC_URL:
    _public = urlsplit(PUBLIC_URL)
    if _public.scheme not in ("http", "https") or not _public.hostname:
        raise ImproperlyConfigured("SKILLOPS_PUBLIC_URL must start with http:// or https://")
    ALLOWED_HOSTS.append(_public.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https://")
# Cookies ignore ports, so two servers on one machine would otherwise sign each other out.
SESSION_COOKIE_NAME = f"skillops_{BIND.rpartition(':')[2]}"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "skillops.accounts",
    "skillops.telemetry",
    "skillops.alerts",
    "skillops.registry",
    "skillops.rollouts",
    "skillops.guard",
    "skillops.findings",
    "skillops.suspects",
    "skillops.review",
    "skillops.evals",
    "skillops.embedded",
    "ingest",
    "dashboards",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "dashboards.middleware.harden_pages",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "skillops.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
            ],
            "builtins": [
                "django.templatetags.i18n",
                "django.templatetags.static",
                "dashboards.templatetags.ui",
            ],
        },
    }
]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "skillops.sqlite3",
        "CONN_MAX_AGE": None,
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
            # A transaction that starts by reading cannot wait for the write lock later.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
        },
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"

TIME_ZONE = "UTC"
LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [Path(__file__).parents[1] / "dashboards" / "locale"]

STATIC_URL = "/static/"
STATICFILES_FINDERS = [
    "django.contrib.staticfiles.finders.AppDirectoriesFinder",
    "dashboards.finders.PlotlyFinder",
]
WHITENOISE_USE_FINDERS = True

REST_FRAMEWORK = {
    # Closed unless a view extends skillops.api.access.ProjectView, which has its own.
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["skillops.api.rendering.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": [
        "skillops.api.parsing.JSONParser",
        "rest_framework.parsers.MultiPartParser",
    ],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "skillops.api.rendering.AlwaysJSON",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "skillops.api.rendering.handle_error",
    "COERCE_DECIMAL_TO_STRING": False,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "SkillOps",
    "DESCRIPTION": "Send `Authorization: Bearer TOKEN`. The token names the project.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "SERVE_INCLUDE_SCHEMA": False,
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": _level("SKILLOPS_LOG_LEVEL")},
    "loggers": {
        "django.request": {"level": "ERROR"},
        # The driver logs a traceback for each refused connection; the drain reports an outage once.
        "clickhouse_driver": {"level": "ERROR"},
    },
}
