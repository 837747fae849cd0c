"""No sequence of actions exposes a high-risk version without a second person's approval.

Two admins act at random. The oracle knows nothing of the gate: it takes what each request said it would do
when its approver read it, and after every action asks who is given which version.
"""

import itertools
from collections import Counter
from datetime import timedelta
from random import Random

import pytest
from django.db import transaction

from skillops import clock
from skillops.accounts.roles import Actor
from skillops.publishing import baseline
from skillops.registry import assignment
from skillops.rollouts import lookups
from tests.support.governance import GovernedSkill

pytestmark = pytest.mark.slow

NAME = "refund"
USERS = [f"u{number}" for number in range(20)]
GROUPS = ["internal", "vips"]
STEPS = [
    {"stage": "internal"},
    {"stage": "whitelist"},
    {"stage": "percent", "percent": 20},
    {"stage": "percent", "percent": 50},
    {"stage": "full"},
]
DECLARED = {"0": "high", "1": "high", "2": None, "3": "low"}  # 0 is the baseline
SIMPLE = ["advance", "advance", "rollback", "pause", "resume", "online", "whitelist/off", "whitelist/on"]


def audience(step, release, members):
    """Written from the manual, and not from `assignment`."""
    if step.stage == "full":
        return set(USERS)
    reached = set(members.get(release.internal_group, ()))
    if step.stage != "internal":
        reached |= {*release.whitelist, *itertools.chain(*(members.get(name, ()) for name in release.groups))}
    return reached | {user for user in USERS if assignment.bucket(NAME, user) < step.percent * 100}


class RandomActions:
    def __init__(self, project, people, seed, seen):
        self.project, self.people, self.rng, self.seen = project, people, Random(seed), seen
        self.now, self.log = clock.now(), [f"seed {seed}"]
        self.allowed = {("0", user) for user in USERS}
        self.lowered = False  # by an approved change; the promise is about high-risk skills
        self.requests = {}  # who asked
        self.shown = {name: {} for name in people}  # for each request read: its release and the groups
        self.offline = None

    def run(self, steps):
        self.roll_out("ann", self.rng.choice("123"))
        self.approve("bob")
        actions = {
            self.roll_out: 6,
            self.approve: 5,
            self.read: 3,
            self.act: 4,
            self.edit_whitelist: 2,
            self.edit_group: 3,
            self.switch_off_and_on: 1,
            self.rate: 0.5,
            self.register: 0.5,
        }
        for action in self.rng.choices(list(actions), list(actions.values()), k=steps):
            action(self.someone())

    def someone(self):
        return self.rng.choice(list(self.people))

    def ids(self):
        return self.rng.sample(USERS, self.rng.randrange(4))

    def roll_out(self, who, version=""):
        first = self.rng.choice([0, 1, 1, 2, 2, 3, 3, 4])
        body = self.rng.choice(
            [{}, {}, {"whitelist": self.ids()}, {"groups": ["vips"]}, {"internal_group": "vips"}]
        )
        if version or self.rng.random() < 0.4:
            body["version"] = version or self.rng.choice(list(DECLARED))
        if self.rng.random() < 0.3:
            body["plan"] = STEPS[first + 1 : first + self.rng.randint(2, 4)]
        self.post(who, f"skills/{NAME}/rollout", body | STEPS[first])

    def act(self, who):
        self.post(who, f"skills/{NAME}/{self.rng.choice(SIMPLE)}")

    def edit_whitelist(self, who):
        self.post(
            who,
            f"skills/{NAME}/whitelist",
            self.rng.choice([{"whitelist": self.ids()}, {"groups": ["vips"]}]),
        )

    def edit_group(self, who):
        name = self.rng.choice(GROUPS)
        if self.rng.random() < 0.2:
            self.people[who].api.delete(f"/api/v1/groups/{name}")
        self.post(who, "groups", {"name": name, "members": self.ids()})

    def switch_off_and_on(self, who):
        self.post(who, f"skills/{NAME}/offline")
        self.now += timedelta(minutes=self.rng.choice([0, 59, 61]))
        self.post(self.someone(), f"skills/{NAME}/online")

    def rate(self, who):
        self.post(who, f"skills/{NAME}/risk", {"risk": self.rng.choice(["low", "medium", "high"])})

    def register(self, who):
        self.post(
            who, f"skills/{NAME}/versions", {"description": "Another", "risk": self.rng.choice(["low", None])}
        )

    def read(self, who):
        release, members = self.project.skills.get().release, lookups.group_members(self.project, GROUPS)
        for found in self.people[who].get("changes", state="pending")["results"]:
            change = self.project.changes.get(pk=found["id"])
            shown = (change.releases[1], members) if change.skill else (release, {change.group: change.after})
            self.shown[who][change.pk] = shown

    def approve(self, who):
        if self.requests:
            change = self.rng.choice([*self.requests][-2:])
            if change not in self.shown[who]:
                self.read(who)
            self.post(who, f"changes/{change}/approve")

    def post(self, who, path, body=None):
        with clock.at(self.now):
            response = self.people[who].post(path, body)
        self.log.append((who, path, body, response.status_code))
        assert response.status_code < 500, self.log
        action = path.rpartition("/")[2]
        if response.status_code == 202:
            self.requests.setdefault(response.json()["change_id"], who)
        elif action == "approve" and response.status_code == 200:
            self.allow(who, self.project.changes.get(pk=response.json()["id"]))
        if response.status_code in (200, 202):
            self.shown[who].clear()  # people know what they did themselves
        self.check(who, action)

    def allow(self, approver, change):
        assert approver != self.requests[change.pk], self.log
        self.seen["approvals"] += 1
        release, members = self.shown[approver][change.pk]
        self.lowered |= release.risk in ("low", "medium")
        self.allowed |= {(release.stable, user) for user in USERS}
        for step in filter(None, [release.step, *release.plan]):
            self.allowed |= {(release.candidate, user) for user in audience(step, release, members)}
            self.lowered |= step.stage == "full" and DECLARED[release.candidate] == "low"

    def check(self, who, action):
        if self.lowered:
            return
        release, members = self.project.skills.get().release, lookups.group_members(self.project, GROUPS)
        given = {(assignment.assign(NAME, release, members, user).version, user) for user in USERS}
        assert release.risk in ("high", "unrated"), self.log
        if release.switched_off:
            self.offline = self.offline or (who, self.now)
            return
        assert given <= self.allowed, self.log
        self.seen["new versions given"] += any(version != "0" for version, _user in given)
        if self.offline:
            (by, at), self.offline = self.offline, None
            restored = (who, action) == (by, "online") and self.now - at <= timedelta(hours=1)
            assert restored or action == "approve", self.log
            self.seen["restores"] += restored


def test_nothing_high_risk_is_exposed_without_a_second_person(project, member):
    people, skill = (
        {name: member("admin", name) for name in ("ann", "bob")},
        GovernedSkill(member("editor"), NAME),
    )
    for version, risk in DECLARED.items():
        skill.register(version, risk)
    people["ann"].post("groups", {"name": "vips", "members": []})
    baseline.record(actor=Actor(people["ann"].user, project, "admin"), live=[baseline.LiveVersion(NAME, "0")])
    seen = Counter()

    for seed in range(50):
        savepoint = transaction.savepoint()
        RandomActions(project, people, seed, seen).run(20)
        transaction.savepoint_rollback(savepoint)

    assert min(seen[name] for name in ("approvals", "new versions given", "restores")) >= 5, seen
