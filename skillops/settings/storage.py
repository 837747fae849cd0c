"""Settings for the stores. Each is embedded in the data folder unless its URL is set."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from skillops.settings.variables import MIB, Section, env

_storage = Section("Storage")
_DEFAULT_DATA_DIR = "~/.skillops"
_data_dir = _storage.text(
    "SKILLOPS_DATA_DIR", _DEFAULT_DATA_DIR, "The data folder. Each running server needs its own."
)
DATA_DIR = Path(_data_dir or _DEFAULT_DATA_DIR).expanduser().resolve()

CLICKHOUSE_URL = _storage.url(
    "SKILLOPS_CLICKHOUSE_URL",
    ["clickhouse", "clickhouses"],
    "A ClickHouse server to use instead of the embedded one: "
    "`clickhouse://USER:PASSWORD@HOST:9000/DATABASE`, or `clickhouses://` for TLS.",
)
if not re.fullmatch(r"/?\w*", urlsplit(CLICKHOUSE_URL).path, re.ASCII):
    raise ImproperlyConfigured("the database in SKILLOPS_CLICKHOUSE_URL takes letters, digits and _ only")
CLICKHOUSE_CLUSTER = _storage.text(
    "SKILLOPS_CLICKHOUSE_CLUSTER", "", "The cluster of that server over which to shard the data."
).strip()
if not re.fullmatch(r"[\w.-]*", CLICKHOUSE_CLUSTER, re.ASCII) or (CLICKHOUSE_CLUSTER and not CLICKHOUSE_URL):
    raise ImproperlyConfigured("SKILLOPS_CLICKHOUSE_CLUSTER must name a cluster of SKILLOPS_CLICKHOUSE_URL")
CLICKHOUSE_MEMORY_BYTES = MIB * _storage.positive_int(
    "SKILLOPS_CLICKHOUSE_MEMORY_MB", 4096, "The most memory that the embedded ClickHouse may use."
)
QUERY_TIMEOUT_S = _storage.positive_int(
    "SKILLOPS_QUERY_TIMEOUT_S", 30, "The most seconds that one query may run."
)
QUERY_MEMORY_BYTES = MIB * _storage.positive_int(
    "SKILLOPS_QUERY_MEMORY_MB", 2048, "The most memory that one query may use."
)

QUEUE_MAX_BYTES = _storage.positive_int(
    "SKILLOPS_QUEUE_MAX_BYTES",
    4096 * MIB,
    "Intake answers 429 while this much is waiting in the queue. "
    "With Redis, parked batches have a separate limit of the same size.",
)
REDIS_URL = _storage.url(
    "SKILLOPS_REDIS_URL",
    ["redis", "rediss"],
    "A Redis server for the queue, Celery and rate limits: "
    "`redis://:PASSWORD@HOST:6379/0`, or `rediss://` for TLS.",
)

DATABASE_URL = _storage.url(
    "SKILLOPS_DATABASE_URL",
    ["postgres", "postgresql"],
    "A PostgreSQL database to use instead of SQLite: `postgres://USER:PASSWORD@HOST:5432/DATABASE`.",
)
_database: dict[str, Any]
if DATABASE_URL:
    _database = env.db_url_config(DATABASE_URL)
    _database.update(ENGINE="skillops.storage.postgres", CONN_HEALTH_CHECKS=True)
    # A host that goes down closes no connection, so connecting and sending both need a timeout.
    _database["OPTIONS"] = {"connect_timeout": 5, "tcp_user_timeout": 20_000} | _database.get("OPTIONS", {})
else:
    _database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "skillops.sqlite3",
        "OPTIONS": {
            # Without secure_delete, text that was masked later would linger in the file's free space.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
            # SQLite fails at once if a transaction that began by reading has to wait for the write lock.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
        },
    }
DATABASES = {"default": _database | {"CONN_MAX_AGE": None}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
