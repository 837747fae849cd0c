"""The tools that every agent is given. Each one logs its own executions."""

import json
from pathlib import Path
from typing import Any

_CONVERSATION = json.loads(Path("conversation.json").read_text())
USER_ID: str = _CONVERSATION["user_id"]
SESSION_ID: str = _CONVERSATION["session_id"]
REQUESTS: list[str] = _CONVERSATION["requests"]
SUPPORT_PROMPT = "你是网店的客服，请用工具回答用户。"
LOGISTICS_PROMPT = "你负责查询包裹的位置。"
LOGISTICS_DESCRIPTION = "回答物流问题"


def _log(skill: str, params: dict[str, Any], error: str | None = None) -> None:
    with Path("executions.jsonl").open("a") as log:
        log.write(json.dumps({"skill": skill, "params": params, "error": error}) + "\n")


def weather_query(city: str, days: int) -> dict[str, Any]:
    """查询一个城市未来几天的天气。"""
    _log("weather_query", {"city": city, "days": days})
    return {"city": city, "days": days, "forecast": "小雨"}


def track_parcel(order_no: str) -> dict[str, Any]:
    """查询一个订单的包裹位置。"""
    _log("track_parcel", {"order_no": order_no})
    return {"order_no": order_no, "location": "杭州转运中心"}


def pay_order(order_no: str, amount: int) -> dict[str, Any]:
    """支付一个订单，金额以元计。"""
    error = RuntimeError("payment gateway timed out")
    _log("pay_order", {"order_no": order_no, "amount": amount}, str(error))
    raise error
