"""Logs and metrics."""

from django.core.exceptions import ImproperlyConfigured

from skillops.settings.reading import env


def _one_of(name: str, default: str, *choices: str) -> str:
    text = env.str(name, "").strip() or default
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}, not {text!r}")


LOG_FORMAT = _one_of("SKILLOPS_LOG_FORMAT", "text", "text", "json")
_level = _one_of("SKILLOPS_LOG_LEVEL", "WARNING", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
# Below WARNING these log every tick, or addresses, headers and bodies, which hold secrets and payloads.
_talkative = ("celery", "kombu", "apprise", "httpx", "httpcore", "urllib3", "hpack", "django.template")

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"()": "skillops.operations.logs.TextFormatter"},
        "json": {"()": "skillops.operations.logs.JsonFormatter"},
    },
    # A line for each request that is to be sent again would flood a disk that may be full already.
    "filters": {"no_outages": {"()": lambda: lambda record: getattr(record, "status_code", 0) != 503}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": LOG_FORMAT}},
    "root": {"handlers": ["stderr"], "level": _level},
    "loggers": {
        "django.request": {"level": "ERROR", "filters": ["no_outages"]},
        # The driver logs a traceback for each refused connection; the drain reports an outage once.
        "clickhouse_driver": {"level": "ERROR"},
        **{name: {"level": "WARNING"} for name in _talkative if _level in ("DEBUG", "INFO")},
    },
}

METRICS_SECRET = env.str("SKILLOPS_METRICS_SECRET", "").strip()
if 0 < len(METRICS_SECRET) < 16:
    raise ImproperlyConfigured("SKILLOPS_METRICS_SECRET must have at least 16 characters")

OPERATIONS_MIDDLEWARE = ["skillops.operations.middleware.observe"]
