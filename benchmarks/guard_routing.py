"""The routing scenarios of `python -m benchmarks.guard`: how often a rollout is flagged as a routing shift.

The statistics are the product's `mixes.assess`. The simulation draws users, their tastes and their requests.
"""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from skillops.guard.routing import mixes
from skillops.guard.routing.arms import Role
from skillops.guard.routing.results import Expected, Flow, Mix

OWN, NEIGHBOUR = 0, 1  # the skill that is rolled out, and the one that it may take from
LOOK_GROWTH = 0.05  # the guard looks again once the traffic has grown by this much


@dataclass(frozen=True)
class Scenario:
    skills: int = 30  # the others' shares fall as 1/rank
    own_share: float = 0.1
    neighbour_share: float = 0.1
    calls_file: str = ""  # real routing choices, whose mix replaces those three
    requests: int = 10_000  # during the rollout
    users: int = 0  # 0: every request is another user's. Otherwise a few make far more than the rest
    tastes: float = 0  # a Dirichlet concentration: the lower, the more users differ. 0: they do not
    repeats: float = 0  # the chance that a user asks for the same as last time
    past: int = 0  # requests before the rollout
    percents: tuple[int, ...] = (50,)  # each for an equal part of the requests
    listed: int = 0  # whitelisted users, who make a fifth of the requests and like other skills than the rest
    testing: float = 0  # the share of their requests that try the skill on purpose, once they have it
    drift: float = 0  # the standard deviation of the logarithm of each skill's demand, in each of six periods
    rival: bool = False  # another rollout, at 50% and for the same whitelist, takes half of the neighbour's
    takes: float = 0  # the part of the neighbour's requests that the candidate takes
    loses: float = 0  # the part of its own that it loses to the neighbour
    predicted: float = 0  # what its eval said that it takes
    # Stop after this many requests that are meant for the skill that loses, from all users or from only
    # those who have the candidate.
    within: int = 0
    candidate_only: bool = True


HABITS = Scenario(users=2000, tastes=3, repeats=0.5, past=10_000)
FEW = Scenario(users=30, tastes=30, past=10_000)
WHITELIST = replace(HABITS, percents=(0,), listed=40)
HARMLESS = {
    "one-each": Scenario(),
    "one-each-5%": Scenario(percents=(5,)),
    "two-skills": Scenario(skills=2, own_share=0.5, neighbour_share=0.5),
    "habits": HABITS,
    "habits-no-past": replace(HABITS, past=0, percents=(10,)),
    "few-users": replace(FEW, tastes=3, repeats=0.5),
    "few-users-two-skills": replace(
        FEW, users=12, tastes=3, past=0, skills=2, own_share=0.5, neighbour_share=0.5
    ),
    "widening": replace(HABITS, percents=(5, 10, 25, 50), drift=0.5),
    "two-rollouts": replace(HABITS, rival=True),
    "whitelist": WHITELIST,
    "whitelist-testers": replace(WHITELIST, testing=0.3),
    "whitelist-drift": replace(WHITELIST, drift=0.5),
    "whitelist-two-rollouts": replace(WHITELIST, rival=True),
    "whitelist-and-10%": replace(WHITELIST, percents=(0, 10), testing=0.3),
    "predicted": replace(HABITS, takes=0.5, predicted=0.4),
}
TAKES_HALF = {"takes": 0.5, "within": 300}
SHIFTED = {
    "takes-one-each": replace(Scenario(), **TAKES_HALF),  # type: ignore[arg-type]
    "takes-habits": replace(HABITS, **TAKES_HALF),  # type: ignore[arg-type]
    "takes-few-users": replace(FEW, tastes=0, **TAKES_HALF),  # type: ignore[arg-type]
    "takes-few-users-tastes": replace(FEW, **TAKES_HALF),  # type: ignore[arg-type]
}
_ONE_EACH = SHIFTED["takes-one-each"]
SHIFTED |= {
    "takes-busy-skill": replace(_ONE_EACH, own_share=0.4, neighbour_share=0.05),
    "takes-few-users-no-past": replace(SHIFTED["takes-few-users-tastes"], past=0),
    "takes-10%": replace(_ONE_EACH, percents=(10,)),
    "takes-whitelist": replace(WHITELIST, takes=0.5, within=300, tastes=30, repeats=0),
    "takes-two-rollouts": replace(SHIFTED["takes-habits"], rival=True),
    "takes-more-than-predicted": replace(SHIFTED["takes-habits"], takes=0.9, predicted=0.1),
    "loses": replace(_ONE_EACH, takes=0, loses=0.5),
}
SCENARIOS = HARMLESS | SHIFTED


@cache
def real_mix(calls_file: str) -> list[float]:
    """The shares of a file's choices, starting with the pair of skills that its router confused most."""
    rows = [json.loads(line) for line in Path(calls_file).read_text().splitlines()]
    counts = Counter(row["skill"] for row in rows)
    confused = Counter((row["skill"], row["expected"]) for row in rows if row["skill"] != row["expected"])
    pair = next(pair for pair, _count in confused.most_common() if pair[1] in counts)
    return [counts[name] / len(rows) for name in dict.fromkeys([*pair, *counts])]


def usual_mix(scenario: Scenario) -> np.ndarray:
    if scenario.calls_file:
        return np.array(real_mix(scenario.calls_file))
    others, left = 1 / np.arange(3, scenario.skills + 1), 1 - scenario.own_share - scenario.neighbour_share
    return np.array([scenario.own_share, scenario.neighbour_share, *(others * left / others.sum())])


