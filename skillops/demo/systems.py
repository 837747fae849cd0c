"""How the shop's systems answer each skill: how fast, with what, and how they fail."""

from datetime import datetime
from random import Random
from typing import Any, NamedTuple

from skillops.demo.catalogue import SKILLS
from skillops.demo.customers import Customer
from skillops.demo.story import OUTAGE_SYSTEM, Story


class Failure(NamedTuple):
    error_class: str
    code: str
    message: str  # filled with the customer's facts

    @property
    def retryable(self) -> bool:
        return self.error_class == "system"


TIMEOUT = Failure("system", "TIMEOUT", "No answer before the deadline")
BUSY = Failure("system", "HTTP_503", "Upstream answered 503 Service Unavailable")
DATABASE_DOWN = Failure("system", "DB_UNAVAILABLE", f"Connection to {OUTAGE_SYSTEM} refused")
BANK_TIMEOUT = Failure("system", "GATEWAY_TIMEOUT", "Acquiring bank timed out on {order}")
NO_TEMPLATE = Failure("system", "INTERNAL_ERROR", "KeyError: 'campaign_id' while rendering the coupon")
BAD_ORDER_ID = Failure("param", "INVALID_PARAM", "order_id must be SO and ten digits")
BAD_ADDRESS = Failure("param", "INVALID_ADDRESS", "地址缺少区县，无法解析")
NO_TAX_NUMBER = Failure("param", "MISSING_TAX_NUMBER", "No tax number on file for order {order}")
WRONG_ACCOUNT = Failure("permission", "FORBIDDEN", "Order {order} belongs to another account")
RISK_DENIED = Failure("permission", "RISK_DENIED", "账户被风控限制")
SIGNED_OUT = Failure("permission", "UNAUTHORIZED", "The customer's sign-in has expired")
NO_SUCH_SKILL = Failure("param", "UNKNOWN_SKILL", "No skill is named track_package")
NO_ORDER = Failure("business", "ORDER_NOT_FOUND", "Order {order} not found")
SOLD_OUT = Failure("business", "OUT_OF_STOCK", "{sku} is out of stock")
SHIPPED = Failure("business", "ALREADY_SHIPPED", "订单 {order} 已发货")
REFUND_EXPIRED = Failure("business", "REFUND_EXPIRED", "订单 {order} 已超过退款期限")
ALREADY_CLAIMED = Failure("business", "ALREADY_CLAIMED", "本月已领取补偿券")


class Behaviour(NamedTuple):
    median_ms: float
    failures: dict[Failure, float]  # each failure's chance on an ordinary day


BEHAVIOURS = {
    "order_query": Behaviour(90, {NO_ORDER: 0.015, WRONG_ACCOUNT: 0.006, BUSY: 0.005}),
    "parcel_status": Behaviour(320, {TIMEOUT: 0.02, BUSY: 0.035, NO_ORDER: 0.008}),
    "carrier_track": Behaviour(1300, {TIMEOUT: 0.08}),
    "product_search": Behaviour(420, {TIMEOUT: 0.004, BUSY: 0.012}),
    "bestseller_list": Behaviour(15, {}),
    "inventory_check": Behaviour(60, {SOLD_OUT: 0.07, BUSY: 0.003}),
    "refund_apply": Behaviour(140, {REFUND_EXPIRED: 0.03, WRONG_ACCOUNT: 0.005}),
    "payment_gateway": Behaviour(750, {BANK_TIMEOUT: 0.008}),
    "risk_check": Behaviour(45, {RISK_DENIED: 0.012}),
    "sms_notify": Behaviour(180, {BUSY: 0.02}),
    "order_cancel": Behaviour(160, {SHIPPED: 0.12}),
    "address_update": Behaviour(130, {BAD_ADDRESS: 0.06, SHIPPED: 0.07}),
    "coupon_issue": Behaviour(110, {ALREADY_CLAIMED: 0.05, BUSY: 0.004}),
    "invoice_request": Behaviour(1500, {NO_TAX_NUMBER: 0.04, TIMEOUT: 0.015}),
    "member_points": Behaviour(50, {SIGNED_OUT: 0.035}),
    "faq_search": Behaviour(150, {BUSY: 0.004}),
}


