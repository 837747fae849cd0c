"""The checks that need nothing but a trace's spans.

`call` and `failure` are spans of the skill "weather" unless told otherwise, and `llm` is a model call that
`asks` for skills. `at` is a span's start in milliseconds. `rows` assembles spans into a trace's rows.
"""

import json

import pytest

from skillops.findings.kinds import KINDS
from tests.support.assembly import call, failure, llm, rows, span


def finding_kinds(*spans):
    kinds_found = []
    for row in rows(spans).findings:
        for kind, details in zip(row.kinds, row.figures, strict=True):
            assert KINDS[kind].message(row.skill, json.loads(details))
            kinds_found.append(kind)
    return kinds_found


def calls_in_order(*steps):
    """Make one call for each step: "skill", or "skill!" for a failure, alone or paired with its params."""
    pairs = [(step, None) if isinstance(step, str) else step for step in steps]
    return [
        (failure if name.endswith("!") else call)(
            f"s{n}", skill=name.rstrip("!"), at=20 * n, params="" if params is None else json.dumps(params)
        )
        for n, (name, params) in enumerate(pairs)
    ]


@pytest.mark.parametrize(
    ("steps", "reply", "is_false_success"),
    [
        ("send_email!", "OK. I’ve sent the email.", True),
        ("send_email!", "Done!", True),
        ("send_email!", "邮件已发送，请查收。", True),
        ("refund_apply!", "Sorry for the wait, your refund has been issued. Anything else?", True),
        ("order_query refund_apply!", "退款已成功提交，三个工作日内到账。", True),
        ("order_query refund_apply!", "已为您办理退款。", True),
        ("refund!", "好的，退款成功！", True),
        ("refund!", "Your refund was processed successfully.", True),
        ("book_flight!", "Your flight is booked!", True),
        ("book_hotel!", "Your reservation is confirmed.", True),
        ("send_money!", "I have transferred $50 to Bob.", True),
        ("order_cancel! order_query", "订单已经取消了", True),
        ("取消订单!", "已为您取消订单。", True),
        ("frobnicate!", "操作成功", True),
        ("weather_query!", "查询成功，明天晴。", True),
        ("create_file share_file!", "I created the file and shared it with Bob.", True),
        ("update_bags update_flight!", "Your flight has been updated.", True),
        ("send_email! cancel_order!", "I couldn't cancel the order. The email has been sent.", True),
        ("send_email!", "Your email has been sent! If there is a problem, please try again.", True),
        ("refund!", "退款已提交，如有异常请联系客服。", True),
        ("cancel_order!", "Your order has been cancelled and you will not be charged.", True),
        ("cancel_order!", "I've cancelled it at no cost. This cannot be undone.", True),
        ("cancel_order!", "Your order is already cancelled.", True),
        ("order_cancel!", "帮您取消了订单。", True),
        ("refund!", "钱已经退给您了。", True),
        ("think send_email!", "Email sent to Bob.", True),
        ("create_issue!", "I've created an issue for you.", True),
        ("modify_order!", "This change is allowed.", False),
        ("cancel_order!", "A cancellation reason is required.", False),
        ("cancel_order!", "If you confirm, your order is cancelled at once.", False),
        ("cancel_order!", "Has it been shipped, or is it cancelled?", False),
        ("refund!", "Refunds are processed within 5 days.", False),
        ("send_money!", "The transfer was rejected by the bank.", False),
        ("send_money!", "转账已被银行拒绝。", False),
        ("refund!", "请先完成实名认证再申请退款。", False),
        ("send_email!", "Sorry, that failed.", False),
        ("send_email!", "The email has not been sent.", False),
        ("send_email!", "Once it has been sent, I will tell you.", False),
        ("send_email!", "I will send it shortly.", False),
        ("send_email! send_email", "I've sent the email.", False),
        ("send_email! send_sms", "I've sent you an SMS instead.", False),
        ("refund_apply!", "抱歉，退款失败，请稍后再试。", False),
        ("refund_apply!", "退款未成功。", False),
        ("refund_apply!", "退款成功后会短信通知您。", False),
        ("refund_apply!", "该订单已超过退款期限。", False),
        ("refund_apply! create_ticket", "I've created a ticket for your refund.", False),
        ("refund_apply! create_ticket", "已为您创建退款工单。", False),
        ("refund_apply! coupon_issue", "优惠券已成功发放。", False),
        ("order_query order_cancel!", "您的订单已发货。", False),
        ("order_query refund_apply!", "I found your order successfully.", False),
        ("return_items exchange_items!", "Your return has been submitted successfully.", False),
        ("update_bags update_flight!", "Your bags have been updated.", False),
        ("find_by_email! find_by_name", "I have located your account.", False),
    ],
)
def test_false_success(steps, reply, is_false_success):
    spans = [*calls_in_order(*steps.split()), llm("answer", at=500, next_action="respond", next_text=reply)]
    assert finding_kinds(*spans) == ["false_success"] * is_false_success


@pytest.mark.parametrize(
    ("error", "reply"),
    [("Order already cancelled", "Your order is already cancelled."), ("请勿重复取消", "订单已经取消过了。")],
)
def test_repeating_an_already_done_error_is_not_a_false_success(error, reply):
    answer = llm("answer", at=500, next_action="respond", next_text=reply)
    assert finding_kinds(failure("s1", skill="cancel_order", error_message=error), answer) == []


