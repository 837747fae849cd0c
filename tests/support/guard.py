"""Replays a rollout at past times, sending its traffic through the real intake."""

import itertools
from datetime import timedelta

from skillops import clock
from skillops.guard import scheduler
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event

# Pairs of the guard's assessment and the code for why, as `GuardedSkill.check` returns them.
ROLLED_BACK = ("worse", "rolled_back")
HEALTHY = ("healthy", "like_stable")
DAY = 24 * 60  # in minutes

_trace_numbers = itertools.count()


def minute(number):
    """The time that many minutes after T0, which is a whole hour two days ago."""
    return T0 + timedelta(minutes=number)


def calls(at, version, good=0, bad=0, *, user=None, skill="refund", error_class="system", **fields):
    """`good` successes and `bad` failures in the minute `at`, each in its own trace.

    `user(n)` gives the nth call's user id.
    """
    outcomes = [{}] * good + [{"status": "failed", "error_class": error_class}] * bad
    return [
        event(
            skill=skill,
            trace_id=f"t{next(_trace_numbers)}",
            at=at * 60 + 1,
            version=version,
            **outcome | fields,
        )
        | ({"caller": {"user_id": user(nth)}} if user else {})
        for nth, outcome in enumerate(outcomes)
    ]


def costing(dollars):
    """The fields of a call that costs this much."""
    return {"usage": {"model": "any", "input_tokens": 1, "cost_usd": dollars}}


def not_enough_data(cause):
    return "not_enough_data", cause


class GuardedSkill(GovernedSkill):
    """A low-risk skill with the versions 1 to 3, of which `stable` is long released. `at` is a `minute`."""

    def __init__(self, member, name="refund", stable="1"):
        super().__init__(member, name)
        for version in "123":
            self.register(version, risk="low")
        if stable:
            self.roll_out(at=-5000, version=stable, stage="full")

    @property
    def skill(self):
        return self.member.project.skills.get(name=self.name)

    def act(self, at, action, **body):
        with clock.at(minute(at)):
            return self.do(action, **body)

    def roll_out(self, at, version="2", stage="percent", percent=10, **body):
        share = {"percent": percent} if stage == "percent" else {}
        return self.act(at, "rollout", version=version, stage=stage, **share, **body)

    def report(self, at):
        with clock.at(minute(at)):
            return self.member.get(f"skills/{self.name}/guard")

    def check(self, at):
        """Run the guard at that minute. Returns the assessment and cause that the API then gives."""
        with clock.at(minute(at)):
            scheduler.check(self.skill)
        report = self.report(at)
        return report["verdict"], report["cause"]

    def versions(self):
        release = self.skill.release
        return release.stable, release.candidate

    def entries(self):
        """The audit entries that the guard has written."""
        return list(self.member.project.audit_entries.filter(actor="(guard)").order_by("id"))
