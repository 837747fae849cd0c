"""Recording spans, and linking each to its parent and to the decision that followed it."""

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

MAX_ERROR_CODE_LENGTH = 256

_current: ContextVar["Span | None"] = ContextVar("skillops_span", default=None)
# When the handler that is running times out, on the monotonic clock. A cancellation after that is a failure.
deadline: ContextVar[float] = ContextVar("skillops_deadline", default=float("inf"))
# Not the `random` module's shared generator, which the application may seed.
_random = Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


@dataclass(frozen=True)
class Caller:
    """The end user, as the application has authenticated them. `permission` is a comma-separated list."""

    user_id: str = ""
    session_id: str = ""
    permission: str = ""
    channel: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | set | frozenset):
                object.__setattr__(self, name, ",".join(sorted(map(str, value))))
            elif not isinstance(value, str):  # such as a numeric id
                object.__setattr__(self, name, "" if value is None else str(value))

    @cached_property
    def _json(self) -> str:
        return snapshot({name: value for name, value in vars(self).items() if value})


NOBODY = Caller()  # the caller when the application has named none


class Span:
    """One record of a trace. It is sent when its `with` block ends, and none of its methods raises."""

    __slots__ = (
        *("_event", "_external_waits", "_failed", "_kind", "_name", "_parent", "_started", "_undecided"),
        *("_shown_version", "caller", "span_id", "trace_id"),
    )

    def __init__(self, kind: Kind, name: str, caller: Caller | None = None, trace_id: str = "") -> None:
        self._kind, self._name, self._failed = kind, name, False
        self._event: Event = {}  # each value is JSON text
        self._external_waits: list[tuple[float, float]] = []  # start and end of each `external()` block
        # Finished calls in this span whose next decision is not known yet. None once this span ends.
        self._undecided: list[Span] | None = []
        self._parent: Span | None = None
        self._shown_version: str | None = None  # in an adapter's call: the version that the model was shown
        self.caller, self.trace_id = caller or NOBODY, trace_id
        self.span_id = f"{_random.getrandbits(64):016x}"

    def __enter__(self) -> Self:
        self._parent = parent = _current.get()
        if parent and self.trace_id in ("", parent.trace_id):
            self.trace_id, self._event["parent_span_id"] = parent.trace_id, f'"{parent.span_id}"'
            if parent._undecided:
                parent._on_child_started(self)
            is_in_adapter = parent._shown_version is not None and self._shown_version is None
            if is_in_adapter and (self._kind, self._name) == ("skill", parent._name):
                # The tool's code records the adapter's call again. With the same id, it counts once.
                self._shown_version = parent._shown_version
                self._event["call_id"] = parent._event.get("call_id", "null")
        if (not self.trace_id or self._kind == "skill") and (otel := sys.modules.get("opentelemetry.trace")):
            self._join_otel_trace(otel)
        self.trace_id = self.trace_id or f"{_random.getrandbits(128):032x}"
        if parent and self.caller is NOBODY:
            self.caller = parent.caller
        if parent and "agent" in parent._event:  # or the process's default would replace a sub-agent's name
            self._event.setdefault("agent", parent._event["agent"])
        _current.set(self)
        self._event["start_time"], self._started = str(time.time_ns()), time.perf_counter()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        elapsed_s = time.perf_counter() - self._started
        parent, ancestor = self._parent, _current.get()
        while ancestor and ancestor is not self:
            ancestor = ancestor._parent
        # Restore the parent only if this span is still active. A generator may end after its trace, which
        # must not become current again during the next request.
        if ancestor:
            _current.set(parent)
        # A generator that is closed after it has set its result has not failed.
        if error is not None and not (isinstance(error, GeneratorExit) and "result" in self._event):
            self.fail(error)
        if self._undecided:
            self._decide_remaining()
        self._undecided, event = None, self._event
        event["trace_id"], event["span_id"] = snapshot(self.trace_id), f'"{self.span_id}"'
        event["duration_ms"], event["kind"] = f"{elapsed_s * 1000:.3f}", f'"{self._kind}"'
        event["skill" if self._kind == "skill" else "name"] = snapshot(self._name)
        if self.caller is not NOBODY:
            event["caller"] = self.caller._json if isinstance(self.caller, Caller) else snapshot(self.caller)
        if self._external_waits:
            event["external_ms"] = f"{_total_seconds(self._external_waits) * 1000:.3f}"
        undecided = parent._undecided if parent and self._kind == "skill" else None
        if undecided is not None and not event.setdefault("next_decision", ""):
            undecided.append(self)
        client.get().record(event)

    def set(self, **fields: Any) -> Self:
        """Set fields of the event, such as `result`, `version` or `confidence`. Others are attributes."""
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
        """Record what this span itself spent. The input count includes cached tokens."""
        amounts = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost_usd": cost_usd}
        model_name = model or (self._name if self._kind == "llm" else "")
        return self.set(usage={"model": model_name, "cached_input_tokens": cached_input_tokens, **amounts})

    def fail(self, error: BaseException) -> Self:
        """Record a failure, or the status `cancelled` if the exception is a cancellation."""
        if _is_cancellation(error):
            if self._failed:
                return self
            if time.monotonic() < deadline.get():
                return self.set(status="cancelled", error_code=type(error).__name__)
            error = TimeoutError("the time of the skill that it ran in was up")
        self._failed = True
        self.set(status="failed", error_code=type(error).__name__, error_message=safe_str(error))
        if isinstance(error, SkillError):
            code = error.code[:MAX_ERROR_CODE_LENGTH]
            self.set(error_code=code, error_class=error.error_class or None, retryable=error.retryable)
        return self

    def next(self, action: Action, *, skill: str = "", text: str = "") -> Self:
        """Record what was decided after this span."""
        return self.set(next_decision={"action": action, "skill": skill, "text": text})

    def reply(self, text: str) -> Self:
        return self.next("respond", text=text)

    def _change_kind(self, kind: Kind, name: str) -> None:
        self._kind, self._name = kind, name

    def _export_to_child(self) -> list[Any]:
        """Describe this span for an isolated skill's process, which adds to it and records spans below it."""
        return [self._name, astuple(self.caller), self.trace_id, self.span_id]

    @classmethod
    def _import_from_parent(cls, state: list[Any]) -> Self:
        name, caller_fields, trace_id, span_id = state
        span = cls("skill", name, Caller(*caller_fields), trace_id)
        span.span_id, span._undecided = span_id, None
        _current.set(span)
        return span

    def _export_to_parent(self) -> list[Any]:
        return [self._event, _total_seconds(self._external_waits)]

    def _import_from_child(self, state: list[Any]) -> None:
        event, waited_s = state
        self._event.update(event)
        self._external_waits += [(0, waited_s)] if waited_s else []

    def _join_otel_trace(self, otel: Any) -> None:
        """Take the trace id and the parent from the active OpenTelemetry span, if there is one."""
        otel_span = otel.get_current_span() if hasattr(otel, "get_current_span") else None  # None mid-import
        if otel_span is None or not (context := otel_span.get_span_context()).is_valid:
            return
        trace_id, is_top_call = f"{context.trace_id:032x}", self._kind == "skill" and not _enclosing_call()
        attributes = (is_top_call and getattr(otel_span, "attributes", None)) or {}
        call_id = attributes.get("gen_ai.tool.call.id")
        # The server merges this span with the framework's if it is its child and has its tool call id.
        if not self.trace_id or (call_id and self.trace_id == trace_id):
            self.trace_id, self._event["parent_span_id"] = trace_id, f'"{context.span_id:016x}"'
            self.set(call_id=call_id)

    def _on_child_started(self, child: "Span") -> None:
        """Set the next decision of this span's finished calls: it was to start `child`."""
        if child._kind == "skill":
            for call in self._take_undecided():
                call.next("retry" if child._is_retry_of(call) else "call_skill", skill=child._name)
        elif child._kind != "other":
            self._set_decisions("null")  # the server reads the decision from the child's span

    def _is_retry_of(self, earlier_call: "Span") -> bool:
        """Whether this call repeats a failed one, with the same params or with corrected ones."""
        if not earlier_call._failed or earlier_call._name != self._name:
            return False
        params, event = self._event.get("params"), earlier_call._event
        is_repeat = params in (event.get("params"), event.get("raw_params", ""))
        return is_repeat or event.get("error_class") == '"param"' or self._event.get("fallback") == '"retry"'

    def _decide_remaining(self) -> None:
        if self._kind == "skill":
            self._set_decisions(snapshot({"text": f"→ {self._name}"}))
        else:
            self._set_decisions(self._event.get("next_decision") or '{"action":"stop"}')

    def _set_decisions(self, decision: str) -> None:
        for call in self._take_undecided():
            call._event["next_decision"] = decision

    def _take_undecided(self) -> list["Span"]:
        if not (undecided := self._undecided):
            return []
        calls = undecided[:]
        del undecided[: len(calls)]  # another thread may have added one since
        return [call for call in calls if not call._event["next_decision"]]


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    if isinstance(error, SystemExit):  # from the program's handler of SIGTERM, or else from the skill itself
        return sigterm.was_received()
    # Match by class name, to avoid importing asyncio, concurrent.futures, trio and gevent.
    names = {kind.__name__ for kind in type(error).__mro__}
    return isinstance(error, KeyboardInterrupt | GeneratorExit) or bool(
        "CancelledError" in names
        or (names & {"Cancelled", "GreenletExit"} and not isinstance(error, Exception))
    )


