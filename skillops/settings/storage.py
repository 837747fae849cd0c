"""Where data is kept."""

from pathlib import Path

from skillops.settings.reading import MIB, count, env

DATA_DIR = Path(env.str("SKILLOPS_DATA_DIR", "") or "~/.skillops").expanduser().resolve()

CLICKHOUSE_URL = env.str("SKILLOPS_CLICKHOUSE_URL", "")
CLICKHOUSE_MEMORY_BYTES = count("SKILLOPS_CLICKHOUSE_MEMORY_MB", 4096) * MIB
QUERY_TIMEOUT_S = count("SKILLOPS_QUERY_TIMEOUT_S", 30)
QUERY_MEMORY_BYTES = count("SKILLOPS_QUERY_MEMORY_MB", 2048) * MIB

QUEUE_MAX_BYTES = count("SKILLOPS_QUEUE_MAX_BYTES", 4096 * MIB)
REDIS_URL = env.str("SKILLOPS_REDIS_URL", "")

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
