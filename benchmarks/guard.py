"""How often the guard rolls back a harmless version, and a worse one: `python -m benchmarks.guard`.

The assessments come from the product's `analyse`, and error classes from its classifier. Only the ClickHouse
queries are simulated, by `Traffic`; tests/integration/guard/test_simulation.py checks that both count alike.
The scenarios named `routing-…` are in guard_routing.py.
"""

import argparse
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import django
import numpy as np
from django.apps import apps

if not apps.ready:  # the imports below load Django's models; no database is opened
    os.environ["DJANGO_SETTINGS_MODULE"] = "skillops.settings"
    django.setup()

from benchmarks import guard_routing
from skillops.core.times import DAY, HOUR, MINUTE, SECOND
from skillops.guard.analysis import GRACE_US, Assessment, analyse
from skillops.guard.comparison import Trial
from skillops.guard.queries import (
    Distribution,
    LatencyAndCost,
    LeftOut,
    Measurements,
    Slice,
    Tally,
    Threshold,
    total,
)
from skillops.telemetry.failures import ErrorClassifier
from skillops.telemetry.scope import is_production

START_US = 490_000 * HOUR + 17 * SECOND
ENVIRONMENTS = ("production", "staging")
# The sender states this code's class, as `business`. Every other code is classified.
DECLARED_BUSINESS_CODE = "ORDER_CLOSED"
FAULT_CODES = ("TimeoutError", "503", "ECONNRESET", "KeyError")
BUSINESS_CODES = ("ORDER_NOT_FOUND", "OUT_OF_STOCK", DECLARED_BUSINESS_CODE)
# Latencies and costs are powers of this, so that percentiles come from a histogram, without sorting.
GROWTH = 1.02
MEDIANS = {"latency": 300, "cost": 0.004}  # in milliseconds and dollars


@dataclass(frozen=True)
class Version:  # how one simulated version behaves
    fails: float = 0.02  # the share of calls with a fault
    codes: tuple[str, ...] = FAULT_CODES  # the faults' error codes
    declines: float = 0  # the share of the other calls that end in a business failure
    latency: float = 1  # latency and cost are multiples of MEDIANS
    cost: float = 1
    affected: float = 1  # the share of calls to which those multiples apply
    hangs: float = 0  # the share of calls that hang until the caller cancels, after 30 s
    cancelled: float = 0  # the share of calls whose user leaves midway
    staging: float = 0  # the share of calls made in the staging environment, which all fail


@dataclass(frozen=True)
class Scenario:
    stable: Version = Version()
    candidate: Version = Version()
    candidate_calls: int = 2000
    per_minute: float = 500  # requests to both versions
    clumps: bool = False  # whether users make many requests each, so that failures cluster by user
    spread: float = 0.5  # the standard deviation of the logarithm of latency and of cost
    tail: float = 0  # the share of calls that are 30 times as slow; as many are 30 times as costly
    # Pairs of (fraction of the planned time, share of users who have the candidate from then on).
    exposure: tuple[tuple[float, float], ...] = ((0, 0.1),)
    outage: tuple[float, float] = (0, 0)  # from and to, as fractions of that time; 60% of all calls fail
    slowdown: tuple[float, float] = (0, 0)  # from and to, likewise; all calls take ten times as long
    past_calls: int = 0  # calls to the stable version in the day before the rollout
    # Checks come every 5 s until the candidate has had this many requests, and then once a minute.
    early_calls: int = 400


def short(candidate: Version, **changes: object) -> Scenario:
    """A scenario that ends after 200 calls to the candidate."""
    return replace(Scenario(candidate=candidate, candidate_calls=200, per_minute=200), **changes)  # type: ignore[arg-type]


