"""Start-up with external PostgreSQL, Redis and ClickHouse, where web, worker and beat run separately."""

from contextlib import suppress

from django.conf import settings

from skillops.accounts import addresses, projects, users
from skillops.core import datadir
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.settings.variables import env
from skillops.storage import queue, relational
from skillops.storage.clickhouse import migrations

VARIABLES = ("SKILLOPS_DATABASE_URL", "SKILLOPS_REDIS_URL", "SKILLOPS_CLICKHOUSE_URL", "SKILLOPS_SECRET_KEY")


def require_services() -> None:
    if missing := [name for name in VARIABLES if not env.str(name, "")]:
        raise InvalidRequest(f"set {', '.join(missing)}; without services, `skillops serve` runs everything")
    datadir.create(settings.DATA_DIR)
    with suppress(Unavailable):  # intake and governance work without ClickHouse
        migrations.require_finished_restore()


def prepare() -> str:
    """Migrate the databases, and return a message that says how to sign in."""
    require_services()
    relational.migrate()
    with relational.migration_lock():
        migrations.migrate()  # ClickHouse's migrations
        projects.get_or_create(projects.DEFAULT)
        admin = users.unclaimed_admin()  # the first superuser, until someone can sign in as one
    queue.get().backlog(0)  # fails if Redis cannot be reached; any project id would do
    if admin:
        return f"Sign in as “{admin}” (the link works once):\n  {users.password_link(admin)}"
    return f"The databases are up to date. Sign in at {addresses.base_url()}/sign-in"
