"""When a store is down, every page and API route says which one."""

from contextlib import contextmanager
from itertools import count, product

import pytest
from django.db import InterfaceError, OperationalError, connection, transaction
from django.test import Client

from skillops.accounts import invitations, users
from skillops.accounts.roles import Actor
from tests.support.other_project import OtherProject
from tests.support.routes import ask

pytestmark = pytest.mark.slow

DATABASE = "The database is not answering."


@pytest.fixture
def rows(admin):
    """URLs of objects that exist, so that a page reaches its queries and does not stop at a 404."""
    return OtherProject(admin).rows


@contextmanager
def database_fails(error, after=0):
    """Make the database fail after `after` statements. Yields the list of refused statements."""
    seen, refused = count(), []

    def execute(run, sql, *rest):
        if "SAVEPOINT" in sql or next(seen) < after:
            return run(sql, *rest)
        refused.append(sql)
        raise error("connection to db.internal is closed")

    with transaction.atomic(), connection.execute_wrapper(execute):
        yield refused
        transaction.set_rollback(True)


def says(answer, text):
    return answer.status_code == 503 and text in answer.body and answer["Retry-After"] == "5"


def test_without_the_database_every_route_says_so_in_its_own_format(admin, rows):
    link = users.password_link(admin.user).split("/", 3)[3]
    visits = [
        (admin.browser if path.startswith("/p/") else admin.api, method, path) for method, path, *_ in rows
    ]
    visits += [(admin.browser, "GET", "/"), (admin.browser, "GET", "/password")]
    visits += [(admin.browser, "POST", "/sign-out")]
    visits += [(Client(), "GET", path) for path in ("/sign-in", "/join/key", f"/{link}")]

    for error, (client, method, path) in product((OperationalError, InterfaceError), visits):
        with database_fails(error):
            answer = ask(client, method, path)

        assert says(answer, DATABASE) and "db.internal" not in answer.body, (method, path)
        if client is admin.api:
            key = "errorDetails" if "ofrep" in path else "message" if "/api/v1" not in path else "detail"
            assert answer.json()[key] == DATABASE
        else:
            assert answer["Content-Type"].startswith("text/html")
    with database_fails(InterfaceError):
        assert Client().get("/readyz").status_code == 503
        assert Client().get("/healthz").status_code == 200


def test_the_database_may_fail_while_a_template_renders(admin, rows):
    refused = []

    def execute(run, sql, *rest):
        # The menu of projects is read by the template, after the view has done its work.
        if refused or ('FROM "accounts_project"' in sql and "LIMIT" not in sql):
            refused.append(sql)
            raise InterfaceError("connection already closed")
        return run(sql, *rest)

    for path in (path for _, path, *_ in rows if path.startswith("/p/")):
        refused.clear()
        with connection.execute_wrapper(execute):
            answer = ask(admin.browser, "GET", path)

        assert says(answer, DATABASE) if refused else "<html" not in answer.body, path


@pytest.mark.parametrize("error", [OperationalError, InterfaceError])
def test_the_database_may_fail_at_any_step_of_signing_in_or_joining(admin, error):
    admin.user.set_password("correct horse")
    admin.user.save()
    _, key = invitations.create(actor=Actor(admin.user, admin.project, "admin"), role="viewer")
    client = Client(raise_request_exception=False)
    forms = {
        "/sign-in": {"username": "admin", "password": "correct horse"},
        f"/join/{key}": {"username": "ann", "password1": "correct horse", "password2": "correct horse"},
    }

    for path, form in forms.items():
        for step in count():
            client.cookies.clear()
            with database_fails(error, after=step) as refused:
                answer = client.post(path, form)
            if not refused:
                break
            assert (answer.status_code, DATABASE in answer.text) == (503, True), refused[0]
        assert step > 5 and answer.status_code == 302


def test_an_outage_is_reported_to_htmx_requests_and_in_chinese(admin):
    with database_fails(OperationalError):
        part = admin.browser.get(admin.url("cost/users"), headers={"HX-Request": "true"})
        chinese = admin.browser.get(admin.url(), headers={"Accept-Language": "zh-CN"})

    assert DATABASE in part.text and "<html" not in part.text
    assert chinese.status_code == 503 and "数据库" in chinese.text


def test_without_clickhouse_each_page_and_route_works_or_names_it(admin, rows, clickhouse, settings):
    clickhouse.stop()
    try:
        answers = {
            path: ask(admin.browser, "GET", path, admin.project.slug)
            for method, path, _, ok in rows
            if method == "GET" and ok != 400 and "review/queue/" not in path
        }
    finally:
        clickhouse.start_and_wait()

    failed = {path for path, answer in answers.items() if answer.status_code != 200}
    reason = "ClickHouse cannot work" if settings.CLICKHOUSE_CLUSTER else "ClickHouse is not answering"
    assert [path for path in failed if not says(answers[path], reason)] == []
    assert {admin.url(page) for page in ("", "calls", "traces/t1")} <= failed
    assert not {admin.url(page) for page in ("rollouts/s", "changes", "settings/members")} & failed


def test_without_the_queue_each_page_names_it(admin, rows, settings, tmp_path):
    settings.DATA_DIR = tmp_path / "broken"
    (settings.DATA_DIR / "queue.sqlite3").mkdir(parents=True)

    for path in (path for _, path, *_ in rows if path.startswith("/p/")):
        answer = ask(admin.browser, "GET", path)

        assert answer.status_code < 300 or says(answer, "queue"), path
        assert "The queue is not answering" in answer.body or "<html" not in answer.body, path
