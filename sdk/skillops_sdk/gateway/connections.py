"""One connection to an upstream, and finding the client that each message from the upstream is meant for."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.subscriptions import ServerEvent, ToolsListChanged, event_from_wire
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, TypeAdapter

from skillops_sdk.background import log
from skillops_sdk.gateway.callers import LOG_LEVELS, Caller, Json
from skillops_sdk.gateway.config import UpstreamConfig

NAME = "skillops-gateway"
CONNECT_TIMEOUT_S = 5  # to open a socket
HANDSHAKE_TIMEOUT_S = 60  # `npx` and `uvx` may have to download the server first
ATTRIBUTION_WAIT_S = 10
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"  # its results arrive outside the call, unrecorded
ANSWER_TYPES: dict[str, type[BaseModel]] = {
    "elicitation/create": types.ElicitResult,
    "sampling/createMessage": types.CreateMessageResultWithTools,
    "roots/list": types.ListRootsResult,
}
# No roots: a server would apply one client's folders to everyone who shares the connection.
SHARED_CAPABILITIES = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(
        form=types.FormElicitationCapability(), url=types.UrlElicitationCapability()
    ),
    sampling=types.SamplingCapability(),
)

_AS_JSON: TypeAdapter[Any] = TypeAdapter(Json)
_ssl_context = cache(httpx2.create_ssl_context)
_tasks: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """Start a task that outlives the current request, and so must not inherit its context."""
    _tasks.add(task := asyncio.create_task(work, context=Context()))
    task.add_done_callback(_tasks.discard)
    return task


def as_json(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


@dataclass
class Question:
    """An upstream's request to the client: for elicitation, sampling or roots."""

    request: Any
    answer: asyncio.Future[Any] = field(default_factory=asyncio.Future)


@dataclass(eq=False)
class Exchange:
    """A forwarded request in flight. What the upstream sends about it waits in `inbox`."""

    caller: Caller
    trace_headers: dict[str, str]
    inbox: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)
    started: float = field(default_factory=time.monotonic)
    is_asking: bool = False


@dataclass
class _WatchedStream:
    """A transport's incoming messages. The SDK tells nobody when they end, as when a process exits."""

    stream: Any
    on_end: Callable[[], None]

    def __aiter__(self) -> Any:
        return self.stream

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *exception: object) -> None:
        self.on_end()
        await self.stream.aclose()


# The SDK's HTTP transport handles a response's stream in the context of its request.
_exchange: ContextVar[Exchange | None] = ContextVar("skillops_exchange", default=None)


async def ask(caller: Caller, request: Any, *, in_request: bool = True) -> Any:
    """Put an upstream's question to a client that has a session. Return the answer, or an ErrorData."""
    metadata = ServerMessageMetadata(related_request_id=caller.context.request_id if in_request else None)
    try:
        return await caller.context.session.send_request(
            request, ANSWER_TYPES[request.method], None, metadata
        )
    except MCPError as error:
        return error.error
    except ValueError:
        return types.ErrorData(code=types.INTERNAL_ERROR, message="The client's answer is not valid")


def unanswerable(caller: Caller, request: Any) -> types.ErrorData | None:
    feature = request.method.partition("/")[0]
    if getattr(caller.capabilities, feature) is None:
        return types.ErrorData(code=types.INVALID_REQUEST, message=f"The client does not support {feature}")
    return None


