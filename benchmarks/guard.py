"""How often the guard blames an equal version, and how soon it catches a worse: `python -m benchmarks.guard`.

The verdicts come from the product's `judge`. Only ClickHouse is replaced, by `Traffic`, and
tests/test_guard_simulation.py checks that the two count alike.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skillops.guard.judging import GRACE_US, Verdict, judge
from skillops.guard.weighing import Trial
from skillops.telemetry.outcomes import Slice, Tally
from skillops.telemetry.times import HOUR, MINUTE, SECOND

START_US = 490_000 * HOUR + 17 * SECOND


@dataclass(frozen=True)
class Scenario:
    candidate_calls: int = 10_000
    per_minute: float = 2000  # requests to both versions
    stable_fails: float = 0.02
    candidate_fails: float = 0.02
    clumps: bool = False
    # From which part of the planned time on, which share of users has the candidate.
    exposure: tuple[tuple[float, float], ...] = ((0, 0.1),)
    outage: tuple[float, float] = (0, 0)  # in the same parts; 60% of all calls fail
    # Looks come every 5 s until the candidate has had this many requests, and then once a minute.
    early_calls: int = 400


SCENARIOS = {
    "independent": Scenario(),
    "clumps": Scenario(clumps=True),
    "outage": Scenario(
        clumps=True, exposure=((0, 0.1), (0.2, 0), (0.3, 0.1), (0.4, 0.5)), outage=(0.4, 0.47)
    ),
    "fall": Scenario(candidate_calls=200, per_minute=200, candidate_fails=0.1),
    "fall-sparse": Scenario(candidate_calls=200, per_minute=10, candidate_fails=0.1, early_calls=0),
}


class Traffic:
    """One rollout's calls in order of time, and the judge's evidence about them."""

    def __init__(self, scenario: Scenario, seed: int, start_us: int = START_US) -> None:
        self.scenario, random = scenario, np.random.default_rng(seed)
        planned = scenario.candidate_calls * 10
        count, planned_us = planned * 3 // 2, planned / scenario.per_minute * MINUTE
        at = start_us + random.exponential(MINUTE / scenario.per_minute, count).cumsum().astype(np.int64)
        # With clumps, a user makes about five requests, and a few make hundreds.
        user = (count // 5 * random.random(count) ** 2).astype(int) if scenario.clumps else np.arange(count)
        self.cuts = [start_us + int(part * planned_us) for part, _share in scenario.exposure]
        shares = np.array([share for _part, share in scenario.exposure])
        candidate = random.random(count)[user] < shares[np.searchsorted(self.cuts, at, "right") - 1]
        chance = np.where(candidate, scenario.candidate_fails, scenario.stable_fails)
        if scenario.clumps:  # half of all failures belong to users for whom nothing works
            chance = np.where(random.random(count)[user] < chance / 2, 1, chance / 2)
        begins, ends = (start_us + part * planned_us for part in scenario.outage)
        chance = np.where((begins <= at) & (at < ends), np.maximum(chance, 0.6), chance)
        failed = random.random(count) < chance
        # A failed request is tried up to three more times, and 70% of those tries fail too.
        tries = 1 + failed * np.minimum(random.geometric(0.3, count), 3) * scenario.clumps
        kept = np.searchsorted((tries * candidate).cumsum(), scenario.candidate_calls) + 1
        self.at, self.user, self.candidate, self.failed, self.tries = (
            column[:kept] for column in (at, user, candidate, failed, tries)
        )
        self._index()

    def _index(self) -> None:
        """Retries are not counted, so everything here is about first attempts."""
        cut = np.array(self.cuts)[np.searchsorted(self.cuts, self.at, "right") - 1]
        begins = np.maximum(self.at // MINUTE * MINUTE, cut)
        opens = np.diff(begins, prepend=0) > 0
        self.starts = begins[opens].tolist()
        self.cell = (opens.cumsum() - 1) * 2 + ~self.candidate
        self.who = self.user * 2 + self.candidate
        self.visit = np.zeros(len(self.at))
        self.visit[np.unique(self.who * len(self.starts) + self.cell // 2, return_index=True)[1]] = 1

    def slices(self, start_us: int, end_us: int) -> list[Slice]:
        part = slice(*np.searchsorted(self.at, [start_us, end_us]))
        who, cell, failed = self.who[part], self.cell[part], self.failed[part]
        if not len(who):
            return []
        weight, cells = 1 / np.bincount(who)[who], 2 * len(self.starts)
        first, last = cell[0] // 2, cell[-1] // 2 + 1
        sums = (
            np.bincount(cell, weight, cells),
            np.bincount(cell[failed], weight[failed], cells),
            np.bincount(cell, self.visit[part], cells),
        )
        tallies = list(map(Tally, *(column[2 * first : 2 * last].tolist() for column in sums)))
        return list(map(Slice, self.starts[first:last], tallies[::2], tallies[1::2]))

    def past(self) -> Tally:
        return Tally()  # no traffic before the rollout

    def outages(self, start_us: int, end_us: int) -> set[int]:
        return set()  # no other skill shows them

    def trial(self, now_us: int) -> Trial:
        cuts = [cut for cut in self.cuts if cut <= now_us]
        share = self.scenario.exposure[len(cuts) - 1][1]
        return Trial(self.cuts[0] - HOUR, self.cuts[0], cuts, share=share, paused=not share)

    def looks(self) -> list[int]:
        """Those with a new call to see. The last sees the last call."""
        early = self.candidate.cumsum() <= self.scenario.early_calls
        step = np.where(early, 5 * SECOND, MINUTE)
        return (np.unique((self.at // step + 1) * step) + GRACE_US).tolist()


def is_rolled_back(scenario: Scenario, seed: int) -> bool:
    traffic = Traffic(scenario, seed)
    return any(judge(traffic.trial(now), traffic, now).verdict == Verdict.WORSE for now in traffic.looks())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--rollouts", type=int, default=1000)
    parser.add_argument("--every-5s", action="store_true", help="look every 5 s throughout, which is slow")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for name in options.scenarios:
            scenario = replace(SCENARIOS[name], early_calls=10**9) if options.every_5s else SCENARIOS[name]
            rolled = sum(pool.map(partial(is_rolled_back, scenario), range(options.rollouts), chunksize=20))
            print(f"{name}: {rolled} of {options.rollouts} rolled back", flush=True)


if __name__ == "__main__":
    main()
