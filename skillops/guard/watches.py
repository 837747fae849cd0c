"""Finds the rollouts that the guard watches, and reads their evidence from ClickHouse."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from skillops import clock
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import QueryTooHeavy
from skillops.core.times import DAY, HOUR, SECOND, to_us
from skillops.guard import analysis, queries
from skillops.guard.analysis import Analysis, Assessment
from skillops.guard.comparison import MIN_STABLE_USERS, Trial
from skillops.guard.queries import LatencyAndCost, LeftOut, Measurements, Slice, Tally, Threshold
from skillops.guard.routing.checks import RoutingCheck
from skillops.guard.windows import NEGLIGIBLE_RISE, Window
from skillops.registry import environments, history
from skillops.registry.history import Rollout
from skillops.registry.models import Skill
from skillops.rollouts import holds
from skillops.storage import queue
from skillops.telemetry.queries import metrics
from skillops.telemetry.scope import Scope, is_production

WATCH_AFTER_FULL = timedelta(days=1)  # how long a version is still watched after it reaches everyone
# Calls from this long before a rollout count: a runtime's clock may be behind, or a trace began earlier.
CLOCK_SLACK_US = HOUR
MAX_QUEUE_LAG_US = 15 * SECOND  # with the queue further behind, no candidate is called healthy
LONG_PAST_US = 14 * DAY  # how far back to look when the stable version had few users in the last day
# The label for an agent's default version when its calls carry none. No call has this label, so calls
# without a version count as the default's.
UNNAMED_DEFAULT = "(default)"


@dataclass
class Watch:  # one rollout that the guard is checking
    skill: Skill
    rollout: Rollout
    stable: str  # the released version that a rollback returns to, if any
    trial: Trial  # the rollout's times, share of users and limits, as the analysis needs them

    @property
    def ends_at(self) -> datetime | None:
        return self.rollout.full_at + WATCH_AFTER_FULL if self.rollout.full_at else None

    @cached_property
    def compared_with(self) -> str:
        """The stable version or, in the first rollout of a running skill, the agent's default.

        Only the traffic knows which version that default is, so this may read ClickHouse.
        """
        if self.stable or not self.trial.has_stable:
            return self.stable
        since_us, candidate = self.trial.since_us, self.rollout.version
        calls = metrics.calls_by(self.scope(since_us - DAY, since_us), "version")
        if not max(calls, key=calls.__getitem__, default=""):
            # Many agents begin to report versions only with their first rollout.
            calls = metrics.calls_by(self.scope(since_us, to_us(clock.now())), "version")
            calls.pop(candidate, None)
        most_called = max(calls, key=calls.__getitem__, default="")
        return UNNAMED_DEFAULT if most_called in ("", candidate) else most_called

    def scope(self, start_us: int, end_us: int) -> Scope:
        """The calls that the watched release governs. A query must apply the scope's `environment_sql`."""
        return self._governed_calls.replace(start_us=start_us, end_us=end_us)

    @cached_property
    def _governed_calls(self) -> Scope:
        return environments.governed_calls(self.skill)

    def analyse(self, now: datetime) -> Analysis:
        """Raises Unavailable or QueryTooHeavy if the evidence cannot be read."""
        now_us, project_id = to_us(now), self.skill.project_id
        # Read the queue first: otherwise a batch stored between the two reads would be missed by both.
        backlog = queue.get().backlog(project_id)
        parked = queue.get().parked(project_id) if backlog.parked else []
        stored_until_us = min(now_us, backlog.oldest_pending_us or now_us)
        complete = now_us - stored_until_us <= MAX_QUEUE_LAG_US and not any(
            self.trial.start_us <= batch.accepted_us <= now_us for batch in parked
        )
        evidence = StoredEvidence(self, stored_until_us)
        result = analysis.analyse(self.trial, evidence, stored_until_us, complete=complete)
        if result.assessment == Assessment.WORSE or result.window is None:
            return result
        try:
            routing = self.routing_check(result.window).run()
        except QueryTooHeavy:
            routing = None
        return analysis.with_routing(result, routing, is_held=bool(self.holds.open))

    @cached_property
    def holds(self) -> holds.Holds:
        return holds.of(self.skill, self.rollout)

    def routing_check(self, window: Window) -> RoutingCheck:
        # Calls to the candidate from before the rollout show that a runtime's clock is behind.
        times_us = (part.at_us for part in window.slices if part.candidate.user_minutes)
        scope = self.scope(min([self.trial.start_us, *times_us]), window.end_us)
        stamped_share = window.candidate.users / (window.candidate.users + window.stable.users or 1)
        return RoutingCheck(self.skill, self.rollout, scope, self.holds.accepted_skills, stamped_share)


def watched(skill: Skill, now: datetime) -> list[Watch]:
    """The skill's watched rollouts, oldest first: a version promoted in the last day, then the candidate."""
    release, rollouts = skill.release, history.rollouts(skill)
    splits_us = sorted(to_us(at) for at in skill.events.values_list("at", flat=True))
    watches = []
    for rollout in [*_inherited(skill, rollouts), *rollouts]:
        full_at = rollout.full_at
        if rollout.ended_at or now < rollout.start or (full_at and now >= full_at + WATCH_AFTER_FULL):
            continue
        stable = release.previous if full_at else release.stable
        since_us = _since_us(rollout, rollouts)
        trial = Trial(
            since_us=since_us,
            start_us=to_us(rollout.start),
            splits_us=[at_us for at_us in splits_us if at_us > since_us],
            has_stable=bool(stable) or release.already_running,
            share=1 if full_at else release.percent / 100,
            paused=release.switched_off or (release.paused and not full_at),
            limits=release.limits_of(rollout.version),
        )
        watches.append(Watch(skill, rollout, stable, trial))
    return watches


