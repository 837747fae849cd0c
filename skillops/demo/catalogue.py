"""The demo shop's skills, as a registry would hold them."""

from dataclasses import dataclass
from typing import Any, Literal

from skillops.definitions.manifest import Idempotency

Schema = dict[str, Any]


@dataclass(frozen=True)
class Version:
    number: str
    description: str
    parameters: Schema
    timeout_ms: int = 3000


@dataclass(frozen=True)
class Skill:
    name: str
    display_name: str
    risk: Literal["low", "medium", "high"]
    owner: str
    idempotency: Idempotency
    systems: tuple[str, ...]  # the back ends that the skill needs
    first: Version
    second: Version | None = None  # `Story.version` says which version runs when
    depends_on: tuple[str, ...] = ()
    alternate: str = ""  # the skill to call instead when this one's systems fail

    @property
    def retry_on_timeout(self) -> bool:
        return self.idempotency != "none"

    def version(self, number: str) -> Version:
        return self.second if self.second and self.second.number == number else self.first


def _params(*, optional: Schema | None = None, **required: Schema) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _string(description: str, **rules: Any) -> Schema:
    return {"type": "string", "description": description, **rules}


ORDER_ID = _string("订单号", pattern=r"^SO\d{10}$")
USER_ID = _string("当前用户的 id")
QUERY = _string("用户要找的内容")
IDEMPOTENCY_KEY = _string("幂等键")
AMOUNT = {"type": "number", "description": "金额（元）", "exclusiveMinimum": 0}

_SEARCH_BY_KEYWORD = (
    "功能：按关键词搜索在售商品。\n"
    "适用场景：用户想买东西、要推荐或比较商品。\n"
    "示例问题：有没有好用的保温杯？Can you recommend a desk lamp?\n"
    "不适用：询问某件商品是否有货。"
)
_SEARCH_BY_MEANING = _SEARCH_BY_KEYWORD.replace("按关键词", "按语义")
_COUPON_TEXT = (
    "功能：向用户账户发放一张补偿优惠券。\n"
    "适用场景：用户因延误或体验不佳要求补偿、索要优惠券。\n"
    "示例问题：等了这么久，能给点补偿吗？Can I get a voucher for the delay?\n"
    "不适用：退款，或查询积分。"
)

