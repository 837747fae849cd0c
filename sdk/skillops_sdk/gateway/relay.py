"""Forwarding one request to an upstream, with its progress, logs and questions.

An upstream of an old revision asks the client with a request of its own, in the middle of the call. One of
the new revision answers `input_required`, and the client sends the call again with the answers. Either kind
of client gets the form that it knows.
"""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.methods import CACHEABLE_METHODS
from pydantic import ValidationError

from skillops_sdk import files
from skillops_sdk.gateway import connections
from skillops_sdk.gateway.callers import Caller, Json
from skillops_sdk.gateway.connections import Connection, Exchange, Question, as_json, spawn
from skillops_sdk.gateway.upstreams import Upstream, UpstreamFailure

ANSWER_WAIT_S = 600  # how long a call waits for a client that was sent `input_required`
MAX_ROUNDS = 100
POLL_AFTER_S = 0.25  # before repeating a request whose `input_required` asks nothing
_METHODS_THAT_ASK = ("tools/call", "prompts/get", "resources/read")
_SUSPENDED = "suspended"  # starts the `requestState` of a request that is still running upstream
# These describe one hop, and the SDK writes them anew for the next.
_HOP_META_KEYS = {
    *(types.PROTOCOL_VERSION_META_KEY, types.CLIENT_INFO_META_KEY, types.CLIENT_CAPABILITIES_META_KEY),
    *(types.LOG_LEVEL_META_KEY, types.SERVER_INFO_META_KEY, "progressToken"),
}


def needs_input(result: Json) -> bool:
    return result.get("resultType") == "input_required"


@dataclass
class _Request:
    """A request that is running upstream."""

    upstream: Upstream
    subject: tuple[Any, ...]  # what a retry must have in common with it
    exchange: Exchange
    task: asyncio.Task[Json]
    question: Question | None = None

    def abandon(self) -> None:
        self.task.cancel()
        pending = [self.question]
        while not self.exchange.inbox.empty():
            pending.append(self.exchange.inbox.get_nowait())
        for item in pending:
            if isinstance(item, Question) and not item.answer.done():
                item.answer.set_result(types.ErrorData(code=types.INTERNAL_ERROR, message="The call ended"))


class Relay:
    def __init__(self) -> None:
        self._suspended: dict[str, _Request] = {}  # by `requestState`

    async def forward(
        self, upstream: Upstream, caller: Caller, changes: Json, trace: dict[str, str] | None = None
    ) -> Json:
        """Send the caller's request, with these params changed. Raises MCPError or UpstreamFailure."""
        params = {key: value for key, value in (caller.params | changes).items() if value is not None}
        params["_meta"] = _without_hop_keys(caller.meta) | (trace or {})
        params.pop("task", None)
        state, answers = params.pop("requestState", ""), params.pop("inputResponses", None)
        prefix, _, upstream_state = str(state).partition(":")
        tag = files.hashed_name(upstream.name)
        if prefix == _SUSPENDED:
            request = self._resume(state, upstream, caller, params, answers or {})
        else:
            # After a rollback, one upstream's answers must not confirm what another has not asked yet.
            retry = _retry_params(upstream_state, answers) if prefix == tag else {}
            request = _start(upstream, caller, params | retry, trace)
        for _ in range(MAX_ROUNDS):
            result = await self._finish(request)
            if not needs_input(result):
                return _for_client(result, caller)
            if caller.is_modern:
                if not request.question:
                    result["requestState"] = f"{tag}:{result.get('requestState', '')}"
                return _for_client(result, caller)
            retry = _retry_params(result.get("requestState"), await _ask_all(caller, result))
            request = _start(upstream, caller, params | retry, trace)
        raise MCPError(types.INTERNAL_ERROR, f"{upstream.name} asked for input over {MAX_ROUNDS} times")

    async def _finish(self, request: _Request) -> Json:
        """Pass on what the upstream sends until its result, or a question that suspends the request."""
        exchange, upstream = request.exchange, request.upstream
        caller = exchange.caller
        try:
            while (item := await _next_item(request)) is not request.task:
                if isinstance(item, tuple):
                    await caller.context.session.report_progress(*item)
                elif not isinstance(item, Question):
                    await connections.notify(caller, item)
                elif item.answer.done():  # the upstream has withdrawn it
                    continue
                elif refusal := connections.unanswerable(caller, item.request):
                    item.answer.set_result(refusal)
                elif not caller.is_modern:
                    await _ask_now(request, item)
                elif caller.context.method in _METHODS_THAT_ASK:
                    return self._suspend(request, item)
                else:
                    item.answer.set_result(types.ErrorData(code=types.INVALID_REQUEST, message="Not now"))
            request.abandon()
            return request.task.result()
        except (ConnectionClosedError, anyio.ClosedResourceError, ValidationError) as error:
            upstream.distrust()
            detail = connections.describe(error, upstream.config)
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise upstream.unavailable(detail) from None
            message = f"The server {upstream.name} gave no usable answer. The call may or may not have run."
            raise UpstreamFailure("UNAVAILABLE", message, detail) from None
        except BaseException:
            request.abandon()
            raise

    def _suspend(self, request: _Request, question: Question) -> Json:
        state = f"{_SUSPENDED}:{secrets.token_urlsafe()}"
        self._suspended[state], request.question, request.exchange.is_asking = request, question, True

        def expire() -> None:
            if unanswered := self._suspended.pop(state, None):
                unanswered.abandon()

        asyncio.get_running_loop().call_later(ANSWER_WAIT_S, expire)
        questions = {"question": as_json(question.request)}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    def _resume(
        self, state: str, upstream: Upstream, caller: Caller, params: Json, answers: Json
    ) -> _Request:
        request = self._suspended.get(state)
        if not (request and request.question and request.subject == _subject(upstream, caller, params)):
            # Starting again could repeat what the upstream did before it asked.
            raise MCPError(types.INVALID_PARAMS, "The request that this answers is no longer waiting")
        question = request.question
        answer = connections.ANSWER_TYPES[question.request.method].model_validate(answers.get("question"))
        del self._suspended[state]
        request.question, request.exchange.caller, request.exchange.is_asking = None, caller, False
        if not question.answer.done():
            question.answer.set_result(answer)
        return request


