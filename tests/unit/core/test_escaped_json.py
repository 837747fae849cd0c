"""Escapes are decoded for readers only where the text is JSON. Other backslashes stay as they were sent."""

import json

import pytest

from skillops.core.escaped_json import readable

NOT_JSON = [
    r"D:\data\u2024\report.csv",
    r"C:\temp\u2024\report.csv",
    r"\\nas\u4e00\u2025",
    r"[\u4e00-\u9fa5]",
    r"^[\u4e00-\u9fa5\u3400-\u4dbf]+$",
    r"[\u3002\uff1b]",
    r'"[\u4e00-\u9fa5]" is the pattern',
    r'print("\u4f60\u597d")',
    r"what does \u4f60\u597d mean here?",
    r'{"path": "D:\data\u2024"}',
]


def nested(value, depth, **options):
    for _ in range(depth):
        value = json.dumps({"body": value}, **options)
    return value


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize("text", NOT_JSON)
def test_paths_patterns_and_code_are_read_as_sent(text, depth):
    assert readable(nested(text, depth)) == nested(text, depth)


@pytest.mark.parametrize("depth", range(1, 5))
def test_json_is_decoded_at_any_depth_and_stays_json(depth):
    text = '你好😀 é "x"\n' + r"D:\data\u2024 [\u4e00-\u9fa5]"
    assert readable(nested(text, depth)) == nested(text, depth, ensure_ascii=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'HTTP 500: {"msg": "\u5e93\u5b58"} from D:\u2024', r'HTTP 500: {"msg": "库存"} from D:\u2024'),
        (r'["\u4f60", 1.50]', '["你", 1.50]'),
        (r"\u67e5\u8be2\u8ba2\u5355 SO-1", "查询订单 SO-1"),
        (r'{"a": "\u4f60\u597d…[cut from 99 bytes]', '{"a": "你好…[cut from 99 bytes]'),
        (r'["\u4f60\u59…[cut from 99 bytes]', r'["你\u59…[cut from 99 bytes]'),
        (r'{"a": "\ud83d\u0022\u003c"}', '{"a": "\ufffd\\"<"}'),
    ],
)
def test_json_within_text_or_cut_short(text, expected):
    assert readable(text) == expected


@pytest.mark.parametrize("unit", ['{"', '{"a":', '"', "\\", '{"\\u4e00', "[", '{"a":"\\', '\\"'])
def test_a_long_repetition_is_read_to_its_end(unit):
    """A quadratic algorithm would not finish."""
    assert readable(unit * 100_000 + r' x "x {"a": "\u4f60"}').endswith(('"你"}', r'"\u4f60"}'))
