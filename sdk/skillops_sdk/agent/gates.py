"""Gates: the conditions that end a request early, their limits, and the reply that results."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from skillops_sdk.agent.session import Step

Gate = Literal[
    "low_confidence",
    "missing_params",
    "confirmation",
    "failures",
    "signal",
    "step_limit",
    "time_limit",
    "error",
]
Ending = Literal["respond", "ask_user", "handoff", "stop"]

ENDINGS: dict[Gate, Ending] = {
    "low_confidence": "ask_user",
    "missing_params": "ask_user",
    "confirmation": "ask_user",
    "failures": "handoff",
    "signal": "handoff",
    "step_limit": "stop",
    "time_limit": "stop",
    "error": "stop",
}


@dataclass(frozen=True, kw_only=True)
class Limits:
    confidence: float = 0.5  # below it, the user is asked what they mean
    failures: int = 2  # this many in a row hand off to a person
    steps: int = 6
    seconds: float = 60
    confirm_within_s: float = 900


@dataclass(frozen=True)
class Reply:
    text: str
    _: KW_ONLY
    action: Ending = "respond"
    gate: Gate | None = None
    question: str = ""  # the id to pass to `Agent.confirm`
    trace_id: str = ""
    steps: Sequence[Step] = ()


class Halt(BaseException):
    """Raised at a gate. Not an Exception, so that a flow's own `except Exception` cannot swallow it."""

    def __init__(self, gate: Gate, text: str = "", *, reason: str = "", paused: Step | None = None) -> None:
        super().__init__(gate)
        self.gate, self.text, self.reason, self.paused = gate, text, reason, paused