def _subject(upstream: Upstream, caller: Caller, params: Json) -> tuple[Any, ...]:
    return upstream, caller.user, caller.context.method, params.get("name"), params.get("uri")


def _start(upstream: Upstream, caller: Caller, params: Json, trace: dict[str, str] | None) -> _Request:
    exchange = Exchange(caller, trace or {})

    async def send(connection: Connection) -> Json:
        return await connection.send(caller.context.method, params, exchange)

    async def run() -> Json:
        connection = await upstream.connection_for(caller)
        try:
            return await send(connection)
        except SessionNotFoundError:  # the upstream has not run it, so sending it again is safe
            await upstream.replace(connection)
            return await send(await upstream.connection_for(caller))
        except MCPError as error:
            if "session id" in error.message.lower():  # some servers say so with a 400 instead
                await upstream.replace(connection)
            raise

    task = spawn(run())
    task.add_done_callback(exchange.inbox.put_nowait)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # it may have been abandoned
    return _Request(upstream, _subject(upstream, caller, params), exchange, task)


async def _next_item(request: _Request) -> Any:
    upstream = request.upstream
    try:
        async with asyncio.timeout(timeout_s := upstream.config.timeout_s):
            return await request.exchange.inbox.get()
    except TimeoutError:
        message = f"The server {upstream.name} timed out after {timeout_s:g} s. The call may still have run."
        raise UpstreamFailure("TIMEOUT", message, "set `timeout` in the gateway's file for longer") from None


async def _ask_now(request: _Request, question: Question) -> None:
    asking = asyncio.create_task(connections.ask(request.exchange.caller, question.request))
    request.question, request.exchange.is_asking = question, True
    try:
        ends: list[asyncio.Future[Any]] = [asking, question.answer, request.task]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if asking.done() and not question.answer.done():
            question.answer.set_result(asking.result())
    finally:
        asking.cancel()
        request.exchange.is_asking = False


async def _ask_all(caller: Caller, result: Json) -> Json:
    answers = {}
    for key, request in (types.InputRequiredResult.model_validate(result).input_requests or {}).items():
        if isinstance(request.params, types.ElicitRequestURLParams):  # old revisions require an id
            request.params.elicitation_id = request.params.elicitation_id or secrets.token_hex(8)
        answer = connections.unanswerable(caller, request) or await connections.ask(caller, request)
        if isinstance(answer, types.ErrorData):
            raise MCPError.from_error_data(answer)
        answers[key] = as_json(answer)
    if not answers:
        await asyncio.sleep(POLL_AFTER_S)
    return answers


def _retry_params(state: str | None, answers: Json | None) -> Json:
    return {key: value for key, value in (("requestState", state), ("inputResponses", answers)) if value}


def _without_hop_keys(meta: Json) -> Json:
    return {key: value for key, value in meta.items() if key not in _HOP_META_KEYS}


def _for_client(result: Json, caller: Caller) -> Json:
    result = {"resultType": "complete"} | result
    if meta := _without_hop_keys(result.pop("_meta", None) or {}):
        result["_meta"] = meta
    if caller.context.method in CACHEABLE_METHODS and not needs_input(result):
        result = {"ttlMs": 0, "cacheScope": "private"} | result
    if not caller.is_modern and not isinstance(result.get("structuredContent", {}), dict):
        del result["structuredContent"]  # old revisions allow only an object; `content` has it as text
    return result
