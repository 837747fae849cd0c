"""Filling empty databases, embedded or services, from a backup."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import msgspec

from skillops.backups import layout, records
from skillops.core.errors import Conflict, InvalidRequest
from skillops.embedded import server
from skillops.storage import queue, relational
from skillops.storage.clickhouse import backup_blocks
from skillops.storage.clickhouse import migrations as schema


def restore(path: Path, *, replace: bool) -> layout.Manifest:
    try:
        archive = ZipFile(path)
    except (OSError, BadZipFile) as error:
        raise InvalidRequest(
            f"cannot read {path} as a backup: {getattr(error, 'strerror', '') or error}"
        ) from error
    with archive:
        manifest = _checked(archive)
        with server.clickhouse(alone=True):
            migrations = records.known(manifest.migrations)
            if not replace and (relational.exists() or not schema.is_empty()):
                raise Conflict("this installation is not empty; --replace deletes all its data first")
            with relational.migrating(), schema.recreate_for_restore(manifest.clickhouse_migrations):
                records.drop()
                queue.get().clear()
                records.load(archive, migrations)
                for (project, table, _), block in _members(archive, "clickhouse"):
                    backup_blocks.write(int(project), table, manifest.columns[table], block)
                for (project, name), payload in _members(archive, "queue"):
                    queue.get(unbounded=True).put(int(project), [(payload, int(name.partition("-")[2]))])
            relational.migrate()
            schema.migrate()
    return manifest


def _checked(archive: ZipFile) -> layout.Manifest:
    """Read the whole file once, before anything is deleted for it."""
    try:
        if damaged := archive.testzip():
            raise BadZipFile(f"{damaged} fails its checksum")
        fields = msgspec.json.decode(archive.read(layout.MANIFEST), type=dict)
        if fields["format"] != layout.FORMAT or set(fields["clickhouse_migrations"]) - set(
            schema.available()
        ):
            raise Conflict("the backup was made by a newer SkillOps; upgrade this one")
        return msgspec.convert(fields, layout.Manifest)
    except (BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise InvalidRequest(f"{archive.filename} is damaged, or is no backup: {error}") from error


def _members(archive: ZipFile, folder: str) -> Iterator[tuple[list[str], bytes]]:
    for name in archive.namelist():
        first, *rest = name.split("/")
        if first == folder:
            yield rest, archive.read(name)
