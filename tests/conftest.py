"""Fixtures that all tests share, and the rules that order the tests and mark the slow ones."""

import io
import itertools
import os
import shutil
import time

import psycopg
import pytest
import redis
from django.conf import settings as django_settings
from django.core.management import call_command
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from skillops.core.garbage_collection import collect_less_often
from tests.support import services
from tests.support.paths import SHARED_DATA
from tests.support.server import SharedServer

pytest_plugins = ["tests.support.webhooks"]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

LONGEST_FILES = ("test_faults", "test_backups", "test_example", "test_fuzz", "test_serve")  # to run
# A test that uses one of these fixtures is slow, since they start other programs.
SLOW_FIXTURES = {"server", "demo_server", "browser", "postgres_server", "redis_server"}
QUICK_END_TO_END_FILE = "test_rollout_journey"  # uses SLOW_FIXTURES too, but stays in `make test`
# The relational database is rolled back after each test, but ClickHouse is not: ids must never repeat.
_project_ids = itertools.count(1000)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Run the longest files first, and those that need a shared server last: an idle server uses CPU."""
    demo_files = {item.path for item in items if "demo_server" in item.fixturenames}
    for item in items:
        group = "demo" if item.path in demo_files else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
        if SLOW_FIXTURES.intersection(item.fixturenames) and item.path.stem != QUICK_END_TO_END_FILE:
            item.add_marker(pytest.mark.slow)
    yield  # xdist reads the groups, `-m` deselects, and pytest-django sorts by its own rule
    server_files = {item.path for item in items if {"server", "demo_server"}.intersection(item.fixturenames)}
    items.sort(
        key=lambda item: (
            item.path in server_files,
            item.path not in demo_files,
            item.path.stem not in LONGEST_FILES,
        )
    )
    collect_less_often()  # Python's garbage collector, not pytest's collection


@pytest.fixture(scope="session")
def redis_server():
    with services.Redis() as service:
        yield service


@pytest.fixture
def redis_url(redis_server):
    """An empty Redis."""
    with redis.Redis.from_url(redis_server.url) as client:
        client.flushall()
    return redis_server.url


@pytest.fixture(scope="session")
def postgres_server():
    with services.Postgres("-F") as service:  # -F turns fsync off
        yield service


@pytest.fixture
def postgres_url(postgres_server):
    """An empty PostgreSQL database."""
    name = f"test_{next(_project_ids)}"
    with psycopg.connect(postgres_server.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server.url.rpartition('/')[0]}/{name}"


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory, request):
    """The real embedded ClickHouse, shared by the tests of this process.

    Yields a process that a test may `stop()`, and then `start_and_wait()` for.
    """
    from skillops.core.errors import Unavailable
    from skillops.server import clickhouse_engine
    from skillops.server.supervisor import Child
    from skillops.storage.clickhouse import migrations

    if request.config.option.cluster:
        with services.cluster() as nodes:
            django_settings.CLICKHOUSE_URL, django_settings.CLICKHOUSE_CLUSTER = nodes[0].url, "main"
            migrations.migrate()
            nodes[1].start_and_wait = lambda: (nodes[1].start(), nodes[1].wait())
            yield nodes[1]
        return
    folder = tmp_path_factory.mktemp("clickhouse")
    django_settings.CLICKHOUSE_URL = clickhouse_engine.configure(folder, memory_bytes=2**32)
    child = Child("clickhouse", folder, keep_fds=[], grace_s=0)

    def start():
        child.start()
        while True:
            try:
                return migrations.migrate()
            except Unavailable:
                assert child.alive
                time.sleep(0.05)

    child.start_and_wait = start
    start()
    yield child
    child.stop()


@pytest.fixture
def make_project(db, clickhouse, settings, tmp_path):
    """A function that creates an empty project, with a slug such as shop-1000."""
    from skillops.accounts.models import Project

    settings.DATA_DIR = tmp_path  # a queue of the test's own
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

    def make(**fields):
        number = next(_project_ids)
        return Project.objects.create(id=number, name=f"Shop {number}", slug=f"shop-{number}", **fields)

    return make


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def member(project):
    """member("viewer") is a Member of the project, named after their role unless given a name."""
    from tests.support.members import Member

    return lambda role, name=None, project=project: Member(project, role, name or role)


@pytest.fixture
def admin(member):
    return member("admin")


@pytest.fixture
def ann(member):
    """An approver. With `bob`, one can propose a change and the other approve it."""
    return member("approver", "ann")


@pytest.fixture
def bob(member):
    return member("approver", "bob")


@pytest.fixture
def model(monkeypatch):
    """A fake language model on loopback, for evals."""
    from skillops.quality.evals import remote_router
    from tests.support.model_server import Model

    monkeypatch.setattr(remote_router, "FIRST_PAUSE_S", 0.001)
    server = Model()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def command(db, settings, tmp_path):
    """command("token", "list") runs a `skillops` command in this process, and returns what it printed."""
    settings.DATA_DIR = tmp_path

    def run(*arguments):
        stdout = io.StringIO()
        call_command(*arguments, stdout=stdout)
        return stdout.getvalue().removesuffix("\n")

    return run


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real `skillops serve`. Tests keep apart by using projects of their own."""
    with SharedServer(tmp_path_factory.mktemp("server"), env={"TZ": "Asia/Tokyo"}) as shared_server:
        yield shared_server
        admin_check_code = "print(User.objects.get(username='admin').has_credentials)"
        assert shared_server.shell(admin_check_code).strip() == "False", (
            "`admin` would approve in every test's project"
        )


@pytest.fixture(scope="session")
def demo_server(tmp_path_factory):
    """A real `skillops serve --demo`, ready once it has stored the demo's history with 3,000 traces."""
    with SharedServer(
        tmp_path_factory.mktemp("demo"), "--demo", env={"SKILLOPS_DEMO_TRACES": "3000"}
    ) as shared_server:
        shared_server.wait_for_output("demo is ready", timeout=180)
        yield shared_server


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)  # the default of 5 s would test the machine's speed
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def new_page(browser):
    """Opens pages in separate browser profiles, and fails the test if any logs a console error."""
    errors, contexts = [], []

    def open_page(locale="en-US"):
        contexts.append(browser.new_context(viewport={"width": 1280, "height": 900}, locale=locale))
        page = contexts[-1].new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
