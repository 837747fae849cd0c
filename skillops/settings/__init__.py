"""Every SKILLOPS_* variable is read in this package and described in docs/reference/settings.md."""

from pathlib import Path
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import lazy

from skillops.core import datadir
from skillops.settings.access import *
from skillops.settings.api import *
from skillops.settings.operations import *
from skillops.settings.reading import MIB, count, env, rate
from skillops.settings.storage import *

BIND = env.str("SKILLOPS_BIND", "127.0.0.1:8000")
PUBLIC_URL = env.str("SKILLOPS_PUBLIC_URL", "").rstrip("/")
WEB_WORKERS = count("SKILLOPS_WEB_WORKERS", 2)

MAX_REQUEST_BYTES = count("SKILLOPS_MAX_REQUEST_BYTES", 64 * MIB)
MAX_FIELD_BYTES = count("SKILLOPS_MAX_FIELD_BYTES", MIB)
MAX_NESTING = count("SKILLOPS_MAX_NESTING", 200)
YUAN_PER_DOLLAR = rate("SKILLOPS_YUAN_PER_DOLLAR", 7.1)
DEMO_TRACES = count("SKILLOPS_DEMO_TRACES", 25_000)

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
    "skillops.publishing",
    "skillops.findings",
    "skillops.quality.suspects",
    "skillops.quality.review",
    "skillops.quality.evals",
    "skillops.masking",
    "skillops.retention",
    "skillops.operations",
    "skillops.operations.heartbeat",
    "skillops.backups",
    "skillops.server",
    "ingest",
    *ACCESS_APPS,
]
MIDDLEWARE = [
    *OPERATIONS_MIDDLEWARE,
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "dashboards.common.middleware.harden_pages",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "dashboards.common.middleware.redirect_htmx_to_sign_in",
    *ACCESS_MIDDLEWARE,
]
ROOT_URLCONF = "skillops.urls"
# Each folder of `dashboards` holds one feature, and its routes, templates, tags and static files are found here.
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
            "builtins": [
                "django.templatetags.i18n",
                "django.templatetags.static",
                "dashboards.common.tags",
            ],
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