def _total_seconds(waits: list[tuple[float, float]]) -> float:
    """Sum the intervals, counting overlaps once."""
    total = last_end = 0.0
    for started, ended in sorted(waits):
        total, last_end = total + max(0, ended - max(started, last_end)), max(last_end, ended)
    return total


def trace(
    request: str = "", *, caller: Caller | None = None, trace_id: str = "", name: str = "request"
) -> Span:
    """Start the trace of one user request. `trace_id` may be the application's own id for it."""
    return Span("agent", name, caller, safe_str(trace_id or "")).set(context=request or None)


def record_call(skill: str, params: Any = None, *, caller: Caller | None = None, **fields: Any) -> Span:
    """Record one attempt to run a skill."""
    return Span("skill", skill, caller).set(params=params, **fields)


def model_call(model: str, **fields: Any) -> Span:
    return Span("llm", model).usage().set(**fields)


def decide(action: Action, *, skill: str = "", text: str = "", **fields: Any) -> None:
    """Record a decision that no recorded model call shows, such as one to hand off."""
    with Span("route", "decision") as span:
        span.next(action, skill=skill, text=text).set(**fields)


@contextmanager
def external() -> Iterator[None]:
    """Record time that the current call spends waiting for an outside service."""
    started = time.perf_counter()
    try:
        yield
    finally:
        if span := _enclosing_call():
            span._external_waits.append((started, time.perf_counter()))


