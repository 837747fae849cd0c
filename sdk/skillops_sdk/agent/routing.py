"""The interface of a router: what it is given, and what it returns."""

from collections.abc import Awaitable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

from skillops_sdk.agent.session import Step
from skillops_sdk.loading.definitions import Definition


@dataclass(frozen=True)
class Situation:
    request: str
    skills: Sequence[Definition]  # those that this caller may run
    _: KW_ONLY
    history: Sequence[tuple[str, str]] = ()
    unfinished: str = ""  # an earlier request that the agent asked a question about
    steps: Sequence[Step] = ()  # the calls so far; the data of the first is `$step1`
    timeout_s: float = 60


@dataclass(frozen=True)
class Choice:
    """A skill to call, or else a reply. With neither, the user is asked what they mean."""

    skill: str = ""
    params: Any = None
    _: KW_ONLY
    reply: str = ""
    confidence: float | None = None
    candidates: Sequence[str] = ()  # the likeliest first
    missing: Sequence[str] = ()  # params that the user has to be asked for


class Router(Protocol):
    def route(self, situation: Situation) -> Choice | Awaitable[Choice]: ...


class RouterError(Exception):
    """The router could not decide. The message is for the trace."""
