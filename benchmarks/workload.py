"""Seeded traffic of a support agent, as OTLP requests in OpenTelemetry's GenAI conventions.

A trace is five spans: the agent, a model call that asks for two tools, the two tool calls, and the
model call that answers.
"""

import json
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

SPANS_PER_TRACE = 5
FAILURE_RATE = 0.05
NS_PER_MS = 1_000_000
MODELS = ("gpt-4o-mini", "gpt-4o", "deepseek-chat", "claude-sonnet-4-5")
SKILLS = [
    f"{thing}_{verb}"
    for thing in ("order", "refund", "parcel", "coupon", "invoice", "stock", "address", "member")
    for verb in ("query", "create", "update", "cancel")
]
ERRORS = ("TimeoutError", "ValueError", "PermissionError", "ConnectionError")
CHINESE = """
    订单 退款 快递 发票 优惠券 库存 地址 会员 积分 价格 尺码 颜色 客服 仓库 门店 保修 换货 运费 支付 余额
    北京 上海 深圳 成都 杭州 武汉 西安 南京 今天 明天 昨天 上周 下午 晚上 周末 马上 已经 还没 可以 需要
    请问 帮我 查询 修改 取消 申请 确认 收到 发出 到达 延迟 破损 缺货 补发 联系 处理 审核 通过 失败 成功
    耳机 外套 雨伞 茶叶 台灯 背包 手机 键盘 水杯 跑鞋 为什么 怎么 多少 哪里 什么时候 谢谢 抱歉 麻烦 一下 这个
""".split()  # noqa: SIM905
ENGLISH = """
    order refund parcel invoice coupon stock address member points price size colour support warehouse store
    warranty exchange shipping payment balance London Berlin Toronto Sydney Austin today tomorrow yesterday
    weekend already still please could you check change cancel request confirm received sent arrived delayed
    damaged missing resend contact review approved failed headphones jacket umbrella lamp backpack phone
    keyboard bottle shoes why how much where when thanks sorry the my your this that is was not and for with
""".split()  # noqa: SIM905


@dataclass
class Totals:
    """What was sent, to compare with what is stored."""

    spans: int = 0
    model_calls: int = 0
    calls: Counter[str] = field(default_factory=Counter)  # by skill
    failed: Counter[str] = field(default_factory=Counter)  # failed calls, by skill
    traces: int = 0

    def add(self, other: "Totals") -> None:
        self.spans += other.spans
        self.traces += other.traces
        self.model_calls += other.model_calls
        self.calls.update(other.calls)
        self.failed.update(other.failed)


class Workload:
    """The same seed gives the same ids and text. Traces start at random within the last `period_s`."""

    def __init__(self, seed: int = 0, period_s: int = 3600) -> None:
        self.random = random.Random(seed)
        self.period_ns = period_s * 1000 * NS_PER_MS
        self.now_ns = time.time_ns()
        self.totals = Totals()

    def request(self, spans: int = 500) -> bytes:
        export = ExportTraceServiceRequest()
        group = export.resource_spans.add()
        resource = {"service.name": "support-agent", "deployment.environment.name": "production"}
        _set_attributes(group.resource.attributes, resource)
        scope = group.scope_spans.add()
        scope.scope.name = "benchmark"
        for _ in range(spans // SPANS_PER_TRACE):
            self._trace(scope.spans)
        return export.SerializeToString()

    def _trace(self, spans) -> None:
        rng, totals = self.random, self.totals
        trace_id, root_id, model = rng.randbytes(16), rng.randbytes(8), rng.choice(MODELS)
        totals.traces += 1
        is_chinese = rng.random() < 0.5
        began = clock = self.now_ns - rng.randrange(self.period_ns)

        def text(words: int) -> str:
            picks = rng.choices(CHINESE if is_chinese else ENGLISH, k=rng.randint(words // 2, words * 3 // 2))
            picks.insert(rng.randrange(len(picks)), f"A{rng.randrange(10**8)}")
            return "".join(picks) + "。" if is_chinese else " ".join(picks) + "."

        def add_span(operation: str, name: str, typical_ms: int, attributes: dict):
            nonlocal clock
            span = spans.add(trace_id=trace_id, span_id=rng.randbytes(8), parent_span_id=root_id)
            span.name, span.start_time_unix_nano = f"{operation} {name}", clock
            span.end_time_unix_nano = clock = clock + int(rng.lognormvariate(0, 0.6) * typical_ms * NS_PER_MS)
            _set_attributes(span.attributes, {"gen_ai.operation.name": operation, **attributes})
            totals.spans += 1
            return span

        def ask_model(parts: list[dict]) -> None:
            usage = {
                "gen_ai.request.model": model,
                "gen_ai.usage.input_tokens": rng.randint(300, 4000),
                "gen_ai.usage.output_tokens": rng.randint(20, 400),
            }
            add_span("chat", model, 700, usage | _conversation(question, parts))
            totals.model_calls += 1

        question, answer = text(24), [{"type": "text", "content": text(44)}]
        tool_calls = [
            {
                "type": "tool_call",
                "id": f"call_{rng.randbytes(8).hex()}",
                "name": skill,
                "arguments": {"id": f"A{rng.randrange(10**8)}", "note": text(6)},
            }
            for skill in rng.sample(SKILLS, 2)
        ]
        ask_model(tool_calls)
        for call in tool_calls:
            skill, failed = call["name"], rng.random() < FAILURE_RATE
            attributes = {
                "gen_ai.tool.name": skill,
                "gen_ai.tool.call.id": call["id"],
                "gen_ai.tool.call.arguments": _json(call["arguments"]),
            }
            if failed:
                attributes["error.type"] = rng.choice(ERRORS)
            else:
                result = {"amount": rng.randrange(10**5) / 100, "summary": text(20), "detail": text(36)}
                attributes["gen_ai.tool.call.result"] = _json(result)
            span = add_span("execute_tool", skill, 150, attributes)
            if failed:
                span.status.code, span.status.message = Status.STATUS_CODE_ERROR, text(8)
            totals.calls[skill] += 1
            totals.failed[skill] += failed
        ask_model(answer)

        user = rng.randrange(20_000)
        caller = {"user.id": f"u{user}", "gen_ai.conversation.id": f"c{user}-{rng.randrange(3)}"}
        root = add_span("invoke_agent", "support", 1, caller | _conversation(question, answer))
        root.span_id, root.parent_span_id, root.start_time_unix_nano = root_id, b"", began


def _conversation(question: str, reply: list[dict]) -> dict[str, str]:
    return {
        "gen_ai.input.messages": _json([{"role": "user", "parts": [{"type": "text", "content": question}]}]),
        "gen_ai.output.messages": _json([{"role": "assistant", "parts": reply}]),
    }


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _set_attributes(pairs, attributes: dict) -> None:
    for key, value in attributes.items():
        setattr(pairs.add(key=key).value, "int_value" if isinstance(value, int) else "string_value", value)
