"""The rollouts that the guard watches, and their evidence in ClickHouse."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby

from skillops.guard import judging
from skillops.guard.judging import Judgement
from skillops.guard.weighing import ABSOLUTE_LIMIT, Trial
from skillops.registry.models import Skill
from skillops.rollouts import history
from skillops.rollouts.history import Rollout
from skillops.telemetry import outcomes, queue
from skillops.telemetry.outcomes import Slice, Tally
from skillops.telemetry.scope import Scope
from skillops.telemetry.times import DAY, HOUR, SECOND, to_us

AFTER_FULL = timedelta(days=1)
# A runtime's clock may be behind, and a trace is stamped with its start.
LEAD_US = HOUR
LAGGING_US = 15 * SECOND


@dataclass
class Watch:
    skill: Skill
    rollout: Rollout
    stable: str  # the version that it is compared with, if any
    trial: Trial

    @property
    def ends_at(self) -> datetime | None:
        return self.rollout.full_at + AFTER_FULL if self.rollout.full_at else None

    def scope(self, start_us: int, end_us: int) -> Scope:
        return Scope(self.skill.project_id, start_us, end_us, self.skill.name)

    def judge(self, now: datetime) -> Judgement:
        """Raises Unavailable or TooHeavy if the evidence cannot be read."""
        now_us, project_id = to_us(now), self.skill.project_id
        # Asked first: a batch that left the queue after the query would be missing from both.
        backlog = queue.get().backlog(project_id)
        parked = queue.get().parked(project_id) if backlog.parked else []
        known_us = min(now_us, backlog.oldest_pending_us or now_us)
        complete = now_us - known_us <= LAGGING_US and not any(
            self.trial.start_us <= batch.accepted_us <= now_us for batch in parked
        )
        return judging.judge(self.trial, Stored(self, known_us), known_us, complete=complete)


def watched(skill: Skill, now: datetime) -> list[Watch]:
    """Oldest first: a version in its day after `full`, then the candidate."""
    release, rollouts = skill.release, history.rollouts(skill)
    cuts = sorted(to_us(at) for at in skill.events.values_list("at", flat=True))
    found = []
    for rollout in rollouts:
        full_at = rollout.full_at
        if rollout.ended_by or now < rollout.start or (full_at and now >= full_at + AFTER_FULL):
            continue
        stable = "".join(release.earlier[-1:]) if full_at else release.stable
        since_us = _since_us(rollout, rollouts)
        trial = Trial(
            since_us=since_us,
            start_us=to_us(rollout.start),
            cuts=[cut for cut in cuts if cut > since_us],
            has_stable=bool(stable),
            share=1 if full_at else release.percent / 100,
            paused=release.switched_off or (release.paused and not full_at),
        )
        found.append(Watch(skill, rollout, stable, trial))
    return found


def _since_us(rollout: Rollout, rollouts: list[Rollout]) -> int:
    """Calls just before a second attempt are the first attempt's, from runtimes that were slow to stop."""
    start_us = to_us(rollout.start)
    ends = [to_us(one.ended_by.at) for one in rollouts if one.ended_by and one.version == rollout.version]
    return start_us if ends and max(ends) > start_us - 2 * LEAD_US else start_us - LEAD_US


@dataclass
class Stored:
    """The evidence for one look, which sees nothing from `until_us` on."""

    watch: Watch
    until_us: int

    def slices(self, start_us: int, end_us: int) -> list[Slice]:
        watch = self.watch
        return outcomes.slices(
            watch.scope(start_us, end_us), watch.rollout.version, watch.stable, watch.trial.cuts
        )

    def past(self) -> Tally:
        return self._past

    def outages(self, start_us: int, end_us: int) -> set[int]:
        scope, newer = self.watch.scope(start_us, end_us), self.watch.skill.release.candidate
        steps = outcomes.outages(scope, self._neighbours)
        if newer and newer != self.watch.rollout.version:
            calls = outcomes.slices(scope, newer, "")
            for step, within in groupby(calls, lambda one: one.at_us // outcomes.OUTAGE_STEP_US):
                if (outcomes.total([one.candidate for one in within]).rate or 0) > ABSOLUTE_LIMIT:
                    steps.add(step)
        return steps

    @cached_property
    def _past(self) -> Tally:
        stage_us = to_us(self.watch.rollout.stays[-1].start)
        before = self.slices(stage_us - DAY, min(stage_us, self.until_us))
        stamped = outcomes.total([one.stable for one in before])
        return stamped if stamped.visits else outcomes.total([one.unversioned for one in before])

    @cached_property
    def _neighbours(self) -> list[str]:
        skill = self.watch.skill
        if not skill.systems:
            return []
        others = Skill.objects.filter(project=skill.project_id).exclude(pk=skill.pk)
        return [
            name for name, used in others.values_list("name", "systems") if set(used) & set(skill.systems)
        ]
