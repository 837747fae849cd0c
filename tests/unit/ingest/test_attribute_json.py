"""The fast path of `parse_if_json` gives what the lenient parser gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest.common import json_text

JSON_FRAGMENTS = [
    *'[]{}:," \n-019.eE',
    "null",
    "NaN",
    "天",
    "\\u4e2d",
    "\\ud83d",
    "\\ude00",
    '"a":',
    "9" * 30,
]
EDGE_CASES = [
    "",
    "-0",
    "1.10",
    "1e400",
    "1e" + "9" * 30,
    "9" * 5000,
    "[" * 5000 + "]" * 5000,
    '{"a":1,"a":2}',
    7,
    None,
]


def parse_leniently(value):
    try:
        return json_text.loads(value) if isinstance(value, str) else value
    except json_text.NotJSON:
        return value


@pytest.mark.parametrize("value", EDGE_CASES, ids=lambda value: str(value)[:14])
def test_both_parsers_agree_on_edge_cases(value):
    assert json_text.dumps(json_text.parse_if_json(value)) == json_text.dumps(parse_leniently(value))


@given(
    st.lists(st.sampled_from(JSON_FRAGMENTS), max_size=8).map("".join),
    st.sampled_from(["%s", '"%s"', "[%s]"]),
)
def test_both_parsers_agree_on_any_text(text, template):
    assert repr(json_text.parse_if_json(template % text)) == repr(parse_leniently(template % text))