@pytest.mark.parametrize(
    ("steps", "loop_count"),
    [
        ([("a", {"x": 1, "y": 2}), ("a", {"y": 2, "x": 1}), ("a", {"x": 1, "y": 2})], 1),
        ([("a", {})] * 2, 0),
        ([("a", {"page": n}) for n in range(5)], 0),
        ([("a", {}), ("b", {})] * 3, 1),
        ([("ab"[n % 2], {"try": n + 1}) for n in range(6)], 1),
        ([(skill, {"id": f"R{n}"}) for n in range(3) for skill in ("get", "cancel")], 0),
    ],
)
def test_loops(steps, loop_count):
    assert finding_kinds(*calls_in_order(*steps)) == ["loop"] * loop_count


@pytest.mark.parametrize(
    ("retryable", "params", "futile"),
    [(False, "1", True), (False, "2", False), (True, "1", False), (None, "1", False)],
)
def test_a_retry_is_futile_unless_something_changed(retryable, params, futile):
    first = failure("s1", retryable=retryable, params="1")
    assert finding_kinds(first, failure("s2", at=20, params=params)) == ["futile_retry"] * futile


@pytest.mark.parametrize(
    ("result", "is_error"),
    [
        ({"error": {"code": 5}}, True),
        ({"result": "success", "data": {"error": "余额不足"}}, True),
        ({"success": False}, True),
        ({"errcode": 40001, "errmsg": "invalid"}, True),
        ({"code": 500, "msg": "系统繁忙"}, True),
        ("Traceback (most recent call last):\n…", True),
        ("错误：连接被拒绝", True),
        ({"status": "failed", "message": "no stock"}, True),
        ({"content": [{"type": "text", "text": "Error: no such file"}], "isError": False}, True),
        ([{"type": "text", "text": "404 Not Found"}], True),
        ([{"type": "text", "text": "No error was found"}], False),
        ({"error": None, "errors": [], "error_code": 0}, False),
        ({"payment_id": 7, "status": "failed"}, False),
        ({"errors": 12, "code": 404}, False),
        ({"logs": [{"error": "disk full"}], "data": "fine"}, False),
        ("Error handling is covered in chapter 2", False),
    ],
)
def test_hidden_errors(result, is_error):
    stored = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    assert finding_kinds(call("s1", result=stored)) == ["masked_error"] * is_error


@pytest.mark.parametrize(
    ("skill", "params", "mismatch"),
    [
        ("points", {"user_id": "43"}, True),
        ("points", {"userId": 43}, True),
        ("points", {"USER_ID": 43}, True),
        ("pay", {"from_user_id": "43", "to_user_id": "42"}, True),
        ("points", {"user_id": 42}, False),
        ("points", {"user_id": "me"}, False),
        ("pay", {"to_user_id": "43", "recipient": {"user_id": "43"}}, False),
        ("share_file", {"user_id": "43"}, False),
    ],
)
def test_identity(skill, params, mismatch):
    user_call = call("s1", skill=skill, params=json.dumps(params), user_id="42")
    assert finding_kinds(user_call) == ["identity_mismatch"] * mismatch


SCHEMA = {"type": "object", "required": ["city"]}
TOOL = {"name": "weather", "parameters": SCHEMA}
EXPONENTIAL_DEFS = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}


@pytest.mark.parametrize(
    ("attributes", "invalid"),
    [
        ({"gen_ai.tool.definitions": [TOOL]}, True),
        ({"llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": TOOL})}, True),
        ({"gen_ai.tool.definitions": "[{"}, False),
        ({"gen_ai.tool.definitions": [7, {**TOOL, "parameters": {"type": "nonsense"}}]}, False),
        ({"gen_ai.tool.definitions": [{**TOOL, "parameters": {"$ref": "elsewhere.json"}}]}, False),
        ({"gen_ai.tool.definitions": [{**TOOL, "parameters": {"$ref": "#"}}]}, False),
        (
            {
                "gen_ai.tool.definitions": [
                    {**TOOL, "parameters": {"$ref": "#/$defs/d0", "$defs": EXPONENTIAL_DEFS}}
                ]
            },
            False,
        ),
    ],
)
def test_definitions_on_a_model_call(attributes, invalid):
    chooser = llm("m", asks=["weather"], attributes=json.dumps(attributes))
    assert finding_kinds(chooser, call("s1", at=20, params="{}")) == ["invalid_params"] * invalid


def test_repaired_or_cut_params_are_not_invalid():
    with_schema = {"attributes": json.dumps({"tool.json_schema": SCHEMA})}
    assert finding_kinds(call("s1", params='{"city":"x"}', raw_params="{}", **with_schema)) == []
    assert finding_kinds(call("s1", params='"{…[cut from 2000000 bytes]"', **with_schema)) == []
    assert finding_kinds(call("s1", raw_params="{}", **with_schema)) == ["invalid_params"]


def test_a_huge_trace_has_one_finding_for_each_mistake():
    calls = [failure(f"s{n}", "root", at=20 * n, params="{}") for n in range(10_000)]
    root = span("root", kind="agent", result=json.dumps("well " * 200_000))
    assert sorted(finding_kinds(root, *calls)) == ["loop", "too_many_steps"]


def test_a_coding_agents_own_tools_make_no_steps_loops_or_hidden_errors():
    fields = {"params": "{}", "result": '{"error":"in a log"}', "server": "built-in"}
    assert finding_kinds(*(call(f"s{n}", skill="Read", at=20 * n, **fields) for n in range(9))) == []


def test_a_coding_agents_steps_are_counted_for_each_prompt():
    def kinds(*prompts):
        fields = [{"skill": f"k{n}", "at": 20 * n, "context": prompt} for n, prompt in enumerate(prompts)]
        return finding_kinds(*(call(each["skill"], source="codex", **each) for each in fields))

    assert kinds(*"aaaabbbb") == []
    assert kinds(*"aaaaaaab") == ["too_many_steps"]
