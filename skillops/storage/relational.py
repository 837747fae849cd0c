"""Checks and applies the migrations of the relational database, and keeps queries within its limits."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from skillops.core import datadir, locks
from skillops.core.errors import Conflict

T = TypeVar("T")

MAX_QUERY_VALUES = 5000


def query_batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split the values into chunks for an `__in` filter, since SQLite limits the values in one query."""
    return (values[first : first + MAX_QUERY_VALUES] for first in range(0, len(values), MAX_QUERY_VALUES))


def migration_lock() -> AbstractContextManager[bool]:
    """The lock to hold while migrating, since two commands or machines may open a new database at once."""
    return locks.exclusive("migrate", wait=True)


def exists() -> bool:
    if connection.vendor == "sqlite" and not settings.DATA_DIR.is_dir():
        return False
    return bool(connection.introspection.table_names())


def pending() -> list[str]:
    """The migrations that are not applied yet. Raises Conflict if a newer release migrated the database."""
    executor = MigrationExecutor(connection)
    loader = executor.loader
    # The settings decide which apps are installed, so the migrations of other apps are ignored.
    unknown_keys = set(loader.applied_migrations) - set(loader.graph.nodes)
    if newer_names := sorted(f"{app}.{name}" for app, name in unknown_keys if app in loader.migrated_apps):
        raise Conflict(f"the data was written by a newer SkillOps ({newer_names[-1]}); upgrade this one")
    return [str(migration) for migration, _ in executor.migration_plan(loader.graph.leaf_nodes())]


def migrate() -> None:
    datadir.create(settings.DATA_DIR)
    with migration_lock():
        if pending():
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
