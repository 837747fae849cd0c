"""Repairing and validating the params that a model wrote."""

import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillops_sdk import Caller, SkillError
from skillops_sdk.loading import definitions
from skillops_sdk.runtime import repair

YAML = """
parameters:
  type: object
  properties:
    id: {type: string}
    n: {type: integer}
    amount: {type: number}
    gift: {type: boolean}
    channel: {type: string, enum: [online, store]}
    channels: {type: array, items: {type: string, enum: [online, store]}}
    day: {type: string, format: date}
    at: {type: string, format: date-time}
    maybe: {anyOf: [{type: integer}, {type: "null"}]}
    lines: {type: array, items: {$ref: "#/$defs/line"}}
    pay: {oneOf: [{$ref: "#/$defs/card"}, {$ref: "#/$defs/bank"}]}
    notes: {type: object}
    user_id: {type: integer}
  $defs:
    line: {type: object, properties: {sku: {type: string}, qty: {type: integer, default: 1}}}
    card: {type: object, required: [last4], properties: {last4: {type: string}}}
    bank: {type: object, required: [iban], properties: {iban: {type: string}}}
aliases:
  channel: {线上: online, 门店: store}
  channels: {线上: online}
"""
# They have the same params. Only a read-only skill accepts text that was cut off.
WRITE_SKILL, READ_SKILL = (
    definitions.read(f"{YAML}idempotency: {kind}".encode(), "a") for kind in ("key", "read_only")
)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (None, {}),
        (" ", {}),
        ("{'id': 'A1', n: 2, gift: True,}", {"id": "A1", "n": 2, "gift": True}),
        ('好的：\n```json\n{"id": "a}{b"}\n```\nAnything else?', {"id": "a}{b"}),
        ('｛"id"："甲：乙，丙"，"n"：３｝', {"id": "甲：乙，丙", "n": 3}),
        ("{id: 北京市（东门）, amount: 1.10}", {"id": "北京市（东门）", "amount": 1.1}),
        (
            """{'id': "it's", "notes": {"a": "\\u4f60\\n" "b": None}}""",
            {"id": "it's", "notes": {"a": "你", "b": None}},
        ),
        ("{id: 007, n: 08}", {"id": "007", "n": 8}),
        (json.dumps('{"n": 1}'), {"n": 1}),
        (
            {"id": 10**22, "n": "１２", "amount": "1,299.50", "gift": "是"},
            {"id": str(10**22), "n": 12, "amount": 1299.5, "gift": True},
        ),
        (
            {"n": 3.0, "gift": "False", "maybe": "4", "amount": "5"},
            {"n": 3, "gift": False, "maybe": 4, "amount": 5},
        ),
        (
            {"id": "", "n": "", "gift": None, "maybe": None, "day": "", "channel": ""},
            {"id": "", "maybe": None},
        ),
        (
            {"channel": "线上", "channels": ["线上", " Store "]},
            {"channel": "online", "channels": ["online", "store"]},
        ),
        ({"channels": "线上"}, {"channels": ["online"]}),
        ({"day": "2026年3月1日"}, {"day": "2026-03-01"}),
        ({"day": 20260301}, {"day": "2026-03-01"}),
        ({"day": "2026/3/1 23:30"}, {"day": "2026-03-01"}),
        ({"at": "2026/3/1 9:30 +08:00"}, {"at": "2026-03-01T09:30:00+08:00"}),
        ({"lines": '[{"sku": 5, "price": 0}]', "admin": True}, {"lines": [{"sku": "5", "qty": 1}]}),
        (
            {"pay": {"iban": "DE1", "x": 1}, "notes": {"any": "thing"}},
            {"pay": {"iban": "DE1"}, "notes": {"any": "thing"}},
        ),
        ({"user_id": 1, "userId": 1}, {}),
    ],
)
def test_unambiguous_mistakes_are_repaired(raw, expected):
    assert json.dumps(repair(WRITE_SKILL, raw)) == json.dumps(expected)


