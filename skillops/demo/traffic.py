"""Three weeks of conversations. The same story and size always give the same events."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from random import Random
from typing import NamedTuple

from skillops.demo import agent, customers, phrases
from skillops.demo.story import Story, Window
from skillops.demo.turns import Turn

SEED = 2
# How busy each hour of the shop's day is.
TRAFFIC_BY_HOUR = (
    *(22, 12, 7, 5, 5, 8, 16, 32, 55, 78, 90, 86),  # from midnight
    *(74, 76, 82, 80, 74, 68, 72, 88, 100, 96, 70, 42),  # from noon
)
WEEKDAY_SHARE = 0.85  # a weekday's traffic, as a share of a weekend day's
INTENT_WEIGHTS = {
    "parcel_status": 22,
    "order_query": 15,
    "product_search": 17,
    "faq_search": 11,
    "inventory_check": 6,
    "refund_apply": 7,
    "order_cancel": 4,
    "address_update": 4,
    "coupon_issue": 4,
    "invoice_request": 3,
    "member_points": 4,
    "chat": 3,
    "handoff": 1.5,
}
REFUND_INTENTS = {"refund_apply", "order_cancel"}  # a conversation has only one, as an order is refunded once
# The measured mean, used to work out how many conversations give the wanted number of traces.
TURNS_PER_CONVERSATION = 1.455


class Plan(NamedTuple):  # for one conversation
    at: datetime
    intent: str
    mistake: Callable[[Turn], None] | None = None  # one of `agent.MISTAKES`, which then scripts the turn


def turns(story: Story, size: int) -> Iterator[Turn]:
    """About `size` traces, oldest conversation first."""
    # Each conversation has its own random generator. With a shared generator, the hour when the demo is made
    # would change who calls and what fails, and now and then leave a part of the story too faint to show.
    plans = enumerate(_plan_conversations(story, size))
    for number, plan in sorted(plans, key=lambda pair: pair[1].at):
        for turn in _conversation(Random(f"{SEED} {number}"), story, plan):
            if turn.clock < story.whole.end:
                yield turn


def _plan_conversations(story: Story, size: int) -> list[Plan]:
    """Plan the conversations. Their number and intents are fixed; only their times depend on the story."""
    time_rng, intent_rng = Random(f"{SEED} times"), Random(f"{SEED} intents")
    # Each part of the story gets its own conversations, so that it shows in a small demo or a quiet hour.
    plans = [
        Plan(_moment(time_rng, window), intent)
        for window, intent, count in (
            (story.outage, "order_query", 15),
            (story.outage, "parcel_status", 15),
            (story.bad_coupon, "coupon_issue", 60),
            (story.stolen_requests, "parcel_status", 60),
            (story.search_rollout, "product_search", 60),
            (story.gateway_timeouts, "refund_apply", 30 + size // 800),
        )
        for _ in range(count)
    ]
    for mistake, intent in agent.MISTAKES.items():
        # Make one instance recent, so that it shows in the pages' default period of a week.
        windows = [story.search_rollout, *[story.whole] * (1 + size // 2000)]
        plans += [Plan(_moment(time_rng, window), intent, mistake) for window in windows]
    ordinary_count = round(size / TURNS_PER_CONVERSATION) - len(plans)
    return plans + [Plan(_moment(time_rng, story.whole), _intent(intent_rng)) for _ in range(ordinary_count)]


def _moment(rng: Random, window: Window) -> datetime:
    while True:
        at = window.start + (window.end - window.start) * rng.random()
        if rng.random() * 100 < TRAFFIC_BY_HOUR[at.hour] * (WEEKDAY_SHARE if at.weekday() < 5 else 1):
            return at


def _intent(rng: Random) -> str:
    return rng.choices(list(INTENT_WEIGHTS), list(INTENT_WEIGHTS.values()))[0]


def _conversation(rng: Random, story: Story, plan: Plan) -> list[Turn]:
    customer = customers.random_customer(rng)
    conversation: list[Turn] = []

    def start_turn(request: str, intent: str) -> Turn:
        at = conversation[-1].clock + timedelta(seconds=rng.uniform(5, 70)) if conversation else plan.at
        conversation.append(Turn(rng, story, customer, at, request, intent))
        return conversation[-1]

    if plan.mistake:
        turn = start_turn(customer.request(plan.intent), plan.intent)
        turn.mistake = plan.mistake.__name__
        plan.mistake(turn)
        return conversation
    intent, served_intents = plan.intent, set[str]()
    while intent not in served_intents:
        served_intents |= REFUND_INTENTS if intent in REFUND_INTENTS else {intent}
        request = customer.request(intent)
        if intent == "refund_apply" and rng.random() < 0.5:
            # Half the customers confirm a refund in a separate turn. The rest press a button in the turn.
            start_turn(request, "chat").reply(customer.say(phrases.CONFIRM), "ask_user")
            request = customer.say(phrases.YES)
        agent.serve(turn := start_turn(request, intent))
        if turn.root["next_decision"]["action"] == "handoff":
            return conversation
        if turn.mistake and rng.random() < 0.3:
            # The answer missed the point, so the customer asks again.
            agent.serve(start_turn(customer.request(intent), intent))
        if rng.random() < 0.3:
            intent = _intent(rng)
    if rng.random() < 0.1:
        start_turn(customer.say(phrases.THANKS), "chat").reply(customer.say(phrases.WELCOME))
    return conversation