def failure(rng: Random, story: Story, skill: str, version: str, at: datetime) -> Failure | None:
    chances = BEHAVIOURS[skill].failures
    if at in story.outage and OUTAGE_SYSTEM in SKILLS[skill].systems:
        chances = {DATABASE_DOWN: 0.92}
    elif skill == "payment_gateway" and at in story.gateway_timeouts:
        chances = {BANK_TIMEOUT: 0.8}
    elif (skill, version) == ("coupon_issue", "1.3.0"):
        chances = {NO_TEMPLATE: 0.7}
    return next((failure for failure, chance in chances.items() if rng.random() < chance), None)


def wait_ms(rng: Random, skill: str, version: str, failure: Failure | None) -> float:
    timeout = SKILLS[skill].version(version).timeout_ms
    if failure in (TIMEOUT, BANK_TIMEOUT):
        return timeout
    median = BEHAVIOURS[skill].median_ms * (0.7 if (skill, version) == ("product_search", "2.0.0") else 1)
    return min(median * rng.lognormvariate(0, 0.45) * (0.4 if failure else 1), 0.9 * timeout)


def params(skill: str, customer: Customer, request: str) -> dict[str, Any]:
    facts = customer.facts
    values = {
        "order_id": facts["order"],
        "user_id": customer.user_id,
        "query": request if skill == "faq_search" else facts["product"],
        "sku": facts["sku"],
        "address": facts["address"],
        "amount": facts["coupon" if skill == "coupon_issue" else "amount"],
        "title": "company" if facts["amount"] > 300 else "personal",
        "idempotency_key": f"{skill}-{facts['order']}",
    }
    return {name: values[name] for name in SKILLS[skill].first.parameters["required"]}


def data(rng: Random, skill: str, customer: Customer) -> dict[str, Any]:  # a successful call's result
    facts, serial = customer.facts, rng.randrange(10**7, 10**8)
    order, amount = facts["order"], facts["amount"]
    match skill:
        case "order_query":
            return {"order_id": order, "status": "paid", "item": facts["product"], "paid": amount}
        case "parcel_status" | "carrier_track":
            waybill = f"WB{serial}"
            return {"waybill": waybill, "status": "in_transit", "location": facts["city"], "eta_days": 2}
        case "product_search" | "bestseller_list":
            return {"items": listing(customer, rng.randint(2, 4))}
        case "inventory_check":
            return {"sku": facts["sku"], "available": rng.randint(12, 300), "warehouse": facts["city"]}
        case "refund_apply" | "payment_gateway":
            return {"reference": f"RF{serial}", "amount": amount, "currency": "CNY"}
        case "risk_check":
            return {"score": round(rng.random() * 0.3, 2), "decision": "allow"}
        case "order_cancel":
            return {"order_id": order, "status": "cancelled"}
        case "address_update":
            return {"order_id": order, "address": facts["address"]}
        case "coupon_issue":
            return {"code": f"CP{serial}", "amount": facts["coupon"], "valid_days": 30}
        case "member_points":
            return {"points": facts["points"], "tier": "gold" if customer.permission == "vip" else "silver"}
        case "faq_search":
            return {"article": f"help/{serial % 40 + 1}", "relevance": round(rng.uniform(0.7, 0.98), 2)}
    return {"id": str(serial)}


def listing(customer: Customer, length: int) -> list[dict[str, Any]]:
    facts = customer.facts
    sku = int(facts["sku"].removeprefix("SKU-"))
    return [
        {"sku": f"SKU-{sku + n}", "name": f"{facts['product']} M{n + 1}", "price": facts["amount"] + 20 * n}
        for n in range(length)
    ]
