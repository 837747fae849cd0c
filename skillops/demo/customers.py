"""The demo's customers, and the requests that they make."""

from dataclasses import dataclass, field
from random import Random
from typing import Any

from skillops.demo import phrases

POPULATION = 6000


@dataclass(frozen=True)
class Customer:
    rng: Random = field(compare=False)  # the conversation's generator, which picks the wordings
    user_id: str
    session_id: str
    english: bool
    permission: str
    channel: str
    environment: str
    facts: dict[str, Any]  # the order, product and so on, for one conversation's phrases, params and results

    def say(self, phrase: phrases.Phrase, **extra_facts: str) -> str:
        return phrases.pick(self.rng, phrase, self.english).format(**self.facts, **extra_facts)

    def request(self, intent: str) -> str:
        text = self.say(phrases.REQUESTS[intent])
        if intent in ("chat", "handoff"):
            return text
        closer = self.say(phrases.CLOSERS)
        full_stop = "." if self.english and closer and not text.endswith("?") else ""
        return self.say(phrases.OPENERS) + text + full_stop + closer


def random_customer(rng: Random) -> Customer:
    # Squaring favours low numbers, so that some customers come back often.
    number = int(POPULATION * rng.random() ** 2)
    english = number % 4 == 1
    product_index = rng.randrange(len(phrases.PRODUCTS))
    city = phrases.pick(rng, phrases.CITIES, english)
    is_staging = rng.random() < 0.03
    return Customer(
        rng,
        user_id=f"qa{number % 8 + 1}" if is_staging else f"u{10000 + number}",
        session_id=f"chat-{rng.getrandbits(48):012x}",
        english=english,
        permission="vip" if number % 9 == 2 else "member",
        channel=rng.choices(("app", "web", "wechat"), (4, 6, 0) if english else (5, 2, 4))[0],
        environment="staging" if is_staging else "production",
        facts={
            "order": f"SO{rng.randrange(10**9, 10**10)}",
            "product": phrases.PRODUCTS[product_index][english],
            "sku": f"SKU-{1000 + 37 * product_index + rng.randrange(4)}",
            "amount": rng.randrange(4, 60) * 10 - 1,
            "budget": rng.choice((600, 800, 1000)),
            "coupon": rng.choice((5, 10, 20)),
            "points": 120 + number * 37 % 4800,
            "city": city,
            "address": phrases.pick(rng, phrases.STREETS, english).format(
                city=city, number=rng.randint(1, 400)
            ),
        },
    )
