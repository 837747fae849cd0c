"""Scrubbing removes deleted rows from the disk. These tests search the bytes of the database's files."""

import secrets
import sqlite3
from types import SimpleNamespace

import psycopg
import pytest
from django.db.utils import ConnectionHandler

from skillops.retention import vacuum
from skillops.settings.variables import env
from tests.support.retention import files_with

# Stand-ins for the models of two tables: one keeps a row, and the other is emptied.
MODELS = [SimpleNamespace(_meta=SimpleNamespace(db_table=name)) for name in ("notes", "emptied")]


@pytest.fixture
def connect(django_db_blocker, monkeypatch):
    """A function that points `vacuum` at a separate database, outside the test's transaction."""

    def connect_to(settings):
        monkeypatch.setattr(vacuum, "connection", ConnectionHandler({"default": settings})["default"])

    with django_db_blocker.unblock():
        yield connect_to
        vacuum.connection.close()


def fill(db, marker):
    for table in ("notes", "emptied"):
        db.execute(f"CREATE TABLE {table} (said text)")
        db.execute(f"CREATE INDEX by_{table} ON {table} (said)")
        db.execute(f"INSERT INTO {table} VALUES ('{marker}'), ('{marker}')")
    db.execute("INSERT INTO notes VALUES ('kept')")
    db.execute("ANALYZE")


def delete(db):
    db.execute("DELETE FROM notes WHERE said != 'kept'")
    db.execute("DELETE FROM emptied")


def test_sqlite_is_scrubbed_once_no_reader_is_in_the_way(connect, tmp_path, monkeypatch):
    marker, path = secrets.token_hex(12), tmp_path / "db.sqlite3"
    monkeypatch.setattr(vacuum, "LOCK_TIMEOUT_MS", 10)
    db, reader = (sqlite3.connect(path, isolation_level=None) for _ in range(2))
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF")
    fill(db, marker)
    reader.execute("BEGIN")
    reader.execute("SELECT * FROM notes").fetchall()
    delete(db)
    connect({"ENGINE": "django.db.backends.sqlite3", "NAME": path})
    assert not vacuum.scrub(MODELS)
    reader.close()
    assert files_with(tmp_path, marker.encode())
    assert vacuum.scrub(MODELS)
    assert db.execute("SELECT * FROM notes").fetchall() == [("kept",)]
    assert files_with(tmp_path, marker.encode()) == []
    db.close()


def test_postgresql_is_scrubbed_once_no_older_transaction_sees_the_rows(
    connect, postgres_url, postgres_server, monkeypatch
):
    marker = secrets.token_hex(12)
    monkeypatch.setattr(vacuum, "LOCK_TIMEOUT_MS", 100)
    with psycopg.connect(postgres_url, autocommit=True) as db, psycopg.connect(postgres_url) as reader:
        database_oid = db.execute(
            "SELECT oid FROM pg_database WHERE datname = current_database()"
        ).fetchone()[0]

        def files_with_marker():
            db.execute("CHECKPOINT")
            return files_with(postgres_server.folder / "data" / "base" / str(database_oid), marker.encode())

        fill(db, marker)
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")
        delete(db)
        # The `Erasure` model's table. Scrubbing waits for transactions that are older than this row.
        db.execute("CREATE TABLE lifetime_erasure AS SELECT 'scrubbing' AS state")
        connect(env.db_url_config(postgres_url))
        assert not vacuum.scrub(MODELS)
        reader.commit()
        reader.execute("SELECT * FROM notes")  # a newer transaction blocks the rewrite only by its lock
        assert not vacuum.scrub(MODELS)
        reader.commit()
        assert files_with_marker()
        assert vacuum.scrub(MODELS)
        assert files_with_marker() == []
        assert db.execute("SELECT * FROM notes").fetchall() == [("kept",)]
