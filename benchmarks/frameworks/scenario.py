"""The conversation that every framework runs: what the user asks, and what the model answers at each step."""

from dataclasses import dataclass, field
from typing import Any

USER_ID = "user-42"
SESSION_ID = "sess-001"
AGENT = "support_agent"
VERSION = "1.2.0"  # as the snippets set it
SUB_AGENT = "logistics_agent"
SUB_AGENT_TOOL = "track_parcel"
TASK = "请查询订单 A1001 的包裹位置"


@dataclass(frozen=True)
class Call:
    skill: str
    params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Turn:
    request: str
    steps: list[list[Call]]  # the calls of one step are made in parallel
    reply: str


TURNS = [
    Turn(
        "北京和上海明天天气怎么样？",
        [
            [
                Call("weather_query", {"city": "北京", "days": 1}),
                Call("weather_query", {"city": "上海", "days": 1}),
            ]
        ],
        "北京和上海明天都有小雨，记得带伞。",
    ),
    Turn("我的订单 A1001 到哪里了？", [[Call(SUB_AGENT)]], "您的包裹已到杭州转运中心。"),
    Turn(
        "请帮我支付订单 A1002，金额 199 元。",
        [[Call("pay_order", {"order_no": "A1002", "amount": 199})]],
        "抱歉，支付网关超时，这次没能付款，请稍后再试。",
    ),
    Turn(
        "广州未来三天会下雨吗？",
        [
            # A missing param cannot reach the function, even in a framework that checks no types.
            [Call("weather_query", {"days": "三天"})],
            [Call("weather_query", {"city": "广州", "days": 3})],
        ],
        "广州未来三天有小雨。",
    ),
    Turn(
        "给订单 A1001 开一张发票。",
        [[Call("create_invoice", {"order_no": "A1001"})]],  # no agent has this tool
        "抱歉，我目前无法开发票。",
    ),
]
SUB_AGENT_TURN = Turn(
    TASK, [[Call(SUB_AGENT_TOOL, {"order_no": "A1001"})]], "订单 A1001 的包裹在杭州转运中心。"
)

# Each framework has its own way to reach a sub-agent, and the model takes the one that it is offered.
HAND_OFFS = {
    f"transfer_to_{SUB_AGENT}": {},
    "transfer_to_agent": {"agent_name": SUB_AGENT},
    "handoff": {"to_agent": SUB_AGENT, "reason": TASK},
}
DELEGATIONS = {
    "delegate_work_to_coworker": {"task": TASK, "context": "用户在等包裹", "coworker": SUB_AGENT},
    "delegate_task_to_member": {"member_id": SUB_AGENT, "task": TASK},
}


def resolve(call: Call, tools: dict[str, dict[str, Any]]) -> Call:
    """Put a scripted call in the terms of the tools on offer, which are given as schemas by name."""
    for name, params in (HAND_OFFS | DELEGATIONS).items():
        if call.skill == SUB_AGENT and name in tools:
            return Call(name, params)
    # Semantic Kernel offers a tool as PLUGIN-NAME.
    name = next((name for name in tools if plain_name(name) == call.skill), call.skill)
    if call.skill == SUB_AGENT:
        return Call(name, {next(iter(tools[name]["properties"])): TASK})
    return Call(name, call.params)


def plain_name(name: str) -> str:
    return name.rpartition("-")[2]
