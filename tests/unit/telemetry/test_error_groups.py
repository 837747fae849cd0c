import pytest

from skillops.telemetry.failures import error_group


@pytest.mark.parametrize(
    ("message", "expected_group"),
    [
        ("订单「甲乙」不存在", "订单…不存在"),
        ("商品‘红茶’库存不足，剩余３件", "商品…库存不足，剩余…件"),
        ("订单A1、B2、C3已发货", "订单…已发货"),
        ("超时（3000ms）", "超时（…）"),
        ("limit 1,000.50 exceeded", "limit … exceeded"),
        ("closed at 2026-12-25 09:30:00+08:00", "closed at …"),
        ("id deadbeef-cafe-face-abcd-1234567890ab gone", "id … gone"),
        ("no account for li@example.com", "no account for …"),
        ("can't find 'Oslo', sorry", "can't find …, sorry"),
        ("ValueError:42", "ValueError:…"),
        ("order_id:A17 is locked", "order_id:… is locked"),
        ("HTTP 503 from https://api.example.com/o/abc?x=y", "HTTP 503 from https://api.example.com/…"),
        ("上游状态码：502，耗时80ms", "上游状态码：502，耗时…"),
        ('{"error":"out of stock","sku":"tea"}', '{"error":"out of stock","sku":…}'),
        ('{\n  "error": "order 7 is gone",\n  "id": 3\n}', '{ "error": "order … is gone", "id": … }'),
        ("Error code: 429 - {'message': 'Slow down'}", "Error code: 429 - {'message': 'Slow down'}"),
        (
            'Traceback (most recent call last):\n  File "a.py", line 3\n    f()\nValueError: bad 3\nmore',
            "ValueError: bad …",
        ),
        ("first line 1\nsecond line", "first line …"),
        ("40417", "CODE"),
    ],
)
def test_a_group_keeps_the_cause_and_drops_the_details(message, expected_group):
    assert error_group("CODE", message) == expected_group