def _enclosing_call() -> Span | None:
    span = _current.get()
    while span and span._kind != "skill":
        span = span._parent
    return span


def current() -> Span | None:
    return _current.get()


def caller() -> Caller:
    """Return the current end user. A skill must take identity from here, and never from its params."""
    return span.caller if (span := _current.get()) else NOBODY


def carry(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a function so that it sees the current span in another thread. asyncio tasks need no wrapper."""
    context = copy_context()

    @wraps(function)
    def carried(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)

    return carried


def version_for(skill: str, user_id: str | int | None = None, *, default: str = "") -> str:
    """Return the version of a skill that a user may run, or "" for none. The default user is the caller.

    Returns `default` while no rules are known, for an unregistered skill, and for an adopted skill with no
    stable version yet. Inside a call of that skill, the answer is recorded as the call's version.
    Under an adapter, it is the version that the model was shown.
    """
    rule = rules.get(skill) if (rules := client.get().rules()) else None
    user = caller().user_id if user_id is None else str(user_id)
    version = rule.version_for(user, default) if rule else default
    if (span := _enclosing_call()) and span._name == skill:
        if span._shown_version is not None and user == span.caller.user_id:
            version = span._shown_version or default
        span.set(version=version or None)
        if user_id is not None and span.caller is NOBODY:
            span.caller = Caller(str(user_id))  # the guard counts each user once
    return version
