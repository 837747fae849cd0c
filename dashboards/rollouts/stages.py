"""A rollout's way through the stages: where it has been and for how long, and what is planned."""

from dataclasses import dataclass
from datetime import datetime

from skillops import clock
from skillops.registry.history import Rollout
from skillops.registry.release import Release, Stage


@dataclass(frozen=True)
class Leg:
    label: str
    state: str  # current, done, skipped, planned or ahead
    stays: list[tuple[float, float]]  # the percentage, if any, and the milliseconds spent
    planned: list[float]


def elapsed_ms(start: datetime, end: datetime | None = None) -> float:
    return max(0, ((end or clock.now()) - start).total_seconds() * 1000)


def legs(rollout: Rollout, release: Release) -> list[Leg]:
    last, found = rollout.periods[-1].step, []
    for index, stage in enumerate(Stage):
        stays = [one for one in rollout.periods if one.step.stage == stage]
        planned = [one.percent for one in release.plan if one.stage == stage]
        if stage == last.stage and not rollout.ended_at:
            state = "current"
        elif stays:
            state = "done"
        elif index < last.width[0]:
            state = "skipped"
        else:
            state = "planned" if planned else "ahead"
        spent = [(one.step.percent, elapsed_ms(one.start, one.end)) for one in stays]
        found.append(Leg(str(stage.label), state, spent, planned))
    return found
