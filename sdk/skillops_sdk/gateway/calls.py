"""Running one `tools/call` for its user's version, and recording it."""

import asyncio
import re
from collections.abc import Mapping

from mcp import MCPError, types

from skillops_sdk import spans
from skillops_sdk.gateway.callers import Caller, Json
from skillops_sdk.gateway.catalog import Catalog, Choice
from skillops_sdk.gateway.relay import Relay, needs_input
from skillops_sdk.gateway.upstreams import Upstream, UpstreamFailure
from skillops_sdk.payloads import snapshot

MAX_NAME_LENGTH = 200  # SkillOps rejects an event whose name is over 256
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_RECORDED_KEYS = ("content", "structuredContent", "isError")


class Call:
    def __init__(self, caller: Caller, catalog: Catalog, upstreams: Mapping[str, Upstream], relay: Relay):
        self._caller, self._catalog, self._upstreams, self._relay = caller, catalog, upstreams, relay
        self._name: str = caller.params["name"]
        self._choice: Choice | None = None
        self._span = spans.Span("skill", "", spans.Caller(caller.user, caller.conversation))
        self._trace = self._join_trace()

    async def run(self) -> Json:
        with self._span as span:
            try:
                result = await self._forward()
            except UpstreamFailure as failure:
                self._fail(failure.code, f"{failure} ({failure.detail})" if failure.detail else str(failure))
                return _error_result(str(failure))
            except MCPError as error:
                is_waiting = error.code == types.URL_ELICITATION_REQUIRED
                span.set(status="paused" if is_waiting else "failed")
                span.set(error_code=str(error.code), error_message=error.message)
                problem = error  # raised outside, where the span does not replace its code
            except asyncio.CancelledError:
                upstream = self._upstreams.get(self._choice.server) if self._choice else None
                if upstream and upstream.is_stalled:  # the client only gave up before the gateway did
                    self._fail("TIMEOUT", f"The server {upstream.name} has stopped answering.")
                raise
            else:
                return result
        raise problem

    async def _forward(self) -> Json:
        caller, span = self._caller, self._span
        choice = await self._choose()
        if choice is None:
            span.set(error_class="param")
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {self._name[:MAX_NAME_LENGTH]}")
        if choice.refusal:
            # Nothing ran, so it is no call. The SDK's runtime records a refusal in the same way.
            span._change_kind("other", f"not released: {choice.route.skill}")
            self._fail("NOT_RELEASED", choice.refusal, "permission")
            return _error_result(choice.refusal)
        upstream = self._upstream_for(choice)
        result = await self._relay.forward(upstream, caller, {"name": choice.route.tool}, self._trace)
        if needs_input(result):  # the client's retry is the call
            span._change_kind("other", f"input required: {choice.route.skill}")
        else:
            recorded = {key: result[key] for key in _RECORDED_KEYS if key in result}
            span.set(result=recorded, status="failed" if result.get("isError") else None)
        return result

    async def _choose(self) -> Choice | None:
        """Decide, and decide again after waiting for any list that the decision depends on."""
        choice = self._decide()
        if choice is None or not choice.server:
            await asyncio.gather(*(each.refresh(wait_s=1) for each in self._upstreams.values()))
        elif (upstream := self._upstreams.get(choice.server)) and not choice.assignment.withheld:
            if choice.assignment.high_risk:
                await upstream.refresh()
            await upstream.settled()
        return self._decide(final=True)

    def _decide(self, *, final: bool = False) -> Choice | None:
        self._choice = choice = self._catalog.choose(self._name, self._caller.user)
        tool = choice.route.tool if choice else self._name[:MAX_NAME_LENGTH].strip() or "(no name)"
        is_versioned = choice and choice.assignment.version
        # Without a version SkillOps names the skill from the tool and the server, as for all MCP traffic.
        self._span._change_kind("skill", choice.route.skill if choice and is_versioned else tool)
        runs = choice if choice and not choice.refusal else None
        self._span.set(version=runs.assignment.version if runs else "", server=runs.server if runs else "")
        if not final:
            self._span.set(params=self._caller.params.get("arguments") or {})
        client = self._caller.context.session.client_params
        attributes = {
            "mcp.gateway.tool": self._name[:MAX_NAME_LENGTH],
            "mcp.gateway.upstream_tool": tool,
            "mcp.client.name": client and client.client_info.name[:MAX_NAME_LENGTH],
            "mcp.protocol.version": self._caller.context.protocol_version,
        }
        self._span.set(attributes={key: value for key, value in attributes.items() if value})
        return choice

    def _upstream_for(self, choice: Choice) -> Upstream:
        version = f"Version {choice.assignment.version} of {choice.name}"
        if not choice.server:
            raise UpstreamFailure(
                "UNAVAILABLE", f"The server of {choice.name} is unavailable. Try again later."
            )
        if (upstream := self._upstreams.get(choice.server)) is None:
            message = f"{version} runs on the server {choice.server}, which is not in the gateway's file."
            raise UpstreamFailure("UNKNOWN_UPSTREAM", message + " Nothing was done.")
        if not upstream.is_up:
            raise upstream.unavailable()
        if not self._catalog.has(choice.server, choice.route.tool):
            message = f"{version} runs on the server {choice.server}, which has no such tool."
            raise UpstreamFailure("MISSING_TOOL", message + " Nothing was done.")
        return upstream

    def _fail(self, code: str, message: str, error_class: str = "system") -> None:
        self._span._failed = True  # so that a cancellation does not replace it
        self._span.set(status="failed", error_code=code, error_message=message, error_class=error_class)

    def _join_trace(self) -> dict[str, str]:
        """Put the span in the caller's trace, and return the context that the upstream should continue."""
        caller, span, flags = self._caller, self._span, "01"
        passed_on: Json = {}
        span.trace_id = f"{spans._random.getrandbits(128):032x}"
        for read in (caller.meta.get, caller.header):
            if parent := _TRACEPARENT.match(str(read("traceparent")).strip()):
                span.trace_id, parent_id, flags = parent.groups()
                span._event["parent_span_id"] = snapshot(parent_id)
                passed_on = {
                    key: value for key in ("tracestate", "baggage") if _fits_header(value := read(key))
                }
                break
        return passed_on | {"traceparent": f"00-{span.trace_id}-{span.span_id}-{flags}"}


def _fits_header(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable() and value.strip() == value != ""


def _error_result(message: str) -> Json:
    return {"content": [{"type": "text", "text": message}], "isError": True, "resultType": "complete"}
