"""Spans: what is recorded, and how each finds its parent."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import astuple, dataclass
from functools import cached_property, wraps
from random import Random
from typing import Any, Literal, ParamSpec, Self, TypeVar

from skillops_sdk import client, sigterm
from skillops_sdk.payloads import safe_str, snapshot
from skillops_sdk.results import Result, SkillError
from skillops_sdk.sender import Event

P = ParamSpec("P")
T = TypeVar("T")

Action = Literal["respond", "call_skill", "retry", "ask_user", "handoff", "stop"]
Kind = Literal["skill", "llm", "agent", "route", "other"]

MAX_CODE = 256

_current: ContextVar["Span | None"] = ContextVar("skillops_span", default=None)
# When the handler that is running times out, on the monotonic clock. A cancellation after that is a failure.
deadline: ContextVar[float] = ContextVar("skillops_deadline", default=float("inf"))
# Not the module's own generator, which the application may seed.
_random = Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


@dataclass(frozen=True)
class Caller:
    """Who is asking, as the application has established it. `permission` may list several, with commas."""

    user_id: str = ""
    session_id: str = ""
    permission: str = ""
    channel: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | set | frozenset):
                object.__setattr__(self, name, ",".join(sorted(map(str, value))))
            elif not isinstance(value, str):  # such as a numeric id, which equals its digits
                object.__setattr__(self, name, "" if value is None else str(value))

    @cached_property
    def _json(self) -> str:
        return snapshot({name: value for name, value in vars(self).items() if value})


NOBODY = Caller()


class Span:
    """One step of a trace. It is recorded when its `with` block ends, and none of its methods raises."""

    __slots__ = (
        *("_began", "_event", "_failed", "_kind", "_name", "_outer", "_undecided", "_waits"),
        *("caller", "span_id", "trace_id"),
    )

    def __init__(self, kind: Kind, name: str, caller: Caller | None = None, trace_id: str = "") -> None:
        self._kind, self._name, self._failed = kind, name, False
        self._event: Event = {}
        self._waits: list[tuple[float, float]] = []
        # Calls inside this one that have ended, and wait to hear what came next. None once it has ended.
        self._undecided: list[Span] | None = []
        self._outer: Span | None = None
        self.caller, self.trace_id = caller or NOBODY, trace_id
        self.span_id = f"{_random.getrandbits(64):016x}"

    def __enter__(self) -> Self:
        self._outer = outer = _current.get()
        if outer and self.trace_id in ("", outer.trace_id):
            self.trace_id, self._event["parent_span_id"] = outer.trace_id, f'"{outer.span_id}"'
            if outer._undecided:
                outer._hear_of(self)
        if (not self.trace_id or self._kind == "skill") and (otel := sys.modules.get("opentelemetry.trace")):
            self._join(otel)
        self.trace_id = self.trace_id or f"{_random.getrandbits(128):032x}"
        if outer and self.caller is NOBODY:
            self.caller = outer.caller
        _current.set(self)
        self._event["start_time"], self._began = str(time.time_ns()), time.perf_counter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        elapsed_s = time.perf_counter() - self._began
        outer, within = self._outer, _current.get()
        while within and within is not self:
            within = within._outer
        # A generator may end after its trace, which must not become current again for the next request.
        if within:
            _current.set(outer)
        # A stream that is closed after it has its result has finished.
        if error is not None and not (isinstance(error, GeneratorExit) and "result" in self._event):
            self.fail(error)
        if self._undecided:
            self._end_decisions()
        self._undecided, event = None, self._event
        event["trace_id"], event["span_id"] = snapshot(self.trace_id), f'"{self.span_id}"'
        event["duration_ms"], event["kind"] = f"{elapsed_s * 1000:.3f}", f'"{self._kind}"'
        event["skill" if self._kind == "skill" else "name"] = snapshot(self._name)
        if self.caller is not NOBODY:
            event["caller"] = self.caller._json if isinstance(self.caller, Caller) else snapshot(self.caller)
        if self._waits:
            event["external_ms"] = f"{_covered(self._waits) * 1000:.3f}"
        waiting = outer._undecided if outer and self._kind == "skill" else None
        if waiting is not None and not event.setdefault("next_decision", ""):
            waiting.append(self)
        client.get().record(event)

    def set(self, **fields: Any) -> Self:
        """Any fields of an event, such as `result`, `version` or `confidence`. Others become attributes."""
        for name, value in fields.items():
            if value is not None or name == "result":
                self._event[name] = snapshot(value)
        if isinstance(result := fields.get("result"), Result):
            self._failed = result.result == "failed"
            self._event["status"] = snapshot(result.result)
            if self._failed and result.get("error_class"):
                self._event["error_class"] = snapshot(result.error_class)
        return self

    def usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        *,
        model: str = "",
        cached_input_tokens: int | None = None,
        cost_usd: float | None = None,
    ) -> Self:
        """What this span itself spent. Input includes cached tokens."""
        spent = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost_usd": cost_usd}
        named = model or (self._name if self._kind == "llm" else "")
        return self.set(usage={"model": named, "cached_input_tokens": cached_input_tokens, **spent})

    def fail(self, error: BaseException) -> Self:
        """Record a failure, or `cancelled` if the exception only says that the work was called off."""
        if _is_cancellation(error):
            if self._failed:
                return self
            if time.monotonic() < deadline.get():
                return self.set(status="cancelled", error_code=type(error).__name__)
            error = TimeoutError("the time of the skill that it ran in was up")
        self._failed = True
        self.set(status="failed", error_code=type(error).__name__, error_message=safe_str(error))
        if isinstance(error, SkillError):
            self.set(
                error_code=error.code[:MAX_CODE],
                error_class=error.error_class or None,
                retryable=error.retryable,
            )
        return self

    def next(self, action: Action, *, skill: str = "", text: str = "") -> Self:
        """What was decided after this span."""
        return self.set(next_decision={"action": action, "skill": skill, "text": text})

    def reply(self, text: str) -> Self:
        return self.next("respond", text=text)

    def _recast(self, kind: Kind, name: str) -> None:
        self._kind, self._name = kind, name

    def _hand_over(self) -> list[Any]:
        """For the process of an isolated skill, which adds to this span and records spans below it."""
        return [self._name, astuple(self.caller), self.trace_id, self.span_id]

    @classmethod
    def _take_over(cls, handed: list[Any]) -> Self:
        name, identity, trace_id, span_id = handed
        span = cls("skill", name, Caller(*identity), trace_id)
        span.span_id, span._undecided = span_id, None
        _current.set(span)
        return span

    def _hand_back(self) -> list[Any]:
        return [self._event, _covered(self._waits)]

    def _take_back(self, handed: list[Any]) -> None:
        event, waited_s = handed
        self._event.update(event)
        self._waits += [(0, waited_s)] if waited_s else []

    def _join(self, otel: Any) -> None:
        active = otel.get_current_span() if hasattr(otel, "get_current_span") else None  # or it is importing
        if active is None or not (context := active.get_span_context()).is_valid:
            return
        trace_id, outermost = f"{context.trace_id:032x}", self._kind == "skill" and not _enclosing_call()
        call_id = (
            (getattr(active, "attributes", None) or {}).get("gen_ai.tool.call.id") if outermost else None
        )
        # Below a framework's span of the same call, and with its id, the server counts the two as one.
        if not self.trace_id or (call_id and self.trace_id == trace_id):
            self.trace_id, self._event["parent_span_id"] = trace_id, f'"{context.span_id:016x}"'
            self.set(call_id=call_id)

    def _hear_of(self, started: "Span") -> None:
        if started._kind == "skill":
            for one in self._take_undecided():
                one.next("retry" if started._retries(one) else "call_skill", skill=started._name)
        elif started._kind != "other":
            self._tell("null")  # the server reads the decision from that span

    def _retries(self, earlier: "Span") -> bool:
        """Looking up another item is no retry. Asking again is, also with params that were corrected."""
        if not earlier._failed or earlier._name != self._name:
            return False
        params, before = self._event.get("params"), earlier._event
        is_repeat = params in (before.get("params"), before.get("raw_params", ""))
        return is_repeat or before.get("error_class") == '"param"' or self._event.get("fallback") == '"retry"'

    def _end_decisions(self) -> None:
        if self._kind == "skill":
            self._tell(snapshot({"text": f"→ {self._name}"}))
        else:
            self._tell(self._event.get("next_decision") or '{"action":"stop"}')

    def _tell(self, decision: str) -> None:
        for one in self._take_undecided():
            one._event["next_decision"] = decision

    def _take_undecided(self) -> list["Span"]:
        if not (waiting := self._undecided):
            return []
        taken = waiting[:]
        del waiting[: len(taken)]  # another thread may have added one since
        return [one for one in taken if not one._event["next_decision"]]


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    if isinstance(error, SystemExit):  # from the program's handler of SIGTERM, or else from the skill itself
        return sigterm.was_received()
    # By name, so that none has to be imported: asyncio's and concurrent.futures', trio's, and gevent's.
    names = {kind.__name__ for kind in type(error).__mro__}
    return isinstance(error, KeyboardInterrupt | GeneratorExit) or bool(
        "CancelledError" in names
        or (names & {"Cancelled", "GreenletExit"} and not isinstance(error, Exception))
    )


def _covered(waits: list[tuple[float, float]]) -> float:
    """Waits that overlap count once."""
    total = reached = 0.0
    for began, ended in sorted(waits):
        total, reached = total + max(0, ended - max(began, reached)), max(reached, ended)
    return total


def trace(
    request: str = "", *, caller: Caller | None = None, trace_id: str = "", name: str = "request"
) -> Span:
    """One request of a user. `trace_id` may be the application's own id for it."""
    return Span("agent", name, caller, safe_str(trace_id or "")).set(context=request or None)


