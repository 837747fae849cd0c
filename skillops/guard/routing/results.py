"""What a check of routing expects and finds. A *share* is a skill's part of a user's choices."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

NO_SKILL = ""  # the choice of answering a request with no call

# `unknown`: there is nobody to compare with. `suspect`: a shift short of proof. `expected`: a shift that an
# eval predicted or a person accepted.
Status = Literal["unknown", "unchanged", "suspect", "expected", "shifted"]


class Flow(NamedTuple):
    """Requests that are predicted to move from one skill to another."""

    source: str
    target: str
    of_source: float  # the fraction of the source's requests
    of_all: float = 0  # the fraction of all requests, for a source that the traffic does not show


class Expected(NamedTuple):
    flows: tuple[Flow, ...] = ()
    accepted: frozenset[str] = frozenset()  # the skills of the shifts that a person accepted

    @property
    def skills(self) -> frozenset[str]:
        return self.accepted.union(*((flow.source, flow.target) for flow in self.flows))


class Move(NamedTuple):
    """How one skill's share differs for the users who have the candidate."""

    skill: str
    share: float
    baseline: float  # its share without the candidate
    change: float  # the difference, less what the users' habits or the others' drift explain
    error: float  # the standard error of `change`
    z: float  # `change` in standard deviations, if the candidate changed nothing


class Shift(NamedTuple):
    """One comparison of the mix of skills."""

    compared_with: Literal["other_users", "own_past"]
    users: int  # who have the candidate
    baseline_users: int
    ratio: float = 0  # the likelihood ratio that the mixes differ
    moves: tuple[Move, ...] = ()  # the skills that gained or lost, clearest first

    @property
    def gained(self) -> list[str]:
        return [move.skill for move in self.moves if move.change > 0]

    @property
    def lost(self) -> list[str]:
        return [move.skill for move in self.moves if move.change < 0]


class Mix(NamedTuple):
    status: Status = "unknown"
    shift: Shift | None = None  # the comparison that the status rests on
    needed_ratio: float = 0


class Misroutes(NamedTuple):
    """The confirmed mis-routes in which the skill took a request or lost one."""

    candidate: int = 0
    candidate_users: int = 0
    stable: int = 0
    proven: bool = False  # whether they show that the candidate is worse
    example_traces: tuple[str, ...] = ()


@dataclass(frozen=True)
class Routing:
    mix: Mix
    misroutes: Misroutes
    lacks_users: bool = False  # the version could move requests, but no user ids show whether it does
