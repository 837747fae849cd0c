"""Django's settings. Every SKILLOPS_* variable is declared in this package; `make reference` lists them."""

from pathlib import Path
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import lazy

from skillops.core import datadir
from skillops.settings.access import *
from skillops.settings.api import *
from skillops.settings.storage import *
from skillops.settings.variables import Section

_server = Section("Server")
BIND = _server.text("SKILLOPS_BIND", "127.0.0.1:8000", "Where the server listens, unless `--bind` is given.")
PUBLIC_URL = _server.text(
    "SKILLOPS_PUBLIC_URL",
    "",
    "The address that people use, such as a proxy's. Links start with it. `https://` makes cookies secure.",
).rstrip("/")
_extra_hosts = _server.comma_list(
    "SKILLOPS_ALLOWED_HOSTS",
    "More host names to answer to, separated by commas. "
    "A server that listens beyond loopback answers to any name until this or the public URL is set.",
)
WEB_WORKERS = _server.positive_int(
    "SKILLOPS_WEB_WORKERS", 2, "The number of web processes, of four threads each."
)
# Lazy, so that a command which only talks to a remote server creates no data folder.
SECRET_KEY = _server.text(
    "SKILLOPS_SECRET_KEY",
    "",
    "Signs sessions and one-time links. If it is unset, a key is generated and kept in the data folder.",
) or lazy(datadir.secret, str)(DATA_DIR / "secret-key")
DEBUG = _server.flag(
    "SKILLOPS_DEBUG",
    "Shows Django's debug pages, which reveal code and settings to anyone. For development only.",
)
YUAN_PER_DOLLAR = _server.positive_float(
    "SKILLOPS_YUAN_PER_DOLLAR", 7.1, "The exchange rate for a price that is set in yuan without a rate."
)
DEMO_TRACES = _server.positive_int(
    "SKILLOPS_DEMO_TRACES",
    25_000,
    "About how many traces the demo has. It is read when the demo is first loaded.",
)

# `core.api_client` reads these two variables itself. They are declared here for the settings reference.
_client = Section("Commands that talk to a server")
_client.declare("SKILLOPS_URL", "http://127.0.0.1:8000", "The default for `--url`.")
_client.declare(
    "SKILLOPS_TOKEN", "", "The default for `--token`. Use it to keep the token out of the process list."
)

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *_extra_hosts]
if PUBLIC_URL:
    _public_url = urlsplit(PUBLIC_URL)
    if _public_url.scheme not in ("http", "https") or not _public_url.hostname:
        raise ImproperlyConfigured("SKILLOPS_PUBLIC_URL must start with http:// or https://")
    ALLOWED_HOSTS.append(_public_url.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{_public_url.scheme}://{_public_url.netloc}"]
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
    "skillops.gateways",
    "skillops.registry",
    "skillops.rollouts",
    "skillops.guard",
    "skillops.publishing",
    "skillops.findings",
    "skillops.quality.suspects",
    "skillops.quality.review",
    "skillops.quality.evals",
    "skillops.masking",
    "skillops.idempotency",
    "skillops.retention",
    "skillops.operations",
    "skillops.operations.heartbeat",
    "skillops.backups",
    "skillops.server",
    "ingest",
]
MIDDLEWARE = [
    "skillops.operations.middleware.observe",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "dashboards.common.middleware.harden_pages",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "dashboards.common.middleware.redirect_htmx_to_sign_in",
    "dashboards.common.middleware.OutageMiddleware",
    "skillops.accounts.sessions.SignOutSuspended",
]
ROOT_URLCONF = "skillops.urls"
# Each folder of `dashboards` is one feature. Its routes, templates, tags and static files are found by glob.
_dashboards = Path(__file__).parents[2] / "dashboards"
DASHBOARD_FEATURES = sorted(path.parent.name for path in _dashboards.glob("*/urls.py"))
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": sorted(_dashboards.glob("*/templates")),
        "APP_DIRS": True,
        "OPTIONS": {
            "libraries": {
                path.parent.name: f"dashboards.{path.parent.name}.tags"
                for path in _dashboards.glob("*/tags.py")
            },
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
            ],
            "builtins": ["django.templatetags.i18n", "django.templatetags.static", "dashboards.common.tags"],
        },
    }
]

TIME_ZONE = "UTC"
LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [_dashboards / "locale"]

STATIC_URL = "/static/"
STATICFILES_DIRS = sorted(_dashboards.glob("*/static"))
STATICFILES_FINDERS = [
    "django.contrib.staticfiles.finders.FileSystemFinder",
    "django.contrib.staticfiles.finders.AppDirectoriesFinder",
    "dashboards.common.static_finders.PlotlyFinder",
]
WHITENOISE_USE_FINDERS = True

_operations = Section("Logs and metrics")
LOG_FORMAT = _operations.choice(
    "SKILLOPS_LOG_FORMAT", "text", ["text", "json"], "JSON is written as one object a line."
)
_log_level = _operations.choice(
    "SKILLOPS_LOG_LEVEL",
    "WARNING",
    ["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"],
    "`INFO` adds a line for each request.",
)
# Below WARNING, these libraries log every periodic task, or URLs, headers and bodies that may hold secrets.
_noisy_loggers = ("celery", "kombu", "apprise", "httpx", "httpcore", "urllib3", "hpack", "django.template")

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"()": "skillops.operations.logs.TextFormatter"},
        "json": {"()": "skillops.operations.logs.JsonFormatter"},
    },
    # Senders retry a 503, so logging each one would flood a disk that may already be full.
    "filters": {"no_outages": {"()": lambda: lambda record: getattr(record, "status_code", 0) != 503}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": LOG_FORMAT}},
    "root": {"handlers": ["stderr"], "level": _log_level},
    "loggers": {
        "django.request": {"level": "ERROR", "filters": ["no_outages"]},
        # The driver logs a traceback for each refused connection; the consumer logs an outage once.
        "clickhouse_driver": {"level": "ERROR"},
        **{name: {"level": "WARNING"} for name in _noisy_loggers if _log_level in ("DEBUG", "INFO")},
    },
}

METRICS_SECRET = _operations.text(
    "SKILLOPS_METRICS_SECRET",
    "",
    "The bearer token for `/metrics`, which is off without one. It needs at least 16 characters.",
).strip()
if 0 < len(METRICS_SECRET) < 16:
    raise ImproperlyConfigured("SKILLOPS_METRICS_SECRET must have at least 16 characters")
