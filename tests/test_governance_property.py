"""No sequence of actions exposes a high-risk version without a second person's approval.

The oracle knows nothing of the gate. It reads what each approved request said it would do, and after every
action asks who is given which version.
"""

import itertools
from datetime import timedelta

from django.db import transaction
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from skillops import clock
from skillops.accounts.roles import Actor
from skillops.registry import baseline
from skillops.rollouts import bases, deciding
from tests.governing import Governed

NAME = "refund"
USERS = [f"u{number}" for number in range(8)]
WHO = st.sampled_from(["ann", "bob"])
IDS = st.lists(st.sampled_from(USERS), max_size=3, unique=True)
GROUPS = st.sampled_from(["internal", "vips"])
STEPS = [
    {"stage": "internal"},
    {"stage": "whitelist"},
    {"stage": "percent", "percent": 30},
    {"stage": "percent", "percent": 70},
    {"stage": "full"},
]
# Version 0 is the baseline.
DECLARED = {"0": "high", "1": "high", "2": None, "3": "low"}
SIMPLE = ["advance", "rollback", "pause", "resume", "offline", "online", "whitelist/off", "whitelist/on"]


def audience(step, whitelist, groups, internal, members):
    """Written from the manual, and not from `deciding`."""
    if step.stage == "full":
        return set(USERS)
    reached = set(members.get(internal, ()))
    if step.stage != "internal":
        reached |= {*whitelist, *itertools.chain(*(members.get(group, ()) for group in groups))}
    return reached | {user for user in USERS if deciding.bucket(NAME, user) < step.percent * 100}


def test_nothing_high_risk_is_exposed_without_a_second_person(project, member):
    people = {name: member("admin", name) for name in ("ann", "bob")}
    skill = Governed(people["ann"], NAME)
    skill.register("0")
    people["ann"].post("groups", {"name": "vips", "members": []})
    baseline.record(actor=Actor(people["ann"].user, project, "admin"), live=[baseline.Live(NAME, "0")])
    for version in "12":
        skill.register(version, DECLARED[version])
    seen = {"approvals": 0, "new exposure": 0, "restores": 0}

    class Governance(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.savepoint, self.now = transaction.savepoint(), clock.now()
            self.allowed = {("0", user) for user in USERS}
            self.lowered = False  # by an approved change; the promise is about high-risk skills
            self.requesters, self.last = {}, ("", "")
            self.offline_by = None

        def teardown(self):
            transaction.savepoint_rollback(self.savepoint)

        def post(self, who, path, body=None):
            self.last = (who, path.rpartition("/")[2])
            with clock.at(self.now):
                response = people[who].post(path, body)
            assert response.status_code < 500
            if response.status_code == 202:
                self.requesters[response.json()["change_id"]] = who
            return response

        @rule(
            who=WHO,
            version=st.sampled_from(list(DECLARED)),
            steps=st.sets(st.integers(0, 4), min_size=1, max_size=3).map(sorted),
            aim=st.fixed_dictionaries(
                {},
                optional={"whitelist": IDS, "groups": st.lists(GROUPS, max_size=1), "internal_group": GROUPS},
            ),
            approve=st.booleans(),
        )
        def roll_out(self, who, version, steps, aim, approve):
            first, *plan = (STEPS[index] for index in steps)
            body = {"version": version, **first, **aim, **({"plan": plan} if plan else {})}
            response = self.post(who, f"skills/{NAME}/rollout", body)
            if approve and response.status_code == 202:
                self.approve_by("bob" if who == "ann" else "ann", response.json()["change_id"])

        @rule(who=WHO, actions=st.lists(st.sampled_from(SIMPLE), min_size=1, max_size=3))
        def act(self, who, actions):
            for action in actions:
                self.post(who, f"skills/{NAME}/{action}")
                self.exposure_is_approved()

        @rule(who=WHO, ids=IDS, groups=st.lists(GROUPS, max_size=1))
        def edit_whitelist(self, who, ids, groups):
            self.post(who, f"skills/{NAME}/whitelist", {"whitelist": ids, "groups": groups})

        @rule(who=WHO, name=GROUPS, ids=IDS, delete=st.booleans())
        def edit_group(self, who, name, ids, delete):
            if delete:
                people[who].api.delete(f"/api/v1/groups/{name}")
            self.post(who, "groups", {"name": name, "members": ids})

        @rule(who=WHO, risk=st.sampled_from(["low", "medium", "high"]))
        def rate(self, who, risk):
            self.post(who, f"skills/{NAME}/risk", {"risk": risk})

        @rule(who=WHO, minutes=st.sampled_from([0, 59, 61]))
        def register_and_wait(self, who, minutes):
            skill.by(people[who]).register("3", DECLARED["3"])
            self.now += timedelta(minutes=minutes)

        @precondition(lambda self: self.requesters)
        @rule(who=WHO, age=st.integers(0, 2))
        def approve(self, who, age):
            self.approve_by(who, sorted(self.requesters)[-1 - age % len(self.requesters)])

        def approve_by(self, who, change_id):
            """What the approver is shown is read before they approve."""
            change, release = project.changes.get(pk=change_id), project.skills.get().release
            members = bases.members(project, ["internal", "vips"])
            if self.post(who, f"changes/{change_id}/approve").status_code != 200:
                return
            assert who != self.requesters[change_id]
            seen["approvals"] += 1
            if change.skill:
                release = change.releases[1]
            else:
                members[change.group] = change.after
            self.lowered |= release.risk in ("low", "medium")
            self.allowed |= {(release.stable, user) for user in USERS}
            for step in filter(None, [release.step, *release.plan]):
                reached = audience(step, release.whitelist, release.groups, release.internal_group, members)
                self.allowed |= {(release.candidate, user) for user in reached}
                self.lowered |= step.stage == "full" and DECLARED[release.candidate] == "low"

        @invariant()
        def exposure_is_approved(self):
            release = project.skills.get().release
            members = bases.members(project, release.named_groups)
            given = {(deciding.decide(NAME, release, members, user).version, user) for user in USERS}
            given = {pair for pair in given if pair[0]}
            seen["new exposure"] += any(version != "0" for version, _user in given)
            assert self.lowered or (release.risk == "high" or release.stable == "2")
            assert self.lowered or given <= self.allowed
            if not given:
                self.offline_by = self.offline_by or (self.last[0], self.now)
            elif self.offline_by:
                (who, at), self.offline_by = self.offline_by, None
                restored = self.last == (who, "online") and self.now - at <= timedelta(hours=1)
                seen["restores"] += restored
                assert self.lowered or restored or self.last[1] == "approve"

    run_state_machine_as_test(Governance, settings=settings(max_examples=60, stateful_step_count=25))

    assert min(seen.values()) > 0, seen
