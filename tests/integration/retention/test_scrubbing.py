"""What is erased is off the disk: these search the files' bytes."""

import secrets
import sqlite3
from types import SimpleNamespace

import psycopg
import pytest
from django.db.utils import ConnectionHandler

from skillops.retention import vacuum
from skillops.settings.variables import env
from tests.support.retention import files_with

NOTES = [SimpleNamespace(_meta=SimpleNamespace(db_table=name)) for name in ("notes", "emptied")]


@pytest.fixture
def connect(django_db_blocker, monkeypatch):
    """Point the scrubbing at a database of its own, outside any transaction."""

    def to(settings):
        monkeypatch.setattr(vacuum, "connection", ConnectionHandler({"default": settings})["default"])

    with django_db_blocker.unblock():
        yield to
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


def test_sqlite_once_no_reader_is_in_the_way(connect, tmp_path, monkeypatch):
    marker, path = secrets.token_hex(12), tmp_path / "db.sqlite3"
    monkeypatch.setattr(vacuum, "LOCK_TIMEOUT_MS", 10)
    db, reader = (sqlite3.connect(path, isolation_level=None) for _ in range(2))
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF")
    fill(db, marker)
    reader.execute("BEGIN")
    reader.execute("SELECT * FROM notes").fetchall()
    delete(db)
    connect({"ENGINE": "django.db.backends.sqlite3", "NAME": path})
    assert not vacuum.scrub(NOTES)
    reader.close()
    assert files_with(tmp_path, marker.encode())
    assert vacuum.scrub(NOTES)
    assert db.execute("SELECT * FROM notes").fetchall() == [("kept",)]
    assert files_with(tmp_path, marker.encode()) == []
    db.close()


def test_postgresql_once_no_older_transaction_sees_the_rows(
    connect, postgres_url, postgres_server, monkeypatch
):
    marker = secrets.token_hex(12)
    monkeypatch.setattr(vacuum, "LOCK_TIMEOUT_MS", 100)
    with psycopg.connect(postgres_url, autocommit=True) as db, psycopg.connect(postgres_url) as reader:
        number = db.execute("SELECT oid FROM pg_database WHERE datname = current_database()").fetchone()[0]

        def files():
            db.execute("CHECKPOINT")
            return files_with(postgres_server.folder / "data" / "base" / str(number), marker.encode())

        fill(db, marker)
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")
        delete(db)
        db.execute("CREATE TABLE lifetime_erasure AS SELECT 'scrubbing' AS state")
        connect(env.db_url_config(postgres_url))
        assert not vacuum.scrub(NOTES)
        reader.commit()
        reader.execute("SELECT * FROM notes")  # a later one only holds a lock
        assert not vacuum.scrub(NOTES)
        reader.commit()
        assert files()
        assert vacuum.scrub(NOTES)
        assert files() == []
        assert db.execute("SELECT * FROM notes").fetchall() == [("kept",)]
