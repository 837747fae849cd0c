"""What a backup holds. It is a zip file, and docs/operate/backups.md describes its members."""

from datetime import datetime

import msgspec

FORMAT = 1
MANIFEST = "manifest.json"


class Manifest(msgspec.Struct):
    format: int
    made_at: datetime
    # Restoring builds these versions of the schemas, fills them, and then migrates as an upgrade would.
    migrations: list[tuple[str, str]]
    clickhouse_migrations: list[str]
    columns: dict[str, list[tuple[str, str]]]
