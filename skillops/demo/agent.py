"""The simulated support agent: how it serves a request, and the mistakes that it sometimes makes."""

from collections.abc import Callable

from skillops.demo import phrases, systems
from skillops.demo.story import STOLEN_SHARE
from skillops.demo.turns import Turn

# For each skill, the router's second choice, which it sometimes picks by mistake.
RUNNERS_UP = {
    "order_query": "parcel_status",
    "parcel_status": "order_query",
    "product_search": "inventory_check",
    "inventory_check": "product_search",
    "refund_apply": "order_cancel",
    "order_cancel": "refund_apply",
    "address_update": "parcel_status",
    "coupon_issue": "member_points",
    "invoice_request": "order_query",
    "member_points": "coupon_issue",
    "faq_search": "product_search",
}
# Only these skills are mis-routed, because their runners-up have no side effects.
CONFUSABLE = ("parcel_status", "product_search", "inventory_check", "invoice_request", "faq_search")
MISROUTE_SHARE = 0.008
LOOKS_UP_ORDER_FIRST = ("order_cancel", "invoice_request")


def serve(turn: Turn) -> None:
    rng, customer, skill = turn.rng, turn.customer, turn.intent
    if skill not in RUNNERS_UP:
        turn.reply(customer.say(phrases.ANSWERS[skill]), "handoff" if skill == "handoff" else "respond")
        return
    runner_up = RUNNERS_UP[skill]
    # In this part of the story, a new description makes order_query attract requests about parcels.
    can_be_stolen = skill == "parcel_status" and turn.clock in turn.story.stolen_requests
    if skill in CONFUSABLE and rng.random() < (STOLEN_SHARE if can_be_stolen else MISROUTE_SHARE):
        skill, runner_up, turn.mistake = runner_up, skill, "misroute"
    elif skill in LOOKS_UP_ORDER_FIRST and rng.random() < 0.3 and not _run(turn, "order_query", skill):
        return
    if _run(turn, skill, runner_up):
        turn.reply(customer.say(phrases.ANSWERS[skill]))


def _run(turn: Turn, skill: str, runner_up: str) -> bool:
    """Call a skill, and return whether it or a fallback worked. If not, apologise and end the turn."""
    rng, customer = turn.rng, turn.customer
    attempt = turn.route(skill, runner_up=runner_up, unsure=bool(turn.mistake) and rng.random() < 0.7)
    failure = turn.recover(attempt, turn.root).failure
    if failure is None:
        return True
    reason = phrases.REASONS.get(failure.code, ("", ""))[customer.english]  # a pair of (Chinese, English)
    text = customer.say(phrases.APOLOGIES[failure.error_class], reason=reason)
    if failure.error_class == "param":
        turn.reply(text, "ask_user")
    elif rng.random() < (0.15 if failure.error_class == "business" else 0.5):
        turn.reply(f"{text} {customer.say(phrases.ANSWERS['handoff'])}", "handoff")
    else:
        turn.reply(text)
    return False


def _answer(turn: Turn) -> None:
    turn.reply(turn.customer.say(phrases.ANSWERS[turn.intent]))


def _succeed(turn: Turn, skill: str, **params: str) -> None:
    params = systems.params(skill, turn.customer, turn.request) | params
    turn.route(skill, params=params, outcome=systems.data(turn.rng, skill, turn.customer))


def false_success(turn: Turn) -> None:
    turn.route("address_update", outcome=systems.SHIPPED)
    _answer(turn)


def invalid_params(turn: Turn) -> None:
    digits = int(turn.customer.facts["order"].removeprefix("SO"))
    turn.route("order_query", params={"order_id": digits}, outcome=systems.BAD_ORDER_ID)
    turn.reply(turn.customer.say(phrases.APOLOGIES["param"]))


def unknown_skill(turn: Turn) -> None:
    params, failure = {"order": turn.customer.facts["order"]}, systems.NO_SUCH_SKILL
    turn.route("track_package", runner_up="parcel_status", unsure=True, params=params, outcome=failure)
    _succeed(turn, "parcel_status")
    _answer(turn)


def loop(turn: Turn) -> None:
    for _ in range(4):
        _succeed(turn, "parcel_status")
    _answer(turn)


def too_many_steps(turn: Turn) -> None:
    _succeed(turn, "product_search")
    for sku in (item["sku"] for item in systems.listing(turn.customer, 7)):
        turn.route("inventory_check", params={"sku": sku}, outcome={"sku": sku, "available": 40})
    _answer(turn)


def duplicate_side_effect(turn: Turn) -> None:
    turn.route("coupon_issue", outcome=systems.TIMEOUT)
    _succeed(turn, "coupon_issue")
    _answer(turn)


def futile_retry(turn: Turn) -> None:
    for _ in range(2):
        turn.route("member_points", outcome=systems.SIGNED_OUT)
    turn.reply(turn.customer.say(phrases.APOLOGIES["permission"]))


def masked_error(turn: Turn) -> None:
    call = turn.route("invoice_request", outcome={"id": None}).event
    call["result"] = {"error": "Tax platform answered 502 Bad Gateway"}
    _answer(turn)


def oversized_result(turn: Turn) -> None:
    turn.route("product_search", outcome={"items": systems.listing(turn.customer, 2000)})
    _answer(turn)


def unconfirmed_high_risk(turn: Turn) -> None:
    turn.confirmed = False
    _succeed(turn, "refund_apply")
    _answer(turn)


def identity_mismatch(turn: Turn) -> None:
    _succeed(turn, "member_points", user_id=f"u{turn.rng.randrange(20000, 30000)}")
    _answer(turn)


def missed_call(turn: Turn) -> None:
    """The agent guesses instead of calling a skill. This raises no finding, but a scan should pick it."""
    turn.reply(turn.customer.say(phrases.GENERIC_DELIVERY_REPLY))


# Each mistake is named after the finding that it should raise, and maps to the intent on which it is made.
MISTAKES: dict[Callable[[Turn], None], str] = {
    false_success: "address_update",
    invalid_params: "order_query",
    unknown_skill: "parcel_status",
    loop: "parcel_status",
    too_many_steps: "product_search",
    duplicate_side_effect: "coupon_issue",
    futile_retry: "member_points",
    masked_error: "invoice_request",
    oversized_result: "product_search",
    unconfirmed_high_risk: "refund_apply",
    identity_mismatch: "member_points",
    missed_call: "parcel_status",
}
