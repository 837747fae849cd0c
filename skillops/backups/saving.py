"""Making a backup beside a running server."""

import itertools
import os
import tempfile
import time
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from django.utils import timezone

from skillops.accounts.models import Project
from skillops.backups import layout, records
from skillops.core.errors import Conflict, InvalidRequest, NotFound
from skillops.embedded import server
from skillops.lifetime.models import Erasure
from skillops.storage import queue, relational
from skillops.storage.clickhouse import backup_blocks
from skillops.storage.clickhouse import migrations as schema
from skillops.telemetry import stored_spans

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
            with server.clickhouse(alone=False), draft.open("wb") as file:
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
            archive.writestr(f"queue/{project_id}/{next(numbers)}-{span_count or _count(payload)}", payload)

        queue.get().rewrite(project_id, keep)
        for table, columns in tables.items():
            for block in backup_blocks.read(project_id, table, columns):
                archive.writestr(f"clickhouse/{project_id}/{table}/{next(numbers)}", block)
        for batch in stored_spans.batches_stored_since(project_id, started_ns - SKEW_NS):
            keep(*batch)
    if dict(Project.objects.filter(id__in=generations).values_list("id", "generation")) != generations:
        raise Conflict("an erasure or a resettlement began during the backup; run it again")
    manifest = layout.Manifest(layout.FORMAT, made_at, migrations, schema.available(), tables)
    archive.writestr(layout.MANIFEST, msgspec.json.encode(manifest))


def _count(payload: bytes) -> int:
    try:
        return len(msgspec.msgpack.decode(payload, type=list[msgspec.Raw]))
    except msgspec.DecodeError:  # which is why it was parked
        return 1