def _inherited(skill: Skill, own: list[Rollout]) -> list[Rollout]:
    """The last step of production's rollout of the stable version that this environment took over.

    Production's guard counted these real users until they got a release of their own.
    """
    has_left_production = skill.governed_by != PRODUCTION and is_production(skill.environment)
    if not has_left_production or any(rollout.full_at for rollout in own):
        return []
    production = history.rollouts(Skill.objects.get(pk=skill.pk))
    found = [each for each in production if each.full_at and each.version == skill.release.stable]
    return [replace(each, periods=each.periods[-1:], ended_at=None) for each in found[-1:]]


def _since_us(rollout: Rollout, rollouts: list[Rollout]) -> int:
    """The time from which the rollout's calls count: usually CLOCK_SLACK_US before it starts.

    A second attempt at a version gets no slack. Calls just before it belong to the first attempt, from
    runtimes that were slow to stop.
    """
    start_us = to_us(rollout.start)
    ends_us = [to_us(past.ended_at) for past in rollouts if past.ended_at and past.version == rollout.version]
    return start_us if ends_us and max(ends_us) > start_us - 2 * CLOCK_SLACK_US else start_us - CLOCK_SLACK_US


class StablePast(NamedTuple):
    """The stable version's recent calls."""

    start_us: int
    end_us: int
    tally: Tally
    is_unversioned: bool


@dataclass
class StoredEvidence:
    """`Evidence` from ClickHouse for one check, which sees no call from `until_us` on."""

    watch: Watch
    until_us: int

    def slices(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]:
        watch, splits_us = self.watch, self.watch.trial.splits_us
        scope = watch.scope(start_us, end_us)
        return queries.slices(scope, watch.rollout.version, watch.compared_with, splits_us, threshold)

    def measurements(self, start_us: int, end_us: int) -> Measurements:
        watch = self.watch
        return queries.measurements(watch.scope(start_us, end_us), watch.rollout.version, watch.compared_with)

    def left_out(self, start_us: int, end_us: int) -> LeftOut:
        by_version = queries.left_out(self.watch.scope(start_us, end_us))
        return by_version.get(self.watch.rollout.version, LeftOut())

    @property
    def past(self) -> Tally:
        return self._past.tally

    @cached_property
    def past_measures(self) -> LatencyAndCost:
        measurements = self.measurements(self._past.start_us, self._past.end_us)
        return measurements.unversioned if self._past.is_unversioned else measurements.stable

    def successor(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]:
        candidate = self.watch.skill.release.candidate  # a newer one, if the watched version is now stable
        if candidate in ("", self.watch.rollout.version):
            return []
        return queries.slices(self.watch.scope(start_us, end_us), candidate, "", threshold=threshold)

    def outages(self, start_us: int, end_us: int) -> set[int]:
        return queries.outages(self.watch.scope(start_us, end_us), self._neighbours)

    def slowdowns(self, start_us: int, end_us: int) -> set[int]:
        scope, reference = self.watch.scope(start_us, end_us), self.watch.scope(*self._day_before)
        return queries.slowdowns(scope, self._neighbours, reference, NEGLIGIBLE_RISE["latency"])

    @property
    def _day_before(self) -> tuple[int, int]:
        step_start_us = to_us(self.watch.rollout.periods[-1].start)
        return step_start_us - DAY, min(step_start_us, self.until_us)

    @cached_property
    def _past(self) -> StablePast:
        """The stable version's calls in the day before this step, or in LONG_PAST_US if it had few users."""
        start_us, end_us = self._day_before
        last_day = self._stable_in(start_us, end_us, unversioned_until_us=end_us)
        if last_day.tally.users >= MIN_STABLE_USERS:
            return last_day
        long_past = self._stable_in(end_us - LONG_PAST_US, self.until_us, unversioned_until_us=end_us)
        return max(last_day, long_past, key=lambda option: option.tally.users)

    def _stable_in(self, start_us: int, end_us: int, unversioned_until_us: int) -> StablePast:
        """The stable version's calls in a period or, if there are none, the calls with no version.

        Calls with no version count only before `unversioned_until_us`, as later ones may be the candidate's.
        """
        slices = self.slices(start_us, end_us)
        versioned = queries.total([part.stable for part in slices])
        if versioned.user_minutes:
            return StablePast(start_us, end_us, versioned, is_unversioned=False)
        unversioned = [part.unversioned for part in slices if part.at_us < unversioned_until_us]
        return StablePast(start_us, unversioned_until_us, queries.total(unversioned), is_unversioned=True)

    @cached_property
    def _neighbours(self) -> list[str]:
        """The other skills that use any of this skill's backend systems."""
        skill = self.watch.skill
        if not (systems := set(skill.systems)):
            return []
        rows = Skill.objects.filter(project=skill.project_id).exclude(pk=skill.pk)
        return [name for name, used in rows.values_list("name", "systems") if systems & set(used)]
