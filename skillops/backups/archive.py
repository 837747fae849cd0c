"""Writes and restores a backup: one zip file, whose members docs/operate/backups.md describes."""

import itertools
import os
import tempfile
import time
import zlib
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
from django.utils import timezone

from skillops.accounts.models import Project
from skillops.backups import records
from skillops.core.errors import Conflict, InvalidRequest, NotFound
from skillops.retention.models import Erasure
from skillops.server import serve
from skillops.storage import queue, relational
from skillops.storage.clickhouse import backup_blocks, migrations
from skillops.telemetry import stored_spans

FORMAT = 1
MANIFEST = "manifest.json"
MAX_CLOCK_SKEW_NS = 10 * 10**9  # how far a worker's clock may be behind this machine's


class Manifest(msgspec.Struct):
    format: int  # the FORMAT of the release that wrote it
    made_at: datetime
    # Restoring builds these versions of the schemas, fills them, and then migrates as an upgrade would.
    migrations: list[tuple[str, str]]  # each Django app's label and latest migration
    clickhouse_migrations: list[str]
    columns: dict[str, list[tuple[str, str]]]  # each ClickHouse table's columns, as name and type


def save(path: Path) -> None:
    """Write a backup to a new file. The server may be running meanwhile."""
    if path.exists():
        raise Conflict(f"{path} exists; choose another name")
    if not relational.exists():
        raise NotFound("there is nothing to back up; check SKILLOPS_DATA_DIR or SKILLOPS_DATABASE_URL")
    try:
        # Written under a temporary name, so that an interrupted backup is never mistaken for a complete one.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with serve.embedded_clickhouse(exclusive=False), draft.open("wb") as file:
                if relational.pending() or migrations.pending():
                    raise Conflict(
                        "the data is an earlier release's; back it up with that, or start this one"
                    )
                migrations.require_finished_restore()
                with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                    _write(archive)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
    except OSError as error:
        raise InvalidRequest(f"cannot write {path}: {error.strerror}") from error


def _write(archive: ZipFile) -> None:
    """Copy the queue before ClickHouse, so that no span is missed while the consumer keeps running.

    A span that was accepted before the start is then in the queue, or else already in `spans`. A span that is
    stored meanwhile may be missing from the derived tables, so it is also written as a queued batch.
    """
    made_at, started_ns, counter = timezone.now(), time.time_ns(), itertools.count()
    generations = dict(Project.objects.values_list("id", "generation"))
    # An erasure that is still clearing the queue has not recorded what to delete. Once restored, it would
    # search half-deleted tables.
    if Erasure.objects.filter(state=Erasure.State.DEQUEUING).exists():
        raise Conflict("an erasure is about to delete; run the backup again shortly")
    relational_migrations, tables = records.dump(archive), backup_blocks.tables()

    def write_batch(project_id: int, payload: bytes, span_count: int = 0) -> None:
        archive.writestr(f"queue/{project_id}/{next(counter)}-{span_count or _span_count(payload)}", payload)

    for project_id in generations:
        queue.get().rewrite(project_id, partial(write_batch, project_id))  # only reads: the edit returns None
        for table, columns in tables.items():
            for block in backup_blocks.read(project_id, table, columns):
                archive.writestr(f"clickhouse/{project_id}/{table}/{next(counter)}", block)
        for batch in stored_spans.batches_stored_since(project_id, started_ns - MAX_CLOCK_SKEW_NS):
            write_batch(project_id, *batch)
    if dict(Project.objects.filter(id__in=generations).values_list("id", "generation")) != generations:
        raise Conflict("an erasure or reprocessing began during the backup; run it again")
    manifest = Manifest(FORMAT, made_at, relational_migrations, migrations.available(), tables)
    archive.writestr(MANIFEST, msgspec.json.encode(manifest))


def _span_count(payload: bytes) -> int:
    try:
        return len(msgspec.msgpack.decode(payload, type=list[msgspec.Raw]))
    except msgspec.DecodeError:  # a parked batch may be undecodable
        return 1


def restore(path: Path, *, replace: bool) -> Manifest:
    """Fill the databases and the queue from a backup. They must be empty unless `replace` is set."""
    try:
        archive = ZipFile(path)
    except (OSError, BadZipFile) as error:
        reason = getattr(error, "strerror", "") or error
        raise InvalidRequest(f"cannot read {path} as a backup: {reason}") from error
    with archive:
        manifest = _verify(archive)
        with serve.embedded_clickhouse(exclusive=True):
            app_migrations = records.installed_migrations(manifest.migrations)
            if not replace and (relational.exists() or not migrations.is_empty()):
                raise Conflict("this installation is not empty; --replace deletes all its data first")
            with relational.migration_lock(), migrations.recreate_for_restore(manifest.clickhouse_migrations):
                records.drop()
                queue.get().clear()
                records.load(archive, app_migrations)
                for (project, table, _), block in _members(archive, "clickhouse"):
                    backup_blocks.write(int(project), table, manifest.columns[table], block)
                for (project, name), payload in _members(archive, "queue"):  # a name is NUMBER-SPAN_COUNT
                    queue.get(unbounded=True).put(int(project), [(payload, int(name.partition("-")[2]))])
            relational.migrate()
            migrations.migrate()
    return manifest


def _verify(archive: ZipFile) -> Manifest:
    """Check the whole file and return its manifest, before any data is deleted to make way for it."""
    try:
        if damaged_member := archive.testzip():
            raise BadZipFile(f"{damaged_member} fails its checksum")
        fields = msgspec.json.decode(archive.read(MANIFEST), type=dict)
        if fields["format"] != FORMAT or set(fields["clickhouse_migrations"]) - set(migrations.available()):
            raise Conflict("the backup was made by a newer SkillOps; upgrade this one")
        return msgspec.convert(fields, Manifest)
    except (BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise InvalidRequest(f"{archive.filename} is damaged, or is no backup: {error}") from error


def _members(archive: ZipFile, folder: str) -> Iterator[tuple[list[str], bytes]]:
    """The path below `folder`, as a list of its parts, and the content of each member in that folder."""
    for name in archive.namelist():
        top_folder, *path_parts = name.split("/")
        if top_folder == folder:
            yield path_parts, archive.read(name)