LONG = Scenario(candidate_calls=10_000, per_minute=2000)  # a rollout five times the default's size
LONG_AND_SLOWLY_CHECKED = replace(LONG, early_calls=0)
RISING = ((0, 0.1), (0.2, 0), (0.3, 0.1), (0.4, 0.5))  # an exposure: 10%, a pause, 10% again, then 50%
AT_FULL = {"exposure": ((0, 1),), "past_calls": 2000, "per_minute": 20}  # everyone gets the candidate
DECLINING = Version(declines=0.3)
NOISY = Version(declines=0.3, cancelled=0.1)
ROUGH = Scenario(NOISY, replace(NOISY, staging=0.1), clumps=True, spread=1.2, tail=0.05)
HARMLESS = {
    "independent": LONG,
    "clumps": replace(LONG, clumps=True),
    "outage": replace(LONG, clumps=True, exposure=RISING, outage=(0.4, 0.47)),
    "not-found": Scenario(DECLINING, DECLINING),
    "heavy-tails": Scenario(spread=1.2, tail=0.05),
    "twice": Scenario(candidate=Version(latency=2, cost=2)),
    "at-limit": Scenario(candidate=Version(latency=3, cost=3)),
    "slowdown": Scenario(exposure=RISING, slowdown=(0.4, 0.6)),
    "staging": Scenario(candidate=Version(staging=0.15)),
    "cancelled": Scenario(candidate=Version(cancelled=0.15)),
    "cancelled-business": Scenario(DECLINING, replace(DECLINING, cancelled=0.3)),
    "everything": replace(ROUGH, exposure=RISING, outage=(0.4, 0.47), slowdown=(0.35, 0.5)),
    "everything-full": replace(ROUGH, **AT_FULL),  # type: ignore[arg-type]
}
WORSE = {
    "fall": short(Version(fails=0.1)),
    "fall-sparse": short(Version(fails=0.1), per_minute=10, early_calls=0),
    "crash": short(
        Version(fails=1, codes=("FileNotFoundError", "NoSuchMethodError", "CERT_HAS_EXPIRED", "404"))
    ),
    "business": short(Version(fails=0, declines=0.75), stable=Version(fails=0)),
    "business-full": short(Version(fails=0, declines=0.75), stable=Version(fails=0), **AT_FULL),
    "business-slight": replace(
        LONG_AND_SLOWLY_CHECKED, stable=Version(declines=0.7), candidate=Version(declines=0.84)
    ),
    "slow": short(Version(latency=40), spread=1.2, tail=0.05),
    "slow-4x": short(Version(latency=4)),
    "slow-tail": short(Version(latency=40, affected=0.2)),
    "slow-full": short(Version(latency=40), **AT_FULL),
    "hang": short(Version(hangs=1)),
    "costly": short(Version(cost=10), spread=1.2, tail=0.05),
    "costly-slight": replace(LONG_AND_SLOWLY_CHECKED, candidate=Version(cost=3.5)),
    "costly-tail": short(Version(cost=100, affected=0.1)),
    "costly-full": short(Version(cost=10), **AT_FULL),
}
SCENARIOS = HARMLESS | WORSE


@cache
def is_business(code: str) -> bool:
    return code == DECLARED_BUSINESS_CODE or ErrorClassifier().classify(code, "") == "business"


