"""When a store is down, every page and API route says which store."""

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

DATABASE_DOWN = "The database is not answering."


@pytest.fixture
def routes(admin):
    """Each route as (method, path, who may use it, success status), with the objects that its path names."""
    return OtherProject(admin).rows


@contextmanager
def database_fails(error, after=0):
    """Make the database fail after `after` statements. Yields the list of refused statements."""
    statement_numbers, refused_sql = count(), []

    def execute(run, sql, *rest):
        if "SAVEPOINT" in sql or next(statement_numbers) < after:
            return run(sql, *rest)
        refused_sql.append(sql)
        raise error("connection to db.internal is closed")

    with transaction.atomic(), connection.execute_wrapper(execute):
        yield refused_sql
        transaction.set_rollback(True)


def is_outage_response(answer, text):
    return answer.status_code == 503 and text in answer.body and answer["Retry-After"] == "5"


def test_without_the_database_every_route_says_so_in_its_own_format(admin, routes):
    password_path = users.password_link(admin.user).split("/", 3)[3]
    requests = [
        (admin.browser if path.startswith("/p/") else admin.api, method, path) for method, path, *_ in routes
    ]
    requests += [(admin.browser, "GET", "/"), (admin.browser, "GET", "/password")]
    requests += [(admin.browser, "POST", "/sign-out")]
    requests += [(Client(), "GET", path) for path in ("/sign-in", "/join/key", f"/{password_path}")]

    for error, (client, method, path) in product((OperationalError, InterfaceError), requests):
        with database_fails(error):
            answer = ask(client, method, path)

        assert is_outage_response(answer, DATABASE_DOWN) and "db.internal" not in answer.body, (method, path)
        if client is admin.api:
            key = "errorDetails" if "ofrep" in path else "message" if "/api/v1" not in path else "detail"
            assert answer.json()[key] == DATABASE_DOWN
        else:
            assert answer["Content-Type"].startswith("text/html")
    with database_fails(InterfaceError):
        assert Client().get("/readyz").status_code == 503
        assert Client().get("/healthz").status_code == 200


def test_the_database_may_fail_while_a_template_renders(admin, routes):
    refused_sql = []

    def execute(run, sql, *rest):
        # The menu of projects is read by the template, after the view has done its work.
        if refused_sql or ('FROM "accounts_project"' in sql and "LIMIT" not in sql):
            refused_sql.append(sql)
            raise InterfaceError("connection already closed")
        return run(sql, *rest)

    for path in (path for _, path, *_ in routes if path.startswith("/p/")):
        refused_sql.clear()
        with connection.execute_wrapper(execute):
            answer = ask(admin.browser, "GET", path)

        assert is_outage_response(answer, DATABASE_DOWN) if refused_sql else "<html" not in answer.body, path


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
        for statement_count in count():
            client.cookies.clear()
            with database_fails(error, after=statement_count) as refused_sql:
                answer = client.post(path, form)
            if not refused_sql:
                break
            assert (answer.status_code, DATABASE_DOWN in answer.text) == (503, True), refused_sql[0]
        assert statement_count > 5 and answer.status_code == 302


def test_an_outage_is_reported_to_htmx_requests_and_in_chinese(admin):
    with database_fails(OperationalError):
        htmx_response = admin.browser.get(admin.url("cost/users"), headers={"HX-Request": "true"})
        chinese_response = admin.browser.get(admin.url(), headers={"Accept-Language": "zh-CN"})

    assert DATABASE_DOWN in htmx_response.text and "<html" not in htmx_response.text
    assert chinese_response.status_code == 503 and "数据库" in chinese_response.text


def test_without_clickhouse_each_page_and_route_works_or_reports_the_outage(
    admin, routes, clickhouse, settings
):
    clickhouse.stop()
    try:
        answers = {
            path: ask(admin.browser, "GET", path, admin.project.slug)
            for method, path, _, success_status in routes
            if method == "GET" and success_status != 400 and "review/queue/" not in path
        }
    finally:
        clickhouse.start_and_wait()

    failed_paths = {path for path, answer in answers.items() if answer.status_code != 200}
    reason = "ClickHouse cannot work" if settings.CLICKHOUSE_CLUSTER else "ClickHouse is not answering"
    assert [path for path in failed_paths if not is_outage_response(answers[path], reason)] == []
    assert {admin.url(page) for page in ("", "calls", "traces/t1")} <= failed_paths
    assert not {admin.url(page) for page in ("rollouts/s", "changes", "settings/members")} & failed_paths


def test_without_the_queue_each_page_reports_the_outage(admin, routes, settings, tmp_path):
    settings.DATA_DIR = tmp_path / "broken"
    (settings.DATA_DIR / "queue.sqlite3").mkdir(parents=True)  # a folder where the queue's file belongs

    for path in (path for _, path, *_ in routes if path.startswith("/p/")):
        answer = ask(admin.browser, "GET", path)

        assert answer.status_code < 300 or is_outage_response(answer, "queue"), path
        assert "The queue is not answering" in answer.body or "<html" not in answer.body, path
