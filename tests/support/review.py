"""A past week's calls, and a reviewer who judges them through the API."""

from datetime import timedelta

from skillops import clock
from skillops.core import times
from skillops.quality.suspects.models import Suspect
from skillops.quality.suspects.weeks import Week
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event


class Reviewer:
    """A member who reviews the week before T0's. `day` counts from the start of that week."""

    def __init__(self, member):
        self.member, self.project = member, member.project
        self.week = Week.containing(T0, self.project.zone).shifted(-1)

    def day(self, days):
        """The time that many days after the week began."""
        return times.to_datetime(self.week.start_us) + timedelta(days=days)

    def call(self, trace_id, skill="orders", request="where is my parcel", day=1, **fields):
        """The event of a call in the week. It is not sent."""
        start = self.day(day).isoformat()
        return event("s1", skill, trace_id=trace_id, context=request, start_time=start, **fields)

    def release(self, skill, version, description, day=-60, **stage):
        """Register a low-risk version and roll it out: by default to everyone, long before the week."""
        with clock.at(self.day(day)):
            GovernedSkill(self.member, skill).register(version, "low", description=description)
            GovernedSkill(self.member, skill).do("rollout", version=version, **stage or {"stage": "full"})

    def scan(self, *suspects):
        """Store a finished scan with these suspects, ranked in this order unless one has `rank=None`.

        Each is a dict of Suspect's fields, with at least `trace_id`. An unranked one is in the random sample.
        """
        window = {"start_us": self.week.start_us, "end_us": self.week.end_us}
        scan = self.project.scans.create(**window, state="done", finished_at=clock.now(), calls=1000)
        defaults = {"span_id": "s1", "start_us": self.week.start_us, "skill": "orders", "score": 0.5}
        Suspect.objects.bulk_create(
            Suspect(
                scan=scan,
                **defaults
                | {"rank": rank, "request": suspect["trace_id"], "group": suspect["trace_id"]}
                | suspect,
            )
            for rank, suspect in enumerate(suspects, 1)
        )

    def post(self, traces, kind, **body):
        """Post one verdict of this kind on the calls of `traces`, which are ids separated by spaces."""
        calls = [{"trace_id": trace, "span_id": "s1"} for trace in traces.split()]
        return self.member.post("verdicts", {"kind": kind, **({"calls": calls} if calls else {}), **body})

    def judge(self, traces, kind, **body):
        response = self.post(traces, kind, **body)
        assert response.status_code == 201, response.content
        return response.json()

    def wrong(self, traces, expected="parcel", **body):
        """Give the verdict that another skill should have been chosen."""
        return self.judge(traces, "wrong_skill", expected_skill=expected, **body)

    def undo(self, verdict):
        return self.member.post(f"verdicts/{verdict['batch']}", method="delete").status_code

    def queue(self, **query):
        return self.member.get("review/queue", week=self.week, **query)

    def lease(self, **body):
        """Take the next item of the review queue. Returns its request, or None."""
        item = self.member.post("review/lease", {"week": str(self.week), **body}).json()["item"]
        return item and item["request"]

    def report(self):
        return self.member.get("review/report", week=self.week)