class Calls:
    """One rollout's requests in time order, as columns. Rows from `row_count` on are spare and unused."""

    def __init__(self, scenario: Scenario, seed: int, start_us: int = START_US) -> None:
        self.scenario, self.random = scenario, np.random.default_rng(seed)
        requests = round(scenario.candidate_calls / scenario.exposure[0][1])
        self.start_us, self.planned_us = start_us, requests / scenario.per_minute * MINUTE
        self.cuts = [start_us + int(part * self.planned_us) for part, _ in scenario.exposure]  # share changes
        self.count = scenario.past_calls + requests * 3 // 2  # more rows than are needed
        self._draw_users()
        self._draw_outcomes()
        self._draw_amounts()
        candidate_calls_so_far = (self.tries * self.candidate).cumsum()
        self.row_count = int(np.searchsorted(candidate_calls_so_far, scenario.candidate_calls)) + 1

    def _draw_users(self) -> None:
        scenario, random, count = self.scenario, self.random, self.count
        gaps_us = random.exponential(MINUTE / scenario.per_minute, count - scenario.past_calls)
        past_us = np.linspace(-DAY, -2 * HOUR, scenario.past_calls)
        self.at = self.start_us + np.concatenate([past_us, gaps_us.cumsum()]).astype(np.int64)
        # With clumps, a user makes about five requests, and a few make hundreds.
        users = count // 5 * random.random(count) ** 2 if scenario.clumps else np.arange(count)
        self.user = users.astype(int)
        shares = np.array([0, *(share for _part, share in scenario.exposure)])
        share_then = shares[np.searchsorted(self.cuts, self.at, "right")]
        self.candidate = random.random(count)[self.user] < share_then  # whether the candidate serves it

    def _draw_outcomes(self) -> None:
        scenario, random, count = self.scenario, self.random, self.count
        chance = self._version_field("fails")
        if scenario.clumps:  # half of all failures belong to users for whom nothing works
            chance = np.where(random.random(count)[self.user] < chance / 2, 1, chance / 2)
        chance = np.where(self._during(scenario.outage), np.maximum(chance, 0.6), chance)
        faulty = random.random(count) < chance
        self.environment = self._happens("staging").astype(int)
        faulty |= self.environment > 0
        # A failed request is tried up to three more times, and 70% of those tries fail too.
        self.tries = 1 + faulty * np.minimum(random.geometric(0.3, count), 3) * scenario.clumps
        self.failed = faulty | self._happens("declines")
        self.hung = ~self.failed & self._happens("hangs")
        self.cancelled = self.hung | (~self.failed & self._happens("cancelled"))
        self.codes = (*scenario.stable.codes, *scenario.candidate.codes, *BUSINESS_CODES)
        n_stable, n_candidate = len(scenario.stable.codes), len(scenario.candidate.codes)
        draw = random.random(count)  # picks `code`, an index into `codes`
        fault = np.where(self.candidate, n_stable + draw * n_candidate, draw * n_stable)
        self.code = np.where(faulty, fault, n_stable + n_candidate + draw * len(BUSINESS_CODES)).astype(int)

    def _draw_amounts(self) -> None:
        scenario, random, count = self.scenario, self.random, self.count
        affected, amounts = self._happens("affected"), {}
        for measure, median in MEDIANS.items():
            factor = np.where(affected, self._version_field(measure), 1)
            factor = factor * np.where(random.random(count) < scenario.tail, 30, 1)
            amounts[measure] = median * factor * random.lognormal(0, scenario.spread, count)
        latency = amounts["latency"] * np.where(self._during(scenario.slowdown), 10, 1)
        latency = np.where(self.cancelled, latency * (1 - random.random(count)), latency)
        amounts["latency"] = np.where(self.hung, 30_000, latency)
        self.powers = {name: np.rint(np.log(amounts[name]) / np.log(GROWTH)).astype(int) for name in amounts}

    def _version_field(self, name: str) -> np.ndarray:
        candidate, stable = self.scenario.candidate, self.scenario.stable
        return np.where(self.candidate, getattr(candidate, name), getattr(stable, name))

    def _happens(self, name: str) -> np.ndarray:
        return self.random.random(self.count) < self._version_field(name)

    def _during(self, fractions: tuple[float, float]) -> np.ndarray:
        begins, ends = (self.start_us + part * self.planned_us for part in fractions)
        return (begins <= self.at) & (self.at < ends)


