"""Reading records from files in the layouts, encodings and states of damage that people save them in."""

import gzip
import io
import json

import pytest

from ingest.importer import files

RECORD_A, RECORD_B = ({"span_id": name, "context": '北京 "[{\u2028'} for name in "ab")
JSON_A, JSON_B = (json.dumps(record, ensure_ascii=False) for record in (RECORD_A, RECORD_B))


def lines_and_records(data, name="log"):
    values = files.read_values(io.BytesIO(data if isinstance(data, bytes) else data.encode()), name)
    return [
        (location.line, record) for value in values for location, record in files.split_records(value, name)
    ]


@pytest.mark.parametrize(
    ("text", "line_a", "line_b"),
    [
        (f"{JSON_A}\n{JSON_B}", 1, 2),
        (f"\ufeff\r\n{JSON_A}\r\n \r\n\ufeff{JSON_B}\r\n", 2, 4),
        (f"{JSON_A}\r{JSON_B}\r", 1, 1),
        (f"[\n{JSON_A},\n{JSON_B}\n]", 2, 3),
        (f"[{JSON_A},\n{JSON_B}]", 1, 2),
        (f"[\n{JSON_A}\n,\n{JSON_B}\n]", 2, 4),
        (f'{{"meta": [{{}}], "events": [\n{JSON_A},\n{JSON_B}\n]}}', 2, 3),
        (json.dumps([RECORD_A, RECORD_B], indent=2), 2, 6),
        (json.dumps(RECORD_A, indent=2) + "\n" + json.dumps(RECORD_B, indent=2), 1, 5),
    ],
)
def test_every_layout_gives_the_same_records(text, line_a, line_b):
    assert (
        lines_and_records(text)
        == lines_and_records(gzip.compress(text.encode()), "log.GZ")
        == [(line_a, RECORD_A), (line_b, RECORD_B)]
    )


@pytest.mark.parametrize(
    "bad_line", [b"[INFO] started", b'{"a": [', b'{"a": "cut', '{"a": "北京"}'.encode("gbk")]
)
def test_a_bad_first_line_costs_only_itself(bad_line):
    assert lines_and_records(bad_line + f"\n{JSON_A}\n{JSON_B}\n".encode())[1:] == [
        (2, RECORD_A),
        (3, RECORD_B),
    ]


def test_a_syntax_error_in_a_document_has_its_line():
    [(line, error)] = lines_and_records('\n[\n {"a": 1},\n {"a" 2}\n]')
    assert (line, "not valid JSON" in str(error)) == (4, True)


def test_an_archive_under_another_name_says_what_it_is():
    [(_, error)] = lines_and_records(gzip.compress(JSON_A.encode(), mtime=0), "log.jsonl")
    assert "end its name with .gz" in str(error)


def test_a_cut_archive_keeps_its_whole_lines():
    *records, (_, error) = lines_and_records(gzip.compress(f"{JSON_A}\n{JSON_B}\n".encode())[:-4], "log.gz")
    assert (records, "not valid gzip" in str(error)) == ([(1, RECORD_A), (2, RECORD_B)], True)


@pytest.mark.parametrize("text", ["[" + "1," * 100, "[\n" + "1,\n" * 100])
def test_a_value_over_the_limit_is_refused(text, monkeypatch):
    monkeypatch.setattr(files, "MAX_VALUE_BYTES", 100)
    assert "is larger than" in str(lines_and_records(text)[0][1])
