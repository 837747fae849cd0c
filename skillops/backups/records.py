"""The relational database as JSON Lines, which SQLite and PostgreSQL can both read back.

Django's own fixtures cut times to milliseconds, and load only into the models of the code that wrote them.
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

# Sessions are signed with the secret key, which stays behind; Django makes the others itself.
LEFT_OUT = {"sessions.session", "contenttypes.contenttype", "auth.permission", "embedded.pulse"}
ROWS_AT_ONCE = 500

Migrations = list[tuple[str, str]]


def dump(archive: ZipFile) -> Migrations:
    """Write one moment of the database, and return the migrations that it has."""
    executor = MigrationExecutor(connection)
    leaves = executor.loader.graph.leaf_nodes()
    with connection.cursor() as cursor:
        # Not `atomic`, which in SQLite would take the write lock.
        postgres = connection.vendor == "postgresql"
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ" if postgres else "BEGIN DEFERRED")
        try:
            for model in _models(executor, leaves):
                names = [field.attname for field in model._meta.local_concrete_fields]
                with archive.open(_member(model), "w", force_zip64=True) as file:
                    for row in model._base_manager.order_by("pk").values(*names).iterator(ROWS_AT_ONCE):
                        file.write(msgspec.json.encode(row) + b"\n")
        finally:
            cursor.execute("ROLLBACK")
    return leaves


def known(migrations: Migrations) -> Migrations:
    """Those of the apps that are installed here."""
    loader = MigrationExecutor(connection).loader
    ours = [(app, name) for app, name in migrations if app in loader.migrated_apps]
    if newer := [f"{app}.{name}" for app, name in ours if (app, name) not in loader.graph.nodes]:
        raise Conflict(f"the backup was made by a newer SkillOps ({newer[0]}); upgrade this one")
    return ours


def load(archive: ZipFile, migrations: Migrations) -> None:
    """Into a database without tables."""
    executor = MigrationExecutor(connection)
    executor.migrate(migrations)
    filled = list(_models(executor, migrations))
    with transaction.atomic(), connection.cursor() as cursor:
        for model in filled:
            with archive.open(_member(model)) as file:
                rows = _rows(model, file)
                while batch := list(itertools.islice(rows, ROWS_AT_ONCE)):
                    model._base_manager.bulk_create(batch)
        for statement in connection.ops.sequence_reset_sql(no_style(), filled):
            cursor.execute(statement)


def drop() -> None:
    with connection.schema_editor() as editor:
        for table in connection.introspection.table_names():
            editor.execute(editor.sql_delete_table % {"table": editor.quote_name(table)})
        if connection.vendor == "postgresql":
            editor.execute("DROP FUNCTION IF EXISTS audit_refuse")


def _models(executor: MigrationExecutor, migrations: Migrations) -> Iterator[type[models.Model]]:
    """As they were at those migrations."""
    for model in executor.loader.project_state(migrations).apps.get_models(include_auto_created=True):
        if model._meta.label_lower not in LEFT_OUT and model._meta.can_migrate(connection):
            yield model


def _rows(model: type[models.Model], file: IO[bytes]) -> Iterator[models.Model]:
    fields = {field.attname: field for field in model._meta.local_concrete_fields}
    for field in fields.values():
        if isinstance(field, models.DateField):
            field.auto_now = field.auto_now_add = False  # safe, since the model is a throwaway copy
    for line in file:
        row = msgspec.json.decode(line)
        yield model(**{name: _value(fields[name], value) for name, value in row.items()})


def _value(field: models.Field, value: object) -> object:
    if value is None and isinstance(field, models.JSONField) and not field.null:
        return models.Value(None, models.JSONField())
    return None if value is None else field.to_python(value)


def _member(model: type[models.Model]) -> str:
    return f"records/{model._meta.label_lower}.jsonl"