class Population:
    """The first attempts that one of the guard's queries reads."""

    def __init__(self, calls: Calls, is_included: np.ndarray) -> None:
        in_production = np.array([is_production(name) for name in ENVIRONMENTS])[calls.environment]
        self.rows = np.flatnonzero((is_included & in_production)[: calls.row_count])
        self.at, self.candidate = calls.at[self.rows], calls.candidate[self.rows]
        self.cuts, self.user_key = np.array([0, *calls.cuts]), calls.user[self.rows] * 2 + self.candidate

    def within(self, start_us: int, end_us: int) -> tuple[slice, np.ndarray]:
        """The calls of a window, and their weights: a user's calls add up to 1."""
        window = slice(*np.searchsorted(self.at, [start_us, end_us]))
        return window, 1 / np.bincount(self.user_key[window])[self.user_key[window]]

    @cached_property
    def _cells(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """Three columns: the slices' start times, each call's cell, and 1 for a user's first call in a slice.

        A cell is twice the slice's number, plus 1 for the stable version.
        """
        cut = self.cuts[np.searchsorted(self.cuts, self.at, "right") - 1]
        starts_us = np.maximum(self.at // MINUTE * MINUTE, cut)
        is_new = np.diff(starts_us, prepend=0) > 0
        starts, numbers, is_first = starts_us[is_new].tolist(), is_new.cumsum() - 1, np.zeros(len(self.at))
        is_first[np.unique(self.user_key * len(starts) + numbers, return_index=True)[1]] = 1
        return starts, numbers * 2 + ~self.candidate, is_first

    def slices(self, start_us: int, end_us: int, failed: np.ndarray, business: np.ndarray) -> list[Slice]:
        window, weight = self.within(start_us, end_us)
        if not len(weight):
            return []
        starts, cells, is_first = self._cells
        first, last = cells[window][0] // 2, cells[window][-1] // 2 + 1
        columns = (weight, weight * failed[window], is_first[window], weight * business[window])
        sums = (np.bincount(cells[window], column, 2 * last)[2 * first :].tolist() for column in columns)
        tallies = list(map(Tally, *sums))
        return list(map(Slice, starts[first:last], tallies[::2], tallies[1::2]))


class Traffic:
    """Answers the guard's queries about one simulated rollout, with no other skill and no newer candidate."""

    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        # Failure rates come from the finished calls, and latency and cost from the measured calls.
        self.finished, self.measured = Population(calls, ~calls.cancelled), Population(calls, ~calls.failed)
        rows = self.finished.rows
        self.business = calls.failed[rows] & np.array(list(map(is_business, calls.codes)))[calls.code[rows]]
        self.faults = calls.failed[rows] & ~self.business
        rows = self.measured.rows
        self.cancelled = calls.cancelled[rows]
        self.powers = {measure: powers[rows] for measure, powers in calls.powers.items()}
        # One histogram holds both versions: the candidate in its even bins, the stable version in its odd.
        self.bins, self.values = {}, {}
        for measure, powers in self.powers.items():
            self.bins[measure] = (powers - powers.min()) * 2 + ~self.measured.candidate
            self.values[measure] = GROWTH ** np.arange(powers.min(), powers.max() + 1)

    def slices(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]:
        if threshold is None:
            return self.finished.slices(start_us, end_us, self.faults, self.business)
        values = self.values[threshold.measure][self.bins[threshold.measure] // 2]
        bound = np.where(self.measured.candidate, threshold.candidate, threshold.stable)
        excess = np.minimum(values / bound, 1) if threshold.proportional else values > bound
        return self.measured.slices(start_us, end_us, excess, np.zeros(len(excess)))

    def measurements(self, start_us: int, end_us: int) -> Measurements:
        window, weight = self.measured.within(start_us, end_us)
        latency, cost = (self._distributions(name, self.bins[name][window], weight) for name in MEDIANS)
        cancelled = self.cancelled[window]
        cancels = self._distributions("latency", self.bins["latency"][window][cancelled], weight[cancelled])
        return Measurements(
            *(
                LatencyAndCost(
                    users=latency[side].users,
                    priced=latency[side].users,
                    cancelled=cancels[side].users,
                    cancelled_after_ms=cancels[side].p50,
                    latency=latency[side],
                    cost=cost[side],
                )
                for side in (0, 1)  # the candidate, then the stable version
            )
        )

    def _distributions(self, measure: str, bins: np.ndarray, weight: np.ndarray) -> list[Distribution]:
        values, results = self.values[measure], []
        histogram = np.bincount(bins, weight, 2 * len(values))
        for counts in (histogram[::2], histogram[1::2]):
            cumulative = counts.cumsum()
            if users := float(cumulative[-1]):
                percentiles = values[cumulative.searchsorted([0.5 * users, 0.95 * users, 0.99 * users])]
                results.append(Distribution(users, float(counts @ values) / users, *percentiles.tolist()))
            else:
                results.append(Distribution())
        return results

    def left_out(self, start_us: int, end_us: int) -> LeftOut:
        return LeftOut()  # only the guard's explanation uses this, not its assessment

    @property
    def past(self) -> Tally:
        return self._past[0]

    @property
    def past_measures(self) -> LatencyAndCost:
        return self._past[1]

    @cached_property
    def _past(self) -> tuple[Tally, LatencyAndCost]:
        day = (self.calls.start_us - DAY, self.calls.start_us)
        return total([part.stable for part in self.slices(*day)]), self.measurements(*day).stable

    def successor(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]:
        return []  # the calls of a newer candidate

    def outages(self, start_us: int, end_us: int) -> set[int]:
        return set()

    def slowdowns(self, start_us: int, end_us: int) -> set[int]:
        return set()

    def trial(self, now_us: int) -> Trial:
        cuts = [cut for cut in self.calls.cuts if cut <= now_us]
        share = self.calls.scenario.exposure[len(cuts) - 1][1]
        return Trial(since_us=cuts[0] - HOUR, start_us=cuts[0], splits_us=cuts, share=share, paused=not share)

    def check_times(self) -> list[int]:
        """The times of the guard's checks, leaving out those that would see no new call."""
        calls = self.calls
        during = slice(calls.scenario.past_calls, calls.row_count)
        step = np.where(calls.candidate[during].cumsum() <= calls.scenario.early_calls, 5 * SECOND, MINUTE)
        return (np.unique((calls.at[during] // step + 1) * step) + GRACE_US).tolist()


def outcome(scenario: Scenario, seed: int) -> tuple[Assessment, str, int]:
    """Simulate a rollout. Returns the last assessment, its cause, and the candidate's requests by then."""
    calls = Calls(scenario, seed)
    traffic = Traffic(calls)
    for now_us in traffic.check_times():
        analysis = analyse(traffic.trial(now_us), traffic, now_us)
        if analysis.assessment == Assessment.WORSE:
            break
    checked_calls = calls.candidate[: calls.row_count] & (calls.at[: calls.row_count] < now_us - GRACE_US)
    return analysis.assessment, analysis.cause, int(checked_calls.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    routing = {f"routing-{name}": scenario for name, scenario in guard_routing.SCENARIOS.items()}
    names = [*SCENARIOS, *routing]
    parser.add_argument("scenarios", nargs="*", default=names, help=", ".join(names).replace("%", "%%"))
    parser.add_argument("--rollouts", type=int, default=500)
    parser.add_argument("--every-5s", action="store_true", help="look every 5 s throughout, which is slow")
    parser.add_argument("--mix", default="", help="JSON lines with `skill` and `expected`, for `routing-…`")
    parser.add_argument("--all-users", action="store_true", help="count the 300 requests on both sides")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for name in options.scenarios:
            if name in routing:
                mix = replace(routing[name], calls_file=options.mix, candidate_only=not options.all_users)
                flags = pool.map(partial(guard_routing.outcome, mix), range(options.rollouts), chunksize=10)
                print(f"{name}: {guard_routing.summary(list(flags))}", flush=True)
                continue
            scenario = replace(SCENARIOS[name], **({"early_calls": 10**9} if options.every_5s else {}))
            runs = list(pool.map(partial(outcome, scenario), range(options.rollouts), chunksize=10))
            rollbacks = [calls for assessment, _cause, calls in runs if assessment == Assessment.WORSE]
            median = f" after a median of {np.median(rollbacks):.0f} calls" if rollbacks else ""
            causes = dict(Counter(cause for _assessment, cause, _calls in runs).most_common())
            print(f"{name}: {len(rollbacks)} of {len(runs)} rolled back{median}; {causes}", flush=True)


if __name__ == "__main__":
    main()