class Rollout:
    """One rollout's requests in time order, after `scenario.past` earlier ones."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.random = scenario, np.random.default_rng(seed)
        self.count = scenario.past + scenario.requests
        self._draw_users()
        self._draw_intents()
        self._route()

    def _draw_users(self) -> None:
        scenario, random, count = self.scenario, self.random, self.count
        self.users = scenario.users or count
        activity = random.lognormal(0, 1, self.users)
        if listed := scenario.listed:
            activity[:listed] *= activity[listed:].sum() / activity[:listed].sum() / 4
        self.user = random.choice(self.users, count, p=activity / activity.sum())
        self.user = self.user if scenario.users else np.arange(count)
        self.is_listed, self.is_during = self.user < listed, np.arange(count) >= scenario.past
        stage = (np.arange(count) - scenario.past).clip(0) * len(scenario.percents) // scenario.requests
        self.percent = np.array(scenario.percents)[stage]
        self.has_candidate = self._selected(self.percent)

    def _selected(self, percent: np.ndarray | int) -> np.ndarray:
        return self.is_during & (self.is_listed | (self.random.random(self.users)[self.user] < percent / 100))

    def _draw_intents(self) -> None:
        scenario, random, count, mix = self.scenario, self.random, self.count, usual_mix(self.scenario)
        tastes = np.tile(mix, (self.users, 1))
        tastes[: scenario.listed] *= random.lognormal(0, 0.7, len(mix))
        if scenario.tastes:
            tastes = random.gamma(scenario.tastes * tastes) + 1e-12
        demand = random.lognormal(0, scenario.drift, (6, len(mix)))[np.arange(count) * 6 // count]
        odds = (tastes[self.user] * demand).cumsum(axis=1)
        self.intent = (odds < random.random((count, 1)) * odds[:, -1:]).sum(axis=1)
        self.by_user = np.argsort(self.user, kind="stable")
        is_fresh = (np.diff(self.user[self.by_user], prepend=-1) > 0) | (
            random.random(count) >= scenario.repeats
        )
        self.intent[self.by_user] = self.intent[self.by_user][
            np.maximum.accumulate(is_fresh * np.arange(count))
        ]
        self.intent[self.is_listed & self.is_during & (random.random(count) < scenario.testing)] = OWN

    def _route(self) -> None:
        scenario, self.choice = self.scenario, self.intent.copy()
        moves = [(self.has_candidate, NEIGHBOUR, OWN, scenario.takes)]
        moves += [(self.has_candidate, OWN, NEIGHBOUR, scenario.loses)]
        moves[:0] = [(self._selected(50), NEIGHBOUR, 2, 0.5)] if scenario.rival else []
        for has_version, source, target, part in moves:
            is_moved = has_version & (self.intent == source) & (self.random.random(self.count) < part)
            self.choice[is_moved] = target

    def looks(self) -> list[tuple[int, int]]:
        """At each look, the requests so far, and how many of them count towards `within`."""
        scenario = self.scenario
        is_counted = self.has_candidate if scenario.candidate_only else self.is_during
        counted = (is_counted & (self.intent == (OWN if scenario.loses else NEIGHBOUR))).cumsum()
        last = min(
            int(counted.searchsorted(scenario.within)) + 1 if scenario.within else self.count, self.count
        )
        steps = round(np.log((last - scenario.past) / 20) / LOOK_GROWTH)
        ends = scenario.past + np.unique(np.geomspace(20, last - scenario.past, steps).round().astype(int))
        return [(end, int(counted[end - 1])) for end in ends.tolist()]

    def requests(self) -> mixes.Requests:
        during = np.where(self.has_candidate, Role.CANDIDATE, Role.CONTROL)
        listed = np.where(self.is_during, Role.LISTED, Role.LISTED_PAST)
        role = np.where(self.is_listed, listed, np.where(self.is_during, during, Role.PAST))
        names = [str(number) for number in range(len(usual_mix(self.scenario)))]
        columns = (self.user, self.choice, role, self.percent * 100)
        return mixes.Requests(names, *(column[self.by_user] for column in columns))


def outcome(scenario: Scenario, seed: int) -> tuple[Mix, int]:
    """Simulate a rollout until it is flagged. Returns the last result, and the requests counted by then."""
    if scenario.within:  # draw about twice as many requests as that takes
        exposure = (scenario.percents[0] / 100 or 0.1) if scenario.candidate_only else 1
        scenario = replace(scenario, requests=round(2 * scenario.within / usual_mix(scenario)[1] / exposure))
    rollout = Rollout(scenario, seed)
    requests = rollout.requests()
    expected = Expected((Flow(str(NEIGHBOUR), str(OWN), scenario.predicted),) if scenario.predicted else ())
    for end, counted in rollout.looks():  # noqa: B007 (the last is returned)
        mix = mixes.assess(requests.where(rollout.by_user < end), str(OWN), expected)
        if mix.status == "shifted":
            break
    return mix, counted


def summary(runs: list[tuple[Mix, int]]) -> str:
    flagged = [(mix.shift, counted) for mix, counted in runs if mix.status == "shifted" and mix.shift]
    text = f"{len(flagged)} of {len(runs)} flagged"
    if flagged:
        named = sum({*shift.gained, *shift.lost} >= {str(OWN), str(NEIGHBOUR)} for shift, _counted in flagged)
        median = np.median([counted for _shift, counted in flagged])
        text += f" after a median of {median:.0f} requests, {named} naming both skills"
    return f"{text}; {dict(Counter(mix.status for mix, _counted in runs).most_common())}"