class Connection:
    """It opens in the background. With an `owner` it serves one end user, and otherwise all."""

    def __init__(
        self, config: UpstreamConfig, owner: Caller | None, on_event: Callable[[ServerEvent], None], mode: str
    ) -> None:
        self.config, self.owner, self._on_event = config, owner, on_event
        self.exchanges: set[Exchange] = set()
        self.subscriptions = Counter[str]()
        self.last_used, self.problem = time.monotonic(), "its connection closed"
        self.client: Client
        self._log_level = len(LOG_LEVELS)  # the index of the lowest level that was asked for
        self._settled, self._scope, self.is_open = asyncio.Event(), anyio.CancelScope(), False
        self.task = spawn(self._run(mode))

    @property
    def is_modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def has_ended(self) -> bool:
        return self._settled.is_set() and not self.is_open

    async def opened(self) -> bool:
        await self._settled.wait()
        return self.is_open

    def close(self) -> None:
        self.is_open = False
        self._scope.cancel()

    async def close_when_idle(self) -> None:
        while self.exchanges and self.is_open:
            await asyncio.sleep(0.1)
        self.close()

    async def send(self, method: str, params: Json, exchange: Exchange | None = None) -> Json:
        """Send a request. With an exchange, run this as a task of its own."""
        if not self.is_open:
            raise anyio.ClosedResourceError
        request, session = types.Request[Json, str](method=method, params=params), self.client.session
        if exchange is None:
            return await session.send_request(request, _AS_JSON)

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            exchange.inbox.put_nowait((progress, total, message))

        if not self.is_modern:
            await self._lower_log_level(exchange.caller.log_level)
        _exchange.set(exchange)
        self.exchanges.add(exchange)
        try:
            return await session.send_request(request, _AS_JSON, progress_callback=on_progress)
        finally:
            self.exchanges.discard(exchange)
            self.last_used = time.monotonic()

    async def _lower_log_level(self, level: str) -> None:
        capabilities = self.client.server_capabilities
        if capabilities.logging and level in LOG_LEVELS[: self._log_level]:
            self._log_level = LOG_LEVELS.index(level)
            with suppress(MCPError):
                await self.send("logging/setLevel", {"level": level})

    async def _run(self, mode: str) -> None:
        declared = self.owner.capabilities if self.owner else SHARED_CAPABILITIES
        client = Client(
            self._transport(),
            mode=mode,
            client_info=types.Implementation(name=NAME, version="1"),
            elicitation_callback=self._elicit if declared.elicitation else None,
            elicitation_capabilities=declared.elicitation,
            sampling_callback=self._sample if declared.sampling else None,
            sampling_capabilities=declared.sampling,
            list_roots_callback=self._list_roots if declared.roots else None,
            message_handler=self._on_message,
            middleware=[_speak_for_caller],
            cache=None,
        )
        try:
            with self._scope:
                self._scope.deadline = anyio.current_time() + HANDSHAKE_TIMEOUT_S
                async with client as self.client:
                    self._scope.deadline, self.is_open = float("inf"), True
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self.problem = describe(error, self.config)
        finally:
            self.is_open = False
            self._settled.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        config = self.config
        if config.transport == "stdio":  # the SDK passes on only variables such as PATH and HOME
            process: Json = {"command": config.command, "args": config.args, "env": config.env}
            async with stdio_client(StdioServerParameters(cwd=config.cwd or None, **process)) as streams:
                yield _WatchedStream(streams[0], self._on_end), streams[1]
        elif config.transport == "sse":
            options: Json = {"httpx_client_factory": self._http_client, "max_sse_event_size": None}
            async with sse_client(config.url, **options) as streams:
                yield _WatchedStream(streams[0], self._on_end), streams[1]
        else:
            async with (
                self._http_client() as http,
                streamable_http_client(
                    config.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
                ) as streams,
            ):
                yield streams

    def _on_end(self) -> None:
        if self.is_open:
            self.close()
            self._on_event(ToolsListChanged())  # which has the upstream checked

    def _http_client(self, **sdk_defaults: object) -> httpx2.AsyncClient:
        async def add_trace_context(request: httpx2.Request) -> None:
            if exchange := _exchange.get():
                request.headers.update(exchange.trace_headers)

        return httpx2.AsyncClient(
            headers=self.config.headers,
            verify=_ssl_context(),
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            # Many servers close a socket that is idle for 5 s, which would fail a call sent just then.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2),
            event_hooks={"request": [add_trace_context]},
        )

    async def _elicit(self, context: Any, params: Any) -> Any:
        return await self._forward(types.ElicitRequest(params=params))

    async def _sample(self, context: Any, params: Any) -> Any:
        return await self._forward(types.CreateMessageRequest(params=params))

    async def _list_roots(self, context: Any) -> Any:
        if (owner := self.owner) and not owner.is_modern and not _exchange.get():
            await owner.session.initialized.wait()  # servers ask as soon as they start
            return await ask(owner, types.ListRootsRequest(), in_request=False)
        return await self._forward(types.ListRootsRequest())

    async def _forward(self, request: Any) -> Any:
        if exchange := await self._asker():
            exchange.inbox.put_nowait(question := Question(request))
            return await question.answer
        if (owner := self.owner) and not owner.is_modern:
            return await ask(owner, request, in_request=False)
        message = "The gateway cannot tell which user this is for. Try again."
        return types.ErrorData(code=types.INTERNAL_ERROR, message=message)

    async def _asker(self) -> Exchange | None:
        """Find the request that asks. Over stdio nothing says so, but it cannot end before its answer."""
        candidates, waited_s = self._candidates(), 0.0
        while candidates and waited_s < ATTRIBUTION_WAIT_S:
            if exchange := self._sole_recipient(candidates):
                return exchange
            await asyncio.sleep(0.05)
            candidates &= self.exchanges
            waited_s += 0 if any(candidate.is_asking for candidate in candidates) else 0.05
        return None

    def _candidates(self) -> set[Exchange]:
        return {exchange} & self.exchanges if (exchange := _exchange.get()) else set(self.exchanges)

    def _sole_recipient(self, candidates: set[Exchange]) -> Exchange | None:
        identities = {candidate.caller.identity for candidate in candidates}
        is_one_client = self.owner and self.owner.context.request is None  # the gateway speaks stdio
        if len(identities) == 1 and (len(candidates) == 1 or is_one_client or any(*identities)):
            return max(candidates, key=lambda candidate: (not candidate.is_asking, candidate.started))
        return None

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, types.LoggingMessageNotification | types.ElicitCompleteNotification):
            if exchange := self._sole_recipient(self._candidates()):
                exchange.inbox.put_nowait(message)
            elif self.owner and not self.owner.is_modern and self.owner.session.initialized.is_set():
                await notify(self.owner, message, in_request=False)
            else:
                log.debug("%s sent a message that is no one user's", self.config.name)
        elif isinstance(message, BaseModel):
            notification = as_json(message)
            if event := event_from_wire(notification["method"], notification.get("params")):
                self._on_event(event)


