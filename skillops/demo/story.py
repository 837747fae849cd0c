"""The incidents and rollouts of the demo shop. Every time counts back from the moment the demo was made."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from skillops.demo.catalogue import SKILLS
from skillops.registry import assignment

PROJECT = "Demo shop"
TIME_ZONE = "Asia/Shanghai"
DAYS = 21

OUTAGE_SYSTEM = "orders-db"
# The percent of end users that the rollouts of product_search and coupon_issue reach.
SEARCH_PERCENT = 20
COUPON_PERCENT = 50
INTERNAL_USERS = [f"qa{number}" for number in range(1, 9)]
SEARCH_WHITELIST = [f"u{number}" for number in range(10_001, 10_013)]
SEARCH_STAGE = timedelta(hours=5)  # the length of the internal stage, and of the whitelist stage
# Of the requests meant for parcel_status, the share that order_query 1.1.0 takes.
STOLEN_SHARE = 0.22


@dataclass(frozen=True)
class Window:
    start: datetime
    end: datetime

    def __contains__(self, moment: datetime) -> bool:
        return self.start <= moment < self.end


@dataclass(frozen=True)
class Story:
    whole: Window  # all the demo's days
    # Every skill that needs OUTAGE_SYSTEM fails.
    outage: Window
    # coupon_issue 1.3.0 is live, and failing, until it is rolled back.
    bad_coupon: Window
    # order_query 1.1.0 is live, with words from the description of parcel_status.
    stolen_requests: Window
    # product_search 2.0.0 serves the users who are `in_rollout`.
    search_rollout: Window
    # payment_gateway times out, and refund_apply passes that up.
    gateway_timeouts: Window

    @classmethod
    def ending(cls, now: datetime) -> Self:
        now = now.astimezone(ZoneInfo(TIME_ZONE))

        def last(**length: float) -> Window:
            return Window(now - timedelta(**length), now)

        def past(*, days_ago: int, hour: int, minutes: int) -> Window:
            start = (now - timedelta(days=days_ago)).replace(hour=hour, minute=0, second=0, microsecond=0)
            return Window(start, start + timedelta(minutes=minutes))

        return cls(
            whole=last(days=DAYS),
            outage=past(days_ago=10, hour=19, minutes=150),
            bad_coupon=past(days_ago=8, hour=15, minutes=45),
            stolen_requests=last(days=6),
            search_rollout=last(days=2),
            gateway_timeouts=last(hours=6),
        )

    def version(self, skill: str, at: datetime, user_id: str) -> str:
        if skill == "order_query" and at in self.stolen_requests:
            return "1.1.0"
        if skill == "product_search" and self._gets_new_search(at, user_id):
            return "2.0.0"
        if skill == "coupon_issue" and at in self.bad_coupon:
            return "1.3.0" if _gets_candidate(skill, COUPON_PERCENT, user_id) else "1.2.0"
        return SKILLS[skill].first.number

    def _gets_new_search(self, at: datetime, user_id: str) -> bool:
        start = self.search_rollout.start
        return (
            (at >= start - 2 * SEARCH_STAGE and user_id in INTERNAL_USERS)
            or (at >= start - SEARCH_STAGE and user_id in SEARCH_WHITELIST)
            or (at >= start and in_rollout(user_id))
        )


def in_rollout(user_id: str) -> bool:
    """Whether this user gets product_search 2.0.0."""
    return user_id in SEARCH_WHITELIST or _gets_candidate("product_search", SEARCH_PERCENT, user_id)


def _gets_candidate(skill: str, percent: int, user_id: str) -> bool:
    return user_id in INTERNAL_USERS or assignment.bucket(skill, user_id) < assignment.threshold(percent)
