"""Where data is kept: in the data folder, unless a service's URL is set."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from skillops.settings.reading import MIB, count, env


def _url(name: str, *schemes: str) -> str:
    # The message never repeats the value, which holds a password.
    text = env.str(name, "").strip()
    if text and text.partition("://")[0] not in schemes:
        raise ImproperlyConfigured(f"{name} must start with {' or '.join(f'{s}://' for s in schemes)}")
    try:
        _ = urlsplit(text).port
    except ValueError:
        raise ImproperlyConfigured(f"{name} is no URL; percent-encode / ? # and @ in its password") from None
    return text


DATA_DIR = Path(env.str("SKILLOPS_DATA_DIR", "") or "~/.skillops").expanduser().resolve()

CLICKHOUSE_URL = _url("SKILLOPS_CLICKHOUSE_URL", "clickhouse", "clickhouses")
if not re.fullmatch(r"/?\w*", urlsplit(CLICKHOUSE_URL).path, re.ASCII):
    raise ImproperlyConfigured("the database in SKILLOPS_CLICKHOUSE_URL takes letters, digits and _ only")
CLICKHOUSE_CLUSTER = env.str("SKILLOPS_CLICKHOUSE_CLUSTER", "").strip()
if not re.fullmatch(r"[\w.-]*", CLICKHOUSE_CLUSTER, re.ASCII) or (CLICKHOUSE_CLUSTER and not CLICKHOUSE_URL):
    raise ImproperlyConfigured("SKILLOPS_CLICKHOUSE_CLUSTER must name a cluster of SKILLOPS_CLICKHOUSE_URL")
CLICKHOUSE_MEMORY_BYTES = count("SKILLOPS_CLICKHOUSE_MEMORY_MB", 4096) * MIB
QUERY_TIMEOUT_S = count("SKILLOPS_QUERY_TIMEOUT_S", 30)
QUERY_MEMORY_BYTES = count("SKILLOPS_QUERY_MEMORY_MB", 2048) * MIB

QUEUE_MAX_BYTES = count("SKILLOPS_QUEUE_MAX_BYTES", 4096 * MIB)
REDIS_URL = _url("SKILLOPS_REDIS_URL", "redis", "rediss")

_database: dict[str, Any]
if DATABASE_URL := _url("SKILLOPS_DATABASE_URL", "postgres", "postgresql"):
    _database = env.db_url_config(DATABASE_URL) | {
        "ENGINE": "skillops.storage.postgres",
        "CONN_HEALTH_CHECKS": True,
    }
    # A machine that vanishes closes no connection, so both waits need a limit.
    _database["OPTIONS"] = {"connect_timeout": 5, "tcp_user_timeout": 20_000} | _database.get("OPTIONS", {})
else:
    _database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "skillops.sqlite3",
        "OPTIONS": {
            # Without secure_delete, text that was masked later would linger in the file's free space.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
            # A transaction that starts by reading cannot wait for the write lock later.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
        },
    }
DATABASES = {"default": _database | {"CONN_MAX_AGE": None}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