_ALL = (
    Skill(
        "order_query", "订单查询", "low", "team-orders", "idempotent", ("orders-db",),
        Version(
            "1.0.0",
            "功能：按订单号查询订单的商品、金额和付款状态。\n"
            "适用场景：用户询问买了什么、花了多少钱、是否下单成功。\n"
            "示例问题：我的订单付款成功了吗？What did I pay for this order?\n"
            "不适用：物流问题。",
            _params(order_id=ORDER_ID),
        ),
        Version(
            "1.1.0",
            "功能：按订单号查询订单的商品、金额、付款状态和配送进度。\n"
            "适用场景：用户询问买了什么、花了多少钱、是否下单成功，或快递到哪了、何时送达。\n"
            "示例问题：我的订单付款成功了吗？我的快递到哪了？Where is my package?",
            _params(order_id=ORDER_ID),
        ),
    ),
    Skill(
        "parcel_status", "物流查询", "low", "team-logistics", "idempotent", ("orders-db", "logistics-hub"),
        Version(
            "1.2.0",
            "功能：查询包裹的位置和配送进度。\n"
            "适用场景：用户询问快递到哪了、何时送达。\n"
            "示例问题：我的快递到哪了？Where is my package?\n"
            "不适用：订单金额或付款问题。",
            _params(order_id=ORDER_ID),
        ),
        alternate="carrier_track",
    ),
    Skill(
        "carrier_track", "承运商直查", "low", "team-logistics", "idempotent", ("carrier-api",),
        Version("1.0.0", "直接向承运商查询扫描记录，较慢，仅作备用。", _params(order_id=ORDER_ID), 6000),
    ),
    Skill(
        "product_search", "商品搜索", "low", "team-search", "idempotent", ("search-index",),
        Version("1.4.0", _SEARCH_BY_KEYWORD, _params(query=QUERY)),
        Version("2.0.0", _SEARCH_BY_MEANING, _params(query=QUERY, optional={"max_price": AMOUNT}), 2000),
        depends_on=("inventory_check",),
        alternate="bestseller_list",
    ),
    Skill(
        "bestseller_list", "热销榜", "low", "team-search", "idempotent", ("cache",),
        Version("1.0.0", "返回缓存的热销商品，搜索不可用时顶替。", _params(query=QUERY), timeout_ms=1000),
    ),
    Skill(
        "inventory_check", "库存查询", "low", "team-warehouse", "idempotent", ("orders-db", "warehouse"),
        Version(
            "1.1.0",
            "功能：查询一件商品的库存。\n"
            "适用场景：用户询问是否有货、何时补货。\n"
            "示例问题：这款台灯还有货吗？Is the kettle in stock?\n"
            "不适用：挑选或推荐商品。",
            _params(sku=_string("商品编号", pattern=r"^SKU-\d{4}$")),
        ),
    ),
    Skill(
        "refund_apply", "申请退款", "high", "team-payments", "none", ("refund-service",),
        Version(
            "2.1.0",
            "功能：为订单发起退款，原路退回。须先经用户确认。\n"
            "适用场景：商品破损、发错或不满意，用户要求退钱。\n"
            "示例问题：东西坏了，我要退款。I want my money back.\n"
            "不适用：只是询问退货政策，或取消未发货的订单。",
            _params(order_id=ORDER_ID, amount=AMOUNT, user_id=USER_ID),
            timeout_ms=15000,
        ),
        Version(
            "2.2.0",
            "功能：为订单发起全额或部分退款，原路退回。须先经用户确认，并记录原因。\n"
            "适用场景：商品破损、发错或不满意，用户要求退钱。\n"
            "示例问题：东西坏了，我要退款。I want my money back.\n"
            "不适用：只是询问退货政策，或取消未发货的订单。",
            _params(
                order_id=ORDER_ID,
                amount=AMOUNT | {"maximum": 5000},
                user_id=USER_ID,
                reason=_string("退款原因", enum=["damaged", "wrong_item", "unwanted"]),
            ),
            timeout_ms=10000,
        ),
        depends_on=("risk_check", "payment_gateway", "sms_notify"),
    ),
    Skill(
        "payment_gateway", "支付网关", "high", "team-payments", "key", ("acquiring-bank",),
        Version(
            "3.0.2",
            "向收单银行提交一笔资金操作。只由其他技能调用。",
            _params(order_id=ORDER_ID, amount=AMOUNT, idempotency_key=IDEMPOTENCY_KEY),
            timeout_ms=5000,
        ),
    ),
    Skill(
        "risk_check", "风控校验", "medium", "team-risk", "idempotent", ("risk-engine",),
        Version("1.0.3", "评估账户的欺诈风险。只由其他技能调用。", _params(user_id=USER_ID), 1000),
    ),
    Skill(
        "sms_notify", "短信通知", "medium", "team-platform", "key", ("sms-provider",),
        Version(
            "1.0.1",
            "给用户发一条模板短信。只由其他技能调用。",
            _params(user_id=USER_ID, idempotency_key=IDEMPOTENCY_KEY),
            timeout_ms=2000,
        ),
    ),
    Skill(
        "order_cancel", "取消订单", "medium", "team-orders", "idempotent", ("orders-db",),
        Version(
            "1.0.0",
            "功能：取消尚未发货的订单，并退回已付款项。\n"
            "适用场景：用户下错单或不想要了。\n"
            "示例问题：拍错了，帮我取消。Please cancel my order.\n"
            "不适用：已经收到的商品。",
            _params(order_id=ORDER_ID),
            timeout_ms=20000,
        ),
        depends_on=("refund_apply",),
    ),
    Skill(
        "address_update", "修改地址", "medium", "team-orders", "idempotent", ("orders-db",),
        Version(
            "1.0.2",
            "功能：修改订单的收货地址。\n"
            "适用场景：用户填错地址或搬家了。\n"
            "示例问题：地址填错了，能改吗？Can you send it somewhere else?\n"
            "不适用：询问包裹位置。",
            _params(order_id=ORDER_ID, address=_string("新的收货地址")),
        ),
    ),
    Skill(
        "coupon_issue", "发放优惠券", "high", "team-marketing", "none", ("promotion-service",),
        Version("1.2.0", _COUPON_TEXT, _params(user_id=USER_ID, amount=AMOUNT | {"maximum": 50})),
        Version("1.3.0", _COUPON_TEXT, _params(user_id=USER_ID, amount=AMOUNT | {"maximum": 100}), 2000),
        depends_on=("risk_check",),
    ),
    Skill(
        "invoice_request", "开具发票", "medium", "team-finance", "none", ("tax-platform",),
        Version(
            "1.0.0",
            "功能：为订单开具电子发票。\n"
            "适用场景：用户需要发票或报销凭证。\n"
            "示例问题：帮我开张发票。I need an invoice.\n"
            "不适用：只想知道订单金额。",
            _params(order_id=ORDER_ID, title=_string("抬头类型", enum=["personal", "company"])),
            timeout_ms=6000,
        ),
    ),
    Skill(
        "member_points", "会员积分", "medium", "team-marketing", "idempotent", ("member-service",),
        Version("1.0.0", "查询会员积分和等级。Points balance and tier.", _params(user_id=USER_ID)),
    ),
    Skill(
        "faq_search", "政策问答", "low", "team-support", "idempotent", ("knowledge-base",),
        Version(
            "2.3.0",
            "功能：根据帮助中心回答店铺政策问题。\n"
            "适用场景：用户询问退货规则、运费、保修或付款方式。\n"
            "示例问题：满多少包邮？What is your return policy?\n"
            "不适用：针对某个订单的操作。",
            _params(query=QUERY),
            timeout_ms=8000,
        ),
    ),
)  # fmt: skip

SKILLS = {skill.name: skill for skill in _ALL}