async def notify(caller: Caller, notification: Any, *, in_request: bool = True) -> None:
    is_log = isinstance(notification, types.LoggingMessageNotification)
    if caller.wants_log(notification.params.level) if is_log else not caller.is_modern:
        context = caller.context
        await context.session.send_notification(notification, context.request_id if in_request else None)


async def _speak_for_caller(message: Any, call_next: Any) -> Any:
    """The new revision states capabilities and a log level in each request, so send the client's own."""
    if (exchange := _exchange.get()) and types.PROTOCOL_VERSION_META_KEY in message.meta:
        caller = exchange.caller
        capabilities = as_json(caller.capabilities)
        capabilities.pop("tasks", None)
        capabilities.get("extensions", {}).pop(TASKS_EXTENSION, None)
        level = caller.log_level or (None if caller.is_modern else LOG_LEVELS[0])
        entries = {types.CLIENT_CAPABILITIES_META_KEY: capabilities, types.LOG_LEVEL_META_KEY: level}
        message = message.with_meta(entries)
    return await call_next(message)


def describe(error: BaseException, config: UpstreamConfig) -> str:
    """Name an error's cause, without the upstream's address, which may hold a key."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MCPError):
        return f"{error.message} ({error.__cause__})" if str(error.__cause__ or "") else error.message
    if isinstance(error, httpx2.HTTPStatusError):
        return f"it answered {error.response.status_code}"
    text = f"{type(error).__name__}: {error}"[:500].removesuffix(": ")
    return text.replace(config.url, "its address") if config.url else text