def test_a_relative_day_uses_the_local_date():
    days = [datetime.now().astimezone().date() + timedelta(1)]
    repaired_day = repair(WRITE_SKILL, {"day": "明天"})["day"]
    assert repaired_day in map(str, [*days, datetime.now().astimezone().date() + timedelta(1)])


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ("refund it please", "not JSON"),
        ("[1]", "must be a JSON object"),
        ('{"amount": 10', "cut off"),
        ('{"n": 1} {"n": 2}', "several JSON objects"),
        ('{"n": 1}\n或者,\n{"n": 2}', "several JSON objects"),
        ('{"n": 1, "n": 2}', "give n twice"),
        *(
            (f'{{"amount": {sum_}}}', "change a value")
            for sum_ in ("1,000", "1，050", "1 000", "100 * 3", "- 5")
        ),
        *(
            (text, "change a value")
            for text in ("{id: 12:05}", "{id: 北京，朝阳, n: 1}", '{"id": "a}b', '{"lines": [1, 2, ...]}')
        ),
        ({"n": "10²"}, "n: "),
        ({"id": 1.10}, "id: "),
        ({"at": "明天 14:00-15:00"}, "at: "),
        ({"day": "2026-03-01 10:00 至 2026-03-05"}, "day: "),
        ({"n": "2.5"}, 'n: 2.5 is not of type "integer"|n: "2.5" is not'),
        ({"n": True}, "n: true is not"),
        ({"amount": "1,5"}, 'amount: "1,5" is not'),
        ({"id": 1.2345678901234567e19}, "id: .* is not"),
        ('{"amount": NaN}', "Out of range"),
        ({"gift": "maybe"}, "gift: "),
        ({"channel": "邮寄"}, 'channel: "邮寄" is not one of "online" or "store"'),
        ({"day": "03/04/2026"}, "day: "),
        ({"day": "2026-02-30"}, "day: "),
        ({"lines": [{"qty": "x"}]}, "lines.0.qty: "),
        ({"id": object()}, "cannot hold a object"),
        ({"id": "\ud800"}, "surrogate"),
        ('{"notes":' * 100_000, "nested too deeply"),
        ("{" + "a" * 20_000, "not JSON"),
        ("x" * 2**21, "longer than 1,048,576"),
    ],
    ids=lambda value: ascii(value)[:25],
)
def test_ambiguous_or_invalid_params_are_refused_with_the_cause(raw, message):
    with pytest.raises(SkillError, match=message) as raised:
        repair(WRITE_SKILL, raw)
    assert (raised.value.code, raised.value.error_class) == ("INVALID_PARAMS", "param")


def test_truncated_params_are_accepted_for_a_read_only_skill():
    assert repair(READ_SKILL, '{"id": "A1"') == {"id": "A1"}


def test_an_identity_param_gets_the_callers_id():
    assert repair(WRITE_SKILL, {"user_id": 1}, Caller("42")) == {"user_id": 42}
    assert repair(definitions.read(b"risk: low", "a"), {"UID": 1, "to_user_id": 2}, Caller("42")) == {
        "to_user_id": 2
    }
    custom_identity_skill = definitions.read(b"identity: openid\nparameters: {openid: string}", "a")
    assert repair(custom_identity_skill, {"openid": "bob"}, Caller("ann")) == {"openid": "ann"}
    with pytest.raises(SkillError, match="no user id that `user_id` can hold"):
        repair(WRITE_SKILL, {}, Caller("007"))
    with pytest.raises(SkillError, match="no user id"):
        repair(definitions.read(b"parameters: [{name: userId, required: true}]", "a"), {"userId": 1})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text("019.,-年月线上 :T", max_size=12)
KEYS = st.sampled_from([*READ_SKILL.parameters["properties"], "sku", "qty", "iban"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.integers(0, 4))
def test_any_input_is_refused_or_repaired_to_a_fixed_point(value, cut_length):
    text = json.dumps(value)
    try:
        params = repair(READ_SKILL, text[: len(text) - cut_length])
    except SkillError as error:
        assert error.code == "INVALID_PARAMS" or ".user_id` is not the caller's" in error.detail
        assert error.detail
    else:
        assert repair(READ_SKILL, params) == params
