"""Dumps and loads the relational database as JSON Lines, which work for both SQLite and PostgreSQL.

Django's fixtures would cut times to milliseconds, and load only into the models of the code that wrote them.
"""

import itertools
from collections.abc import Iterator
from typing import IO
from zipfile import ZipFile

import msgspec
from django.core.management.color import no_style
from django.db import connection, models, transaction
from django.db.migrations.executor import MigrationExecutor

from skillops.core.errors import Conflict

# Sessions are signed with the secret key, which is not backed up. The other rows are recreated as needed:
# `embedded.pulse` is the worker's heartbeat.
EXCLUDED_MODELS = {"sessions.session", "contenttypes.contenttype", "auth.permission", "embedded.pulse"}
CHUNK_ROWS = 500

Migrations = list[tuple[str, str]]  # each app's label and latest migration


def dump(archive: ZipFile) -> Migrations:
    """Write a consistent snapshot of the database, and return each app's latest migration."""
    executor = MigrationExecutor(connection)
    latest_migrations = executor.loader.graph.leaf_nodes()
    with connection.cursor() as cursor:
        # Not `atomic`, which in SQLite would take the write lock.
        is_postgres = connection.vendor == "postgresql"
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ" if is_postgres else "BEGIN DEFERRED")
        try:
            for model in _historical_models(executor, latest_migrations):
                names = [field.attname for field in model._meta.local_concrete_fields]
                with archive.open(_member_name(model), "w", force_zip64=True) as file:
                    for row in model._base_manager.order_by("pk").values(*names).iterator(CHUNK_ROWS):
                        file.write(msgspec.json.encode(row) + b"\n")
        finally:
            cursor.execute("ROLLBACK")
    return latest_migrations


def installed_migrations(migrations: Migrations) -> Migrations:
    """A backup's migrations for the apps that are installed here. Raises Conflict if one is unknown."""
    loader = MigrationExecutor(connection).loader
    installed = [(app, name) for app, name in migrations if app in loader.migrated_apps]
    if unknown := [f"{app}.{name}" for app, name in installed if (app, name) not in loader.graph.nodes]:
        raise Conflict(f"the backup was made by a newer SkillOps ({unknown[0]}); upgrade this one")
    return installed


def load(archive: ZipFile, migrations: Migrations) -> None:
    """Create the tables as of these migrations in an empty database, and fill them."""
    executor = MigrationExecutor(connection)
    executor.migrate(migrations)
    restored_models = list(_historical_models(executor, migrations))
    with transaction.atomic(), connection.cursor() as cursor:
        for model in restored_models:
            with archive.open(_member_name(model)) as file:
                rows = _read_rows(model, file)
                while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
                    model._base_manager.bulk_create(chunk)
        for statement in connection.ops.sequence_reset_sql(no_style(), restored_models):
            cursor.execute(statement)


def drop() -> None:
    with connection.schema_editor() as editor:
        for table in connection.introspection.table_names():
            editor.execute(editor.sql_delete_table % {"table": editor.quote_name(table)})
        if connection.vendor == "postgresql":
            editor.execute("DROP FUNCTION IF EXISTS audit_refuse")  # keeps the audit log append-only


def _historical_models(executor: MigrationExecutor, migrations: Migrations) -> Iterator[type[models.Model]]:
    """The models to back up, as they were at these migrations."""
    for model in executor.loader.project_state(migrations).apps.get_models(include_auto_created=True):
        if model._meta.label_lower not in EXCLUDED_MODELS and model._meta.can_migrate(connection):
            yield model


def _read_rows(model: type[models.Model], file: IO[bytes]) -> Iterator[models.Model]:
    fields = {field.attname: field for field in model._meta.local_concrete_fields}
    for field in fields.values():
        if isinstance(field, models.DateField):
            field.auto_now = field.auto_now_add = False  # safe, since the model is a throwaway copy
    for line in file:
        row = msgspec.json.decode(line)
        yield model(**{name: _field_value(fields[name], value) for name, value in row.items()})


def _field_value(field: models.Field, value: object) -> object:
    if value is None and isinstance(field, models.JSONField) and not field.null:
        return models.Value(None, models.JSONField())  # JSON's null, and not SQL's
    return None if value is None else field.to_python(value)


def _member_name(model: type[models.Model]) -> str:
    return f"records/{model._meta.label_lower}.jsonl"
