"""Logs and metrics."""

from django.core.exceptions import ImproperlyConfigured

from skillops.settings.reading import env


def _level(name: str) -> str:
    levels, text = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"), env.str(name, "WARNING").strip()
    if text.upper() not in levels:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(levels)}, not {text!r}")
    return text.upper()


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

OPERATIONS_MIDDLEWARE: list[str] = []
