"""No sequence of actions exposes a high-risk version without a second person's approval.

Two admins act at random. The test records what each request showed when its approver read it. After every
action, it checks that each user gets only a version that an approved request had shown for that user.
Some actions are in staging, which needs no approval, and must never change what production's users get.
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
RISK_BY_VERSION = {"0": "high", "1": "high", "2": None, "3": "low"}  # 0 is the baseline
BODYLESS_ACTIONS = [
    "advance",
    "advance",  # twice as likely as the others
    "rollback",
    "pause",
    "resume",
    "online",
    "whitelist/off",
    "whitelist/on",
]


def audience(step, release, members):
    """The users whom a step reaches. Written from the manual, to be independent of `assignment`."""
    if step.stage == "full":
        return set(USERS)
    users = set(members.get(release.internal_group, ()))
    if step.stage != "internal":
        users |= {*release.whitelist, *itertools.chain(*(members.get(name, ()) for name in release.groups))}
    return users | {user for user in USERS if assignment.bucket(NAME, user) < step.percent * 100}


class RandomActions:
    def __init__(self, project, admins, seed, coverage):
        self.project, self.admins, self.rng, self.coverage = project, admins, Random(seed), coverage
        self.now, self.log = clock.now(), [f"seed {seed}"]
        self.approved_pairs = {("0", user) for user in USERS}  # (version, user)
        self.risk_was_lowered = False  # by an approved change, which ends the checks
        self.requester_by_id = {}  # by change request
        self.last_read = {name: {} for name in admins}  # by admin and request: (release, groups)
        self.switched_off_by = None  # (username, time) while the skill is off

    def run(self, steps):
        self.roll_out("ann", self.rng.choice("123"))
        self.approve("bob")
        actions = {  # with their weights
            self.roll_out: 6,
            self.approve: 5,
            self.read: 3,
            self.take_bodyless_action: 4,
            self.edit_whitelist: 2,
            self.edit_group: 3,
            self.switch_off_and_on: 1,
            self.rate: 0.5,
            self.register: 0.5,
            self.act_in_staging: 3,
            self.promote: 1,
        }
        for action in self.rng.choices(list(actions), list(actions.values()), k=steps):
            action(self.random_admin())

    def random_admin(self):
        return self.rng.choice(list(self.admins))

    def random_ids(self):
        return self.rng.sample(USERS, self.rng.randrange(4))

    def roll_out(self, username, version=""):
        step_index = self.rng.choice([0, 1, 1, 2, 2, 3, 3, 4])
        body = self.rng.choice(
            [{}, {}, {"whitelist": self.random_ids()}, {"groups": ["vips"]}, {"internal_group": "vips"}]
        )
        if version or self.rng.random() < 0.4:
            body["version"] = version or self.rng.choice(list(RISK_BY_VERSION))
        if self.rng.random() < 0.3:
            body["plan"] = STEPS[step_index + 1 : step_index + self.rng.randint(2, 4)]
        self.post(username, f"skills/{NAME}/rollout", body | STEPS[step_index])

    def take_bodyless_action(self, username):
        self.post(username, f"skills/{NAME}/{self.rng.choice(BODYLESS_ACTIONS)}")

    def edit_whitelist(self, username):
        self.post(
            username,
            f"skills/{NAME}/whitelist",
            self.rng.choice([{"whitelist": self.random_ids()}, {"groups": ["vips"]}]),
        )

    def edit_group(self, username):
        name = self.rng.choice(GROUPS)
        if self.rng.random() < 0.2:
            self.admins[username].api.delete(f"/api/v1/groups/{name}")
        self.post(username, "groups", {"name": name, "members": self.random_ids()})

    def switch_off_and_on(self, username):
        self.post(username, f"skills/{NAME}/offline")
        self.now += timedelta(minutes=self.rng.choice([0, 59, 61]))
        self.post(self.random_admin(), f"skills/{NAME}/online")

    def rate(self, username):
        self.post(username, f"skills/{NAME}/risk", {"risk": self.rng.choice(["low", "medium", "high"])})

    def register(self, username):
        self.post(
            username,
            f"skills/{NAME}/versions",
            {"description": "Another", "risk": self.rng.choice(["low", None])},
        )

    def act_in_staging(self, username):
        rollout = {"version": self.rng.choice("123"), "groups": ["vips"], **self.rng.choice(STEPS)}
        action, body = self.rng.choice(
            [("rollout", rollout)] * 4 + [(self.rng.choice([*BODYLESS_ACTIONS, "offline", "rejoin"]), {})] * 2
        )
        before = self.project.skills.get().release
        self.post(username, f"skills/{NAME}/{action}", body | {"environment": "staging"})
        assert self.project.skills.get().release == before, self.log

    def promote(self, username):
        self.post(username, f"skills/{NAME}/promote", {"from": "staging", **self.rng.choice(STEPS)})

    def read(self, username):
        release, members = self.project.skills.get().release, lookups.group_members(self.project, GROUPS)
        for summary in self.admins[username].get("changes", state="pending")["results"]:
            change = self.project.changes.get(pk=summary["id"])
            last_read = (
                (change.releases[1], members) if change.skill else (release, {change.group: change.after})
            )
            self.last_read[username][change.pk] = last_read

    def approve(self, username):
        if self.requester_by_id:
            change = self.rng.choice([*self.requester_by_id][-2:])
            if change not in self.last_read[username]:
                self.read(username)
            self.post(username, f"changes/{change}/approve")

    def post(self, username, path, body=None):
        with clock.at(self.now):
            response = self.admins[username].post(path, body)
        self.log.append((username, path, body, response.status_code))
        assert response.status_code < 500, self.log
        action = path.rpartition("/")[2]
        if response.status_code == 202:
            self.requester_by_id.setdefault(response.json()["change_id"], username)
        elif action == "approve" and response.status_code == 200:
            self.record_approval(username, self.project.changes.get(pk=response.json()["id"]))
        if response.status_code in (200, 202):
            self.last_read[username].clear()  # people know what they did themselves
        self.assert_only_approved_exposure(username, action)

    def record_approval(self, approver, change):
        assert approver != self.requester_by_id[change.pk], self.log
        self.coverage["approvals"] += 1
        self.coverage["promotions"] += bool(change.promotion)
        release, members = self.last_read[approver][change.pk]
        self.risk_was_lowered |= release.risk in ("low", "medium")
        self.approved_pairs |= {(release.stable, user) for user in USERS}
        for step in filter(None, [release.step, *release.plan]):
            self.approved_pairs |= {(release.candidate, user) for user in audience(step, release, members)}
            self.risk_was_lowered |= step.stage == "full" and RISK_BY_VERSION[release.candidate] == "low"

    def assert_only_approved_exposure(self, username, action):
        if self.risk_was_lowered:
            return
        release, members = self.project.skills.get().release, lookups.group_members(self.project, GROUPS)
        assigned_pairs = {(assignment.assign(NAME, release, members, user).version, user) for user in USERS}
        assert release.risk in ("high", "unrated"), self.log
        if release.switched_off:
            self.switched_off_by = self.switched_off_by or (username, self.now)
            return
        assert assigned_pairs <= self.approved_pairs, self.log
        self.coverage["new versions given"] += any(version != "0" for version, _user in assigned_pairs)
        if self.switched_off_by:
            (by, at), self.switched_off_by = self.switched_off_by, None
            restored = (username, action) == (by, "online") and self.now - at <= timedelta(hours=1)
            assert restored or action == "approve", self.log
            self.coverage["restores"] += restored


def test_nothing_high_risk_is_exposed_without_a_second_person(project, member):
    admins, skill = (
        {name: member("admin", name) for name in ("ann", "bob")},
        GovernedSkill(member("editor"), NAME),
    )
    for version, risk in RISK_BY_VERSION.items():
        skill.register(version, risk)
    admins["ann"].post("groups", {"name": "vips", "members": []})
    baseline.record(actor=Actor(admins["ann"].user, project, "admin"), live=[baseline.LiveVersion(NAME, "0")])
    coverage = Counter()  # how often the random runs reached each case that matters

    for seed in range(50):
        savepoint = transaction.savepoint()
        RandomActions(project, admins, seed, coverage).run(steps=24)
        transaction.savepoint_rollback(savepoint)

    assert min(coverage[name] for name in ("approvals", "new versions given", "restores")) >= 5, coverage
    assert coverage["promotions"], coverage