def record_call(skill: str, params: Any = None, *, caller: Caller | None = None, **fields: Any) -> Span:
    """One attempt to run a skill."""
    return Span("skill", skill, caller).set(params=params, **fields)


def model_call(model: str, **fields: Any) -> Span:
    return Span("llm", model).usage().set(**fields)


def decide(action: Action, *, skill: str = "", text: str = "", **fields: Any) -> None:
    """Record a decision that no recorded model call shows, such as one to hand off."""
    with Span("route", "decision") as span:
        span.next(action, skill=skill, text=text).set(**fields)


@contextmanager
def external() -> Iterator[None]:
    """Time that the current call spends waiting for an outside service."""
    began = time.perf_counter()
    try:
        yield
    finally:
        if span := _enclosing_call():
            span._waits.append((began, time.perf_counter()))


def _enclosing_call() -> Span | None:
    span = _current.get()
    while span and span._kind != "skill":
        span = span._outer
    return span


def current() -> Span | None:
    return _current.get()


def caller() -> Caller:
    """Who is asking. A skill takes identity from here, and never from its params."""
    return span.caller if (span := _current.get()) else NOBODY


def carry(function: Callable[P, T]) -> Callable[P, T]:
    """For another thread, which would otherwise not know the current span. Tasks know it by themselves."""
    context = copy_context()

    @wraps(function)
    def carried(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)

    return carried


def version_for(skill: str, user_id: str | int | None = None, *, default: str = "") -> str:
    """The version that this user may run, by default the current caller. Empty if they may run none.

    `default` answers for a skill that is not registered, for one that was already running and has no stable
    version yet, and while no rules are known. Inside a call of that skill, the answer is recorded as its
    version.
    """
    rollouts = client.get().rollouts
    rule = ((rollouts and rollouts.rules()) or {}).get(skill)
    user = caller().user_id if user_id is None else str(user_id)
    version = rule.version_for(user, default) if rule else default
    if (span := _enclosing_call()) and span._name == skill:
        span.set(version=version or None)
        if user_id is not None and span.caller is NOBODY:
            span.caller = Caller(str(user_id))  # the guard counts each user once
    return version
