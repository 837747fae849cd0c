"""Making a backup beside a running server."""

import itertools
import os
import tempfile
import time
import zlib
from collections.abc import Iterator
from datetime import datetime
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
from skillops.storage.clickhouse import backup_blocks
from skillops.storage.clickhouse import migrations as schema
from skillops.telemetry import stored_spans

FORMAT = 1
MANIFEST = "manifest.json"


class Manifest(msgspec.Struct):
    format: int
    made_at: datetime
    # Restoring builds these versions of the schemas, fills them, and then migrates as an upgrade would.
    migrations: list[tuple[str, str]]
    clickhouse_migrations: list[str]
    columns: dict[str, list[tuple[str, str]]]


# How far a worker's clock may be behind this machine's.
SKEW_NS = 10 * 10**9


def save(path: Path) -> None:
    if path.exists():
        raise Conflict(f"{path} exists; choose another name")
    if not relational.exists():
        raise NotFound("there is nothing to back up; check SKILLOPS_DATA_DIR or SKILLOPS_DATABASE_URL")
    try:
        # The name appears only once the file is whole.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with serve.embedded_clickhouse(alone=False), draft.open("wb") as file:
                if relational.pending() or schema.pending():
                    raise Conflict(
                        "the data is an earlier release's; back it up with that, or start this one"
                    )
                schema.require_finished_restore()
                with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                    _write(archive)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
    except OSError as error:
        raise InvalidRequest(f"cannot write {path}: {error.strerror}") from error


def _write(archive: ZipFile) -> None:
    """The order makes the copy whole although the drain goes on.

    A span that was accepted before the start is in the queue, or else in `spans`, which is copied later. A
    span that is stored meanwhile may be missing from the derived tables, so it is queued for the restore too.
    """
    made_at, started_ns, numbers = timezone.now(), time.time_ns(), itertools.count()
    generations = dict(Project.objects.values_list("id", "generation"))
    # It has yet to note what to delete, and once restored it would look for that in half-deleted tables.
    if Erasure.objects.filter(state=Erasure.State.DEQUEUING).exists():
        raise Conflict("an erasure is about to delete; run the backup again shortly")
    migrations, tables = records.dump(archive), backup_blocks.tables()
    for project_id in generations:

        def keep(payload: bytes, span_count: int = 0, project_id: int = project_id) -> None:
            archive.writestr(
                f"queue/{project_id}/{next(numbers)}-{span_count or _span_count(payload)}", payload
            )

        queue.get().rewrite(project_id, keep)
        for table, columns in tables.items():
            for block in backup_blocks.read(project_id, table, columns):
                archive.writestr(f"clickhouse/{project_id}/{table}/{next(numbers)}", block)
        for batch in stored_spans.batches_stored_since(project_id, started_ns - SKEW_NS):
            keep(*batch)
    if dict(Project.objects.filter(id__in=generations).values_list("id", "generation")) != generations:
        raise Conflict("an erasure or a resettlement began during the backup; run it again")
    manifest = Manifest(FORMAT, made_at, migrations, schema.available(), tables)
    archive.writestr(MANIFEST, msgspec.json.encode(manifest))


def _span_count(payload: bytes) -> int:
    try:
        return len(msgspec.msgpack.decode(payload, type=list[msgspec.Raw]))
    except msgspec.DecodeError:  # which is why it was parked
        return 1


def restore(path: Path, *, replace: bool) -> Manifest:
    try:
        archive = ZipFile(path)
    except (OSError, BadZipFile) as error:
        raise InvalidRequest(
            f"cannot read {path} as a backup: {getattr(error, 'strerror', '') or error}"
        ) from error
    with archive:
        manifest = _checked(archive)
        with serve.embedded_clickhouse(alone=True):
            migrations = records.known(manifest.migrations)
            if not replace and (relational.exists() or not schema.is_empty()):
                raise Conflict("this installation is not empty; --replace deletes all its data first")
            with relational.migration_lock(), schema.recreate_for_restore(manifest.clickhouse_migrations):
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


def _checked(archive: ZipFile) -> Manifest:
    """Read the whole file once, before anything is deleted for it."""
    try:
        if damaged := archive.testzip():
            raise BadZipFile(f"{damaged} fails its checksum")
        fields = msgspec.json.decode(archive.read(MANIFEST), type=dict)
        if fields["format"] != FORMAT or set(fields["clickhouse_migrations"]) - set(schema.available()):
            raise Conflict("the backup was made by a newer SkillOps; upgrade this one")
        return msgspec.convert(fields, Manifest)
    except (BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise InvalidRequest(f"{archive.filename} is damaged, or is no backup: {error}") from error


def _members(archive: ZipFile, folder: str) -> Iterator[tuple[list[str], bytes]]:
    for name in archive.namelist():
        first, *rest = name.split("/")
        if first == folder:
            yield rest, archive.read(name)
