"""Bringing the relational database up to date."""

from contextlib import AbstractContextManager

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from skillops.core import datadir, locks
from skillops.core.errors import Conflict


def migration_lock() -> AbstractContextManager[bool]:
    """`serve` and `token create`, or two machines, may both be the first to open a database."""
    return locks.exclusive("migrate", wait=True)


def exists() -> bool:
    if connection.vendor == "sqlite" and not settings.DATA_DIR.is_dir():
        return False
    return bool(connection.introspection.table_names())


def pending() -> bool:
    executor = MigrationExecutor(connection)
    loader = executor.loader
    # Apps come and go with settings, so only an installed app's migrations say anything.
    unknown = set(loader.applied_migrations) - set(loader.graph.nodes)
    if newer := sorted(f"{app}.{name}" for app, name in unknown if app in loader.migrated_apps):
        raise Conflict(f"the data was written by a newer SkillOps ({newer[-1]}); upgrade this one")
    return bool(executor.migration_plan(loader.graph.leaf_nodes()))


def migrate() -> None:
    datadir.create(settings.DATA_DIR)
    with migration_lock():
        if pending():
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
