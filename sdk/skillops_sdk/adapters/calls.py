"""Recording the calls that an adapter runs or refuses."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from skillops_sdk.adapters import offers
from skillops_sdk.adapters.offers import Offer
from skillops_sdk.results import SkillError
from skillops_sdk.spans import Caller, Span


class ToolCall(Span):
    """A call that a model asked for. The server joins it with the framework's own span, by `adapter`."""

    def __init__(self, adapter: str, shown: Offer, caller: Caller, call_id: str | None, params: Any) -> None:
        super().__init__("skill", shown.skill, caller)
        self._shown, self._shown_version = shown, shown.version
        self.otel_parent: Any = None  # the framework's span, if OpenTelemetry's context does not hold it
        self.request = ""  # the user's words, for a call outside any trace
        # Returns the fields to record for an exception that is the framework's control flow, or else None.
        self.control_flow: Callable[[BaseException], dict[str, Any] | None] = lambda error: None
        self.set(adapter=adapter, call_id=call_id, params=parsed(params), trigger="model")
        self.set(version=shown.version or None, missing_version=shown.missing_version or None)

    def of_tool(self, name: str) -> Self:
        """For the skill SERVER__TOOL, record the server and the tool, as the framework's own spans do."""
        if name != self._name:
            self.set(server=self._name.removesuffix(f"__{name}"))._change_kind("skill", name)
        return self

    def __enter__(self) -> Self:
        super().__enter__()
        otel = sys.modules.get("opentelemetry.trace")
        otel_span = self.otel_parent or (otel and otel.get_current_span())
        request = None if self._parent else self.request
        # The framework's trace comes before the SDK's own, or the call would count in both.
        if otel_span and (context := otel_span.get_span_context()).is_valid:
            trace_id, request = f"{context.trace_id:032x}", None
            if self._parent and self._parent.trace_id != trace_id and "context" in self._parent._event:
                self._event["context"] = self._parent._event["context"]
            self.trace_id, self._event["parent_span_id"] = trace_id, f'"{context.span_id:016x}"'
        return self.set(context=request or None)

    def fail(self, error: BaseException) -> Self:
        fields = self.control_flow(error)
        return super().fail(error) if fields is None else self.set(**fields)

    def _join_otel_trace(self, otel: Any) -> None:
        """`__enter__` does this, and keeps the model's call id."""

    def refuse(self) -> str:
        """If the call must not run, record that and return the message for the model. Otherwise return ""."""
        if message := offers.refusal(self._shown, self.caller):
            with self:  # nothing ran, so as in the runtime it is not a call
                self._change_kind("other", f"not released: {self._name}")
                self._event.pop("version", None)
                self.fail(SkillError("NOT_RELEASED", message, error_class="permission"))
        return message


def parsed(arguments: Any) -> Any:
    """A call's params, which most APIs give as JSON text. Text that is not JSON stays as it is."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            return json.loads(arguments.strip() or "{}")
    return arguments
