"""What SQLite stores must not fail on PostgreSQL."""

import json

import pytest
from django.db.utils import ConnectionHandler, DataError
from environ import Env
from psycopg.types.json import Jsonb

from skillops.api.rendering import handle_error


@pytest.fixture
def cursor(postgres_url, django_db_blocker):
    database = Env.db_url_config(postgres_url) | {"ENGINE": "skillops.storage.postgres"}
    connection = ConnectionHandler({"default": database})["default"]
    with django_db_blocker.unblock():
        yield connection.cursor()
        connection.close()


def test_nul_and_lone_surrogates_are_stored_and_found(cursor):
    unstorable_text, stored_text = "a\0\ud83d\\u0000", "a␀\ufffd\\u0000"
    cursor.execute("CREATE TABLE notes (text text, texts text[], data jsonb)")
    cursor.executemany(
        "INSERT INTO notes VALUES (%s, %s, %s)",
        [(unstorable_text, [unstorable_text], Jsonb({unstorable_text: [unstorable_text, 1]}))],
    )
    cursor.execute("SELECT * FROM notes WHERE text = %s", [unstorable_text])
    text, texts, data = cursor.fetchone()
    assert (text, texts, json.loads(data)) == (stored_text, [stored_text], {stored_text: [stored_text, 1]})


@pytest.mark.parametrize("row", [("long", 1), ("a", 2**31)])
def test_a_value_too_large_for_its_column_is_a_400(cursor, row):
    cursor.execute("CREATE TABLE notes (text varchar(3), number integer)")
    with pytest.raises(DataError) as raised:
        cursor.execute("INSERT INTO notes VALUES (%s, %s)", row)
    assert handle_error(raised.value, {}).status_code == 400
