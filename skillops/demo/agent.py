"""The simulated support agent, serving an ordinary request."""

from skillops.demo import phrases
from skillops.demo.story import STOLEN_SHARE
from skillops.demo.turns import Turn

# For each skill, the router's second choice, which it sometimes picks by mistake.
RIVALS = {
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
# Only these are mis-routed, because their rivals have no side effects.
CONFUSABLE = ("parcel_status", "product_search", "inventory_check", "invoice_request", "faq_search")
MISROUTE_SHARE = 0.008
LOOKS_UP_ORDER_FIRST = ("order_cancel", "invoice_request")


def serve(turn: Turn) -> None:
    rng, customer, skill = turn.rng, turn.customer, turn.intent
    if skill not in RIVALS:
        turn.reply(customer.say(rng, phrases.ANSWERS[skill]), "handoff" if skill == "handoff" else "respond")
        return
    rival = RIVALS[skill]
    stolen = skill == "parcel_status" and turn.clock in turn.story.stolen_requests
    if skill in CONFUSABLE and rng.random() < (STOLEN_SHARE if stolen else MISROUTE_SHARE):
        skill, rival, turn.mistake = rival, skill, "misroute"
    elif skill in LOOKS_UP_ORDER_FIRST and rng.random() < 0.3 and not _run(turn, "order_query", skill):
        return
    if _run(turn, skill, rival):
        turn.reply(customer.say(rng, phrases.ANSWERS[skill]))


def _run(turn: Turn, skill: str, rival: str) -> bool:
    """Call a skill, and say whether it or a fallback worked. If not, apologise and end the turn."""
    rng, customer = turn.rng, turn.customer
    first = turn.route(skill, rival=rival, unsure=bool(turn.mistake) and rng.random() < 0.7)
    failure = turn.recover(first, turn.root).failure
    if failure is None:
        return True
    text = customer.say(rng, phrases.APOLOGIES[failure.error_class], reason=failure.reason[customer.english])
    if failure.error_class == "param":
        turn.reply(text, "ask_user")
    elif rng.random() < (0.15 if failure.error_class == "business" else 0.5):
        turn.reply(f"{text} {customer.say(rng, phrases.ANSWERS['handoff'])}", "handoff")
    else:
        turn.reply(text)
    return False
