"""Reconstructs a skill's rollouts from `skill.events`, the log of changes to its release."""

from dataclasses import dataclass
from datetime import datetime

from skillops.registry.models import Skill
from skillops.registry.release import Action, Stage, Step

# The actions that start, move or end a rollout. An environment's first release may inherit a candidate.
VERSION_ACTIONS = (Action.ROLL_OUT, Action.ROLL_BACK, Action.SEPARATE)


@dataclass
class StepPeriod:
    """The time that a rollout spent at one step."""

    step: Step
    start: datetime
    end: datetime | None = None


@dataclass
class Rollout:
    """One version's progress from its first stage to everyone, or until it was dropped."""

    version: str
    replaces: str  # the stable version when it began, if any
    first_event: int  # the id of the event that began it, which identifies the rollout
    periods: list[StepPeriod]
    ended_at: datetime | None = None  # when it was rolled back or replaced

    @property
    def start(self) -> datetime:
        return self.periods[0].start

    @property
    def full_at(self) -> datetime | None:  # when it reached everyone
        return self.periods[-1].start if self.periods[-1].step.stage == Stage.FULL else None


def rollouts(skill: Skill) -> list[Rollout]:
    """The skill's rollouts, oldest first. A rollout to everyone lasts while its version is stable."""
    history: list[Rollout] = []
    for event in skill.events.filter(action__in=VERSION_ACTIONS):
        before, after = event.releases
        if event.action == Action.SEPARATE:
            history.clear()  # anything earlier belongs to a release that the environment gave up
        ongoing = {rollout.version: rollout for rollout in history if rollout.ended_at is None}
        for rollout in ongoing.values():
            if rollout.version not in after.live:
                rollout.ended_at, rollout.periods[-1].end = event.at, event.at
        if event.action == Action.ROLL_BACK or not (after.candidate or after.stable != before.stable):
            continue
        version, step = after.newest, after.step or Step(Stage.FULL)
        if version not in ongoing:
            history.append(Rollout(version, before.stable, event.pk, [StepPeriod(step, event.at)]))
        elif (periods := ongoing[version].periods)[-1].step != step:
            periods[-1].end = event.at
            periods.append(StepPeriod(step, event.at))
    return history
