"""Settings for logs and Prometheus metrics."""

from django.core.exceptions import ImproperlyConfigured

from skillops.settings.variables import Section

_operations = Section("Logs and metrics")
LOG_FORMAT = _operations.choice(
    "SKILLOPS_LOG_FORMAT", "text", ["text", "json"], "JSON is written as one object a line."
)
_level = _operations.choice(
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
    "root": {"handlers": ["stderr"], "level": _level},
    "loggers": {
        "django.request": {"level": "ERROR", "filters": ["no_outages"]},
        # The driver logs a traceback for each refused connection; the consumer logs an outage once.
        "clickhouse_driver": {"level": "ERROR"},
        **{name: {"level": "WARNING"} for name in _noisy_loggers if _level in ("DEBUG", "INFO")},
    },
}

METRICS_SECRET = _operations.text(
    "SKILLOPS_METRICS_SECRET",
    "",
    "The bearer token for `/metrics`, which is off without one. It needs at least 16 characters.",
).strip()
if 0 < len(METRICS_SECRET) < 16:
    raise ImproperlyConfigured("SKILLOPS_METRICS_SECRET must have at least 16 characters")
