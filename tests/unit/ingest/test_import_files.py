"""Files as people save them."""

import gzip
import io
import json

import pytest

from ingest.importer import files

A, B = ({"span_id": name, "context": '北京 "[{\u2028'} for name in "ab")
ONE, TWO = (json.dumps(record, ensure_ascii=False) for record in (A, B))


def read(data, name="log"):
    values = files.read_values(io.BytesIO(data if isinstance(data, bytes) else data.encode()), name)
    return [(place.line, record) for value in values for place, record in files.split_records(value, name)]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (f"{ONE}\n{TWO}", 1, 2),
        (f"\ufeff\r\n{ONE}\r\n \r\n\ufeff{TWO}\r\n", 2, 4),
        (f"{ONE}\r{TWO}\r", 1, 1),
        (f"[\n{ONE},\n{TWO}\n]", 2, 3),
        (f"[{ONE},\n{TWO}]", 1, 2),
        (f"[\n{ONE}\n,\n{TWO}\n]", 2, 4),
        (f'{{"meta": [{{}}], "events": [\n{ONE},\n{TWO}\n]}}', 2, 3),
        (json.dumps([A, B], indent=2), 2, 6),
        (json.dumps(A, indent=2) + "\n" + json.dumps(B, indent=2), 1, 5),
    ],
)
def test_every_layout_gives_the_same_records(text, first, second):
    assert read(text) == read(gzip.compress(text.encode()), "log.GZ") == [(first, A), (second, B)]


@pytest.mark.parametrize("bad", [b"[INFO] started", b'{"a": [', b'{"a": "cut', '{"a": "北京"}'.encode("gbk")])
def test_a_bad_first_line_costs_only_itself(bad):
    assert read(bad + f"\n{ONE}\n{TWO}\n".encode())[1:] == [(2, A), (3, B)]


def test_a_syntax_error_in_a_document_has_its_line():
    [(line, error)] = read('\n[\n {"a": 1},\n {"a" 2}\n]')
    assert (line, "not valid JSON" in str(error)) == (4, True)


def test_an_archive_under_another_name_says_what_it_is():
    [(_, error)] = read(gzip.compress(ONE.encode(), mtime=0), "log.jsonl")
    assert "end its name with .gz" in str(error)


def test_a_cut_archive_keeps_its_whole_lines():
    *whole, (_, error) = read(gzip.compress(f"{ONE}\n{TWO}\n".encode())[:-4], "log.gz")
    assert (whole, "not valid gzip" in str(error)) == ([(1, A), (2, B)], True)


@pytest.mark.parametrize("text", ["[" + "1," * 100, "[\n" + "1,\n" * 100])
def test_a_value_over_the_limit_is_refused(text, monkeypatch):
    monkeypatch.setattr(files, "MAX_VALUE_BYTES", 100)
    assert "is larger than" in str(read(text)[0][1])
