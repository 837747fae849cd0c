"""What the rules mask and what they leave. `kinds` masks a text and shows each mask as `<kind>`."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillops.masking import masks, prefilter
from skillops.masking.masker import DEFAULT_MASKER, Masker
from skillops.masking.rules import RULES, MaskingRules
from tests.support.masking import kinds


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("我的手机是13800138000请回电", "我的手机是<phone>请回电"),
        ("13800138000 13900139000,tel13700137000", "<phone> <phone>,tel<phone>"),
        ("1.13800138000 and 张三-13800138000", "1.13800138000 and 张三-<phone>"),
        ("座机010-62345678或(0755) 2345 6789。", "座机<phone>或<phone>。"),
        ("Call (415) 555-2671, 415.555.2671 or +44 20 7946 0958.", "Call <phone>, <phone> or <phone>."),
        ("+4915123456789/0044 20 7946 0958", "<phone>/<phone>"),
        ("身份证11010519491231002x，卡6222 0212 3456 7890 128", "身份证<id>，卡<card>"),
        ("4111-1111-1111-1111 12/28, 378282246310005", "<card> 12/28, <card>"),
        ("发到li.lei+a@mail.example.com.cn吧", "发到<email>吧"),
        ("'o'brien@example.ie', ?to=bob%40example.com&x=1", "'<email>', ?to=<email>&x=1"),
        ("13800138000@163.com", "<email>"),
        ("key sk-proj-Ab3dEf6hIj9kLm2nOp5q and AKIAIOSFODNN7EXAMPLE", "key <secret> and <secret>"),
        ("Authorization: Bearer abc.DEF-123", "Authorization: Bearer <secret>"),
        ("jwt eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl.", "jwt <secret>."),
        ("-----BEGIN PRIVATE KEY-----\nMIIB+/=\n-----END PRIVATE KEY-----\nok", "<secret>\nok"),
        ("postgres://app:s3cret@db.example.com/shop", "postgres://app:<secret>@db.example.com/shop"),
        ("GET /a?access_token=abcdef&b=2", "GET /a?access_token=<secret>&b=2"),
        ("Cookie: a=1; sid=xyz", "Cookie: <secret>"),
        (
            "my password is hunter2. 密码abc123，验证码是884213",
            "my password is <secret>. 密码<secret>，验证码是<secret>",
        ),
        ("收件人：张三，收货地址：北京市朝阳区建国路88号已修改", "收件人：<name>，收货地址：<address>已修改"),
        ("Address: 12 Elm Street, Leeds and more", "Address: <address> and more"),
        ("{'first_name': 'Mia', 'pwd': 'a b'}", "{'first_name': '<name>', 'pwd': '<secret>'}"),
        (
            "/s?tel=%2B14155552671&q=%E6%89%8B%E6%9C%BA13800138000",
            "/s?tel=<phone>&q=%E6%89%8B%E6%9C%BA<phone>",
        ),
        ("/s?q=hi%20bob%40example.com%2C138%200013%208000", "/s?q=hi%20<email>%2C<phone>"),
        ("/s?next=%2Fa%3Ftoken%3Dabc123&pwd=a%26b1", "/s?next=%2Fa%3Ftoken%3D<secret>&pwd=<secret>"),
        ("折扣50%13800138000 %ff%e4", "折扣50%<phone> %ff%e4"),
        (
            "Authorization: ApiKey abc123\nauthorization: bearer abcdefgh",
            "Authorization: ApiKey <secret>\nauthorization: bearer <secret>",
        ),
        ("pwd=b'x1', password=SecretStr('x 2')", "pwd=b'<secret>', password=SecretStr('<secret>')"),
        ('"password" => "x1", token := "x2"', '"password" => "<secret>", token := "<secret>"'),
        ("密码：「x1」，验证码【884213】", "密码：「<secret>」，验证码【<secret>】"),
        (
            "<pwd>x1.</pwd><real_name><![CDATA[张三]]></real_name>",
            "<pwd><secret></pwd><real_name><![CDATA[<name>]]></real_name>",
        ),
        ("TEL13800138000 Mobile13900139000", "TEL<phone> Mobile<phone>"),
        ("姓名：张三电话：62345678收件人：欧阳娜娜女士收", "姓名：<name>电话：<phone>收件人：<name>女士收"),
        ("姓名：阿不都热合曼·买买提", "姓名：<name>"),
        ('cut: {"card_no":"1234567","x":"a\\n13800138000', 'cut: {"card_no":"<card>","x":"a\\n<phone>'),
    ],
)
def test_values_in_text(text, expected):
    assert kinds(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "A13800138000 SO1380013800012 ORD-13800138000 order_13800138000",
        "订单号13800138000，运单号：6222021234567890128，order 4111111111111111",
        "202612250930001234 110105194912310021 4111111111111112",
        "1766655000 1766655000123 1766655000123456 1766655000123456789",
        "2026-12-25 09:30:00.120+08:00 0.13800138000 +39.9042001234 192.168.100.200",
        "4bf92f3577b34da6a3ce13800138000e 41111111-1111-1111-8111-138001380001",
        "icon@2x.png react@18.2.0 @mention Bearer authentication sk-learn-compatible-models",
        "Invalid token: expired. The password is incorrect. password: field required",
        "login <user> <password> now, token->next, token => f(token), 验证码【某某商城】",
        "姓名：不能为空，收件人：未填写，地址为必填项 400，密码为8-20位，验证码300秒内有效",
        '[{"name":"郑州"},{"name":"邹城市"},{"name":"周一"},"git@github.com:org/repo.git"]',
        "密码是错误的，收件人是谁呢，地址为什么不对",
        '{"input_tokens":12,"max_tokens":"4096","next_page_token":"abc","token_type":"x","tokens":["a"]}',
        '{"name":"get_weather","tool_name":"a","product":{"name":"陈皮","price":3},"service.name":"b"}',
        '{"order_no":13800138000,"trace_id":"4111111111111111","created_at":13800138000}',
        '{"ip_address":"10.0.0.1","phone":"iPhone 15","hotel":"1234567","password":null,"token":""}',
        '{"properties":{"password":{"type":"string","description":"At least 8"}},"user":"u42"}',
        '{"llm.tools.0.tool.json_schema":"{\\"properties\\":{\\"to\\":{\\"enum\\":[\\"a@b.cn\\"]}}}"}',
    ],
)
def test_what_only_looks_personal_is_not_masked(text):
    assert DEFAULT_MASKER.text(text) == text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            {"Password": 123456, "X-Api-Key": "k", "登录密码": "p"},
            dict.fromkeys(["Password", "X-Api-Key", "登录密码"], "<secret>"),
        ),
        (
            {"credentials": {"type": "basic", "login": ["a"]}},
            {"credentials": {"type": "basic", "login": ["<secret>"]}},
        ),
        ({"n": 13800138000, "phoneNumbers": ["5551234"]}, {"n": "<phone>", "phoneNumbers": ["<phone>"]}),
        ({"name": "Mia Li", "email": "m@x.cn"}, {"name": "<name>", "email": "<email>"}),
        (
            {"passengers": [{"name": "Mia"}], "name": "CA123"},
            {"passengers": [{"name": "<name>"}], "name": "CA123"},
        ),
        ({"name": "张三"}, {"name": "<name>"}),
        (
            {"address": {"line1": "1 Elm", "city": "Leeds"}},
            {"address": {"line1": "<address>", "city": "Leeds"}},
        ),
        ({"recipient": "m@x.cn", "receiver": "u42"}, {"recipient": "<email>", "receiver": "u42"}),
        ([{"name": "Cookie", "value": "v"}], [{"name": "Cookie", "value": "<secret>"}]),
        ({"message": "13800138000", "user": "张三"}, {"message": "<phone>", "user": "<name>"}),
        ({"order": "请打13800138000"}, {"order": "请打<phone>"}),
        (
            {"tool.parameters": {"properties": {"email": "m@x.cn"}}},
            {"tool.parameters": {"properties": {"email": "<email>"}}},
        ),
        (
            {"tool.parameters": '{"properties":{"tel":"5551234"}}'},
            {"tool.parameters": '{"properties":{"tel":"<phone>"}}'},
        ),
        (
            {"passWord": "x", "userpwd": "x", "appsecret": "x", "password_new": "x"},
            {
                "passWord": "<secret>",
                "userpwd": "<secret>",
                "appsecret": "<secret>",
                "password_new": "<secret>",
            },
        ),
        ({"姓名（必填）": "Mia"}, {"姓名（必填）": "<name>"}),
        ({"13800138000": 1}, {"<phone>": 1}),
    ],
)
@pytest.mark.parametrize("nesting", [0, 2])
def test_values_in_json(value, expected, nesting):
    text = json.dumps(value)
    for _ in range(nesting):
        text = json.dumps({"inner": text})
    masked = json.loads(kinds(text))
    for _ in range(nesting):
        masked = json.loads(masked["inner"])
    assert masked == expected


def test_json_that_was_cut_short_is_still_read_by_its_keys():
    text = '[{"name":"张三","address":{"line1":"1 Elm"},"cookie":["a"],"n":13800138000},{"pwd":"abc1'
    expected = (
        '[{"name":"<name>","address":{"line1":"<address>"},"cookie":["<secret>"],"n":"<phone>"},'
        '{"pwd":"<secret>'
    )
    assert json.loads(kinds(json.dumps(f"{text}…[cut from 99999 bytes]"))).startswith(expected)
    assert "<phone>" in kinds('["a\\n13800138000 …[cut from 99999 bytes]')
    assert kinds('["a"] 请打13800138000, 谢谢…[cut from 99999 bytes]').startswith('["a"] 请打<phone>, 谢谢')


def test_the_text_around_a_mask_keeps_its_bytes():
    text = '{ "a" : 1.50e+3,\n"b":"\\u00e9\\/ \\ud83d\\ude00 bob\\u0040example.com\\t" }'
    assert kinds(text) == text.replace("bob\\u0040example.com", "<email>")


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "13800138000",
            "+86 138-0013-8000",
            "１３８００１３８０００",
            "0086 138 0013 8000",
            "(+86)13800138000",
            "8613800138000",
            "%2B86%2013800138000",
        ],
        ["(415) 555-2671", "+1 415 555 2671", "+14155552671"],
        ["010-62345678", "+86 10 6234 5678"],
        ["+44 (0)20 7946 0958", "0044 20 7946 0958"],
        ["Bob@Example.com", "bob@example.com"],
        ["11010519491231002X", "110105 19491231 002x"],
    ],
)
def test_one_value_has_one_mask(spellings):
    (mask,) = {DEFAULT_MASKER.text(spelling) for spelling in spellings}
    assert masks.MASK.fullmatch(mask)


def test_each_number_under_a_key_has_the_mask_that_a_search_looks_for():
    first, second = DEFAULT_MASKER.text("13800138000"), DEFAULT_MASKER.text("13900139000")
    for separator in (",", " / ", "、", " "):
        text = f'{{"phone":"13800138000{separator}13900139000"}}'
        assert DEFAULT_MASKER.json(text) == f'{{"phone":"{first}{separator}{second}"}}'
    assert DEFAULT_MASKER.json('{"phone":13800138000.0}') == f'{{"phone":"{first}"}}'


def test_other_values_and_other_keys_have_other_masks():
    assert len({DEFAULT_MASKER.text(f"1380013{n:04}") for n in range(2000)}) == 2000
    assert Masker(b"other", MaskingRules()).text("13800138000") != DEFAULT_MASKER.text("13800138000")


@pytest.mark.parametrize("rule", RULES)
def test_switching_one_rule_off_leaves_the_others_on(rule):
    samples = {
        "secret_keys": '{"password":"x"}',
        "api_keys": "AKIAIOSFODNN7EXAMPLE",
        "email": "a@example.com",
        "phone": '{"phone":"13800138000"}',
        "id": "11010519491231002X",
        "card": "4111111111111111",
        "name": '{"last_name":"Li"}',
        "address": '{"address":"1 Elm"}',
    }
    masker = Masker(b"k", MaskingRules(frozenset(RULES.keys() - {rule})))
    assert [name for name, text in samples.items() if masker.text(text) == text] == [rule]


def test_a_projects_own_keys_patterns_and_exemptions():
    masker = Masker(
        b"k",
        MaskingRules(
            keys=("licence plate", "车牌"),
            patterns=(r"VIP-\d{4}", r"工号(\d+)", r"^\d{3}$"),
            exempt_keys=("store",),
            exempt_values=("*@shop.example", "+86 139 0013 9000"),
        ),
    )
    assert kinds('{"carLicencePlate":["京A1"],"n":123,"m":1234}', masker) == (
        '{"carLicencePlate":["<masked>"],"n":"<masked>","m":1234}'
    )
    assert kinds("车牌：京A12345，VIP-1234的工号77", masker) == "车牌：<masked>，<masked>的工号<masked>"
    assert kinds("中" * 3000 + "VIP-1234" * 600, masker) == "中" * 3000 + "<masked>" * 600
    exempt_json = '{"store":{"phone":"13800138000"},"a":"Help@shop.example 13900139000"}'
    assert kinds(exempt_json, masker) == exempt_json
    assert kinds("help@shop.example.cn", masker) == "<email>"


FRAGMENTS = [
    *(
        "13800138000",
        "+86 ",
        "138-0013-8000",
        "１３８００１３８０００",
        "(415) 555-2671",
        "010-62345678",
        "0044 20 7946 0958",
    ),
    *("4111 1111 1111 1111", "11010519491231002X", "a@b.cn", "sk-Ab3dEf6hIj9kLm2nOp5q", "Bearer ", "abc123"),
    *("%20", "%3D", "%"),
    *(
        "password",
        "phone",
        "address",
        "name",
        "user",
        "收件人",
        "张三",
        "密码",
        "订单号",
        "北京路1号",
        "value",
    ),
    *" \n\"\\<>:=：,.-_是1a{}[]'😀",
]
TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=7).map("".join)
VALUES = st.recursive(
    TEXT | st.sampled_from([13800138000, 7, 1.5, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(FRAGMENTS), inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


@settings(max_examples=300)
@given(VALUES, st.booleans())
def test_json_stays_valid_and_masking_twice_changes_nothing(value, ascii_only):
    masked = DEFAULT_MASKER.json(json.dumps(value, ensure_ascii=ascii_only))
    json.loads(masked)
    assert DEFAULT_MASKER.json(masked) == masked


@pytest.mark.parametrize("unit", ["1", "1 ", "@", "a.", '"', "\\", ":", "password:'", "["])
def test_a_long_repetition_hides_nothing(unit):
    """A quadratic algorithm would not finish."""
    run = unit * (50_000 // len(unit))
    assert "13800138000" not in DEFAULT_MASKER.text(f"a@b.cn pwd=x1y {run} ，13800138000")


def test_the_prefilter_matches_wherever_the_rules_find_something(monkeypatch):
    rng = random.Random(1)
    texts = ["".join(rng.choices(FRAGMENTS, k=rng.randint(1, 5))) for _ in range(1500)]
    texts += [json.dumps({rng.choice(FRAGMENTS): text}, ensure_ascii=False) for text in texts]
    documents = texts[1500:] + [
        json.dumps([text, 13800138000][: 1 + index % 2], ensure_ascii=False)
        for index, text in enumerate(texts)
    ]
    masked_texts, masked_documents = (
        [DEFAULT_MASKER.text(text) for text in texts],
        [DEFAULT_MASKER.json(text) for text in documents],
    )
    hinted_indexes = set(prefilter.indexes_with_hints([text.encode() for text in texts]))
    assert [
        text
        for index, text in enumerate(texts)
        if masked_texts[index] != text and index not in hinted_indexes
    ] == []
    monkeypatch.setattr(prefilter, "hints", lambda text: range(8))  # every hint, so that every rule runs
    assert [
        text for text, masked in zip(texts, masked_texts, strict=True) if DEFAULT_MASKER.text(text) != masked
    ] == []
    assert [
        text
        for text, masked in zip(documents, masked_documents, strict=True)
        if DEFAULT_MASKER.json(text) != masked
    ] == []
