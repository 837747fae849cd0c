"""Keeping an upstream connected, and knowing its tools."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from mcp import MCPError, types
from mcp.shared.subscriptions import PromptsListChanged, ResourcesListChanged, ServerEvent, ToolsListChanged

from skillops_sdk.background import StandingWarning
from skillops_sdk.gateway.callers import Caller, Json
from skillops_sdk.gateway.config import UpstreamConfig
from skillops_sdk.gateway.connections import Connection, as_json, describe, spawn

LIST_EVERY_S = 5  # many servers announce no changes, and the list shows whether the server is alive
FRESH_FOR_S = 1
SILENT_AFTER_S = 5
RETRY_AFTER_S = 0.25
# By transport: the longest pause between attempts to connect, and how long requests wait for a start.
MAX_RETRY_AFTER_S = {"stdio": 5, "http": 1, "sse": 1}
START_WAIT_S = {"stdio": 10, "http": 3, "sse": 3}
SESSION_IDLE_S = 1800
MAX_SESSIONS = 200  # beyond this, idle ones are closed, the longest idle first
MAX_PAGES = 1000
# Marked as not sampled, or an instrumented upstream would export a trace for every check.
_UNSAMPLED = {"traceparent": f"00-{'5' * 32}-{'5' * 16}-00"}


class UpstreamFailure(Exception):
    """The upstream gave no answer. The message is for the model; `detail` only for the record."""

    def __init__(self, code: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.code, self.detail = code, detail


class Upstream:
    def __init__(self, config: UpstreamConfig, on_event: Callable[["Upstream", ServerEvent], None]) -> None:
        self.config, self.name, self._on_event = config, config.name, on_event
        self.tools: list[Json] | None = None  # as last listed in this run; kept while it is down
        self.instructions, self.capabilities = "", types.ServerCapabilities()
        self.is_stalled = False  # it runs a call, and has long answered nothing else
        self._main: Connection | None = None
        self._sessions: dict[tuple[str, ...], Connection] = {}
        self._connections: set[Connection] = set()  # all that have not ended
        self._problem, self._warning = "it is still starting", StandingWarning()
        self._listed_at = self._wait_until = 0.0
        self._is_outdated = False
        self._wake, self._checked = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self, owner: Caller | None) -> None:
        self._wait_until = time.monotonic() + START_WAIT_S[self.config.transport]
        self._task = spawn(self._supervise(owner))

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._connections))

    @property
    def is_up(self) -> bool:
        return bool(self._main and self._main.is_open and not self.is_stalled)

    def unavailable(self, detail: str = "") -> UpstreamFailure:
        message = f"The server {self.name} is unavailable, and nothing was done. Try again later."
        return UpstreamFailure("UNAVAILABLE", message, detail or self._problem)

    async def settled(self) -> None:
        """Wait while it starts or restarts, but not for one that has already failed to."""
        while not self._main and (left_s := self._wait_until - time.monotonic()) > 0:
            await wait(self._checked, left_s)

    async def refresh(self, wait_s: float | None = None) -> None:
        """Make sure that `tools` is current, if the upstream is up and answers in time."""
        for _ in range(2):  # the check that is under way may have begun before a change
            age_s = float("inf") if self._is_outdated else time.monotonic() - self._listed_at
            if age_s > 0.75 * FRESH_FOR_S:  # early, so that steady traffic never waits for a list
                self._wake.set()
            if age_s < FRESH_FOR_S or not self._main or self.is_stalled:
                return
            if not await wait(self._checked, wait_s):
                return

    def distrust(self) -> None:
        """Check the connection and the list again at once."""
        self._is_outdated = True
        self._wake.set()

    async def connection_for(self, caller: Caller) -> Connection:
        """A remote server of an old revision may keep state in a session, so each user gets their own."""
        await self.settled()
        if not (self.is_up and (main := self._main)):
            raise self.unavailable()
        if main.owner or main.is_modern or self.config.transport == "stdio":
            return main
        key = (*caller.identity, caller.capabilities.model_dump_json())
        connection = self._sessions.get(key)
        if connection is None or connection.has_ended:
            self._close_idle_sessions()
            connection = self._sessions[key] = self._connect(caller, "legacy")
        connection.owner, connection.last_used = caller, time.monotonic()
        if not await connection.opened():
            self.distrust()
            raise self.unavailable(connection.problem)
        return connection

    async def replace(self, connection: Connection) -> None:
        """Stop using a connection whose session the upstream has forgotten."""
        if connection is self._main:
            self.distrust()
            await self.refresh()
        else:
            self._sessions = {key: other for key, other in self._sessions.items() if other is not connection}
            spawn(connection.close_when_idle())

    def owned_by(self, caller: Caller) -> list[Connection]:
        opened = (connection for connection in self._connections if connection.is_open)
        return [each for each in opened if each.owner and each.owner.identity == caller.identity]

    async def follow(self, uri: str, caller: Caller) -> None:
        """Have the upstream announce a resource's updates, also after a restart, until this is cancelled."""
        while True:
            with suppress(Exception):
                connection = await self.connection_for(caller)
                if connection.is_modern:
                    await _listen(connection, resource_subscriptions=[uri])
                else:
                    await _subscribe(connection, uri)
            await asyncio.sleep(MAX_RETRY_AFTER_S[self.config.transport])

    def _connect(self, owner: Caller | None, mode: str) -> Connection:
        connection = Connection(self.config, owner, self._on_connection_event, mode)
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection

    def _on_connection_event(self, event: ServerEvent) -> None:
        if isinstance(event, ToolsListChanged):
            self.distrust()
        else:
            self._on_event(self, event)

    def _close_idle_sessions(self) -> None:
        now = time.monotonic()
        for key, connection in sorted(self._sessions.items(), key=lambda item: item[1].last_used):
            idle_s = now - connection.last_used
            is_due = idle_s > (FRESH_FOR_S if len(self._sessions) >= MAX_SESSIONS else SESSION_IDLE_S)
            if is_due and not (connection.exchanges or connection.subscriptions.total()):
                self._sessions.pop(key).close()

    async def _supervise(self, owner: Caller | None) -> None:
        transport, pause_s = self.config.transport, RETRY_AFTER_S
        # Some old servers exit at the request that asks for the new revision.
        modes = {"stdio": ["auto", "legacy"], "http": ["auto"], "sse": ["legacy"]}[transport]
        while True:
            for mode in modes:
                if await (connection := self._connect(owner, mode)).opened():
                    break
            opened_at = time.monotonic()
            problem = await self._watch(connection) if connection.is_open else connection.problem
            was_working = self._main and not self.is_stalled and time.monotonic() - opened_at > FRESH_FOR_S
            self._main, self._problem, self.is_stalled, self._wait_until = None, problem, False, 0
            self._warning.set(f"the server {self.name} is unavailable: {problem}")
            for retired in (connection, *self._sessions.values()):
                spawn(retired.close_when_idle())
            self._sessions = {}
            if was_working:  # it may only have been restarted, so requests wait for one attempt
                pause_s, self._wait_until = RETRY_AFTER_S, time.monotonic() + START_WAIT_S[transport]
            self._announce_check()
            if not self._wait_until:
                await asyncio.sleep(pause_s)
                pause_s = min(pause_s * 2, MAX_RETRY_AFTER_S[transport])

    async def _watch(self, connection: Connection) -> str:
        """Keep listing the tools. When that fails, return the reason."""
        listening = spawn(self._listen_for_changes(connection))
        try:
            while True:
                self._is_outdated = False
                tools = await self._list_unless_silent(connection)
                is_new = self._main is not connection
                self._main, self.is_stalled = connection, False
                self._listed_at = time.monotonic()
                if is_new:
                    self._warning.set("")
                    self.instructions = connection.client.instructions or ""
                    self.capabilities = connection.client.server_capabilities
                    self._on_event(self, PromptsListChanged())
                    self._on_event(self, ResourcesListChanged())
                if is_new or tools != self.tools:
                    self.tools = tools
                    self._on_event(self, ToolsListChanged())
                self._announce_check()
                self._close_idle_sessions()
                self._wake.clear()
                # A change that was announced meanwhile may be missing from this list.
                await wait(self._wake, RETRY_AFTER_S if self._is_outdated else LIST_EVERY_S)
        except Exception as error:
            return (
                describe(error, self.config) if connection.is_open or self.is_stalled else connection.problem
            )
        finally:
            listening.cancel()

    async def _list_unless_silent(self, connection: Connection) -> list[Json]:
        """A server that runs one call at a time is silent while it works, which must not get it killed."""
        listing, asked_at = spawn(_list_tools(connection)), time.monotonic()
        try:
            await asyncio.wait([listing], timeout=FRESH_FOR_S / 2)
            while not listing.done():
                running = [exchange for each in self._connections for exchange in each.exchanges]
                is_busy = any(exchange.started < asked_at + FRESH_FOR_S / 2 for exchange in running)
                await asyncio.wait([listing], timeout=SILENT_AFTER_S)
                silent_s = time.monotonic() - asked_at
                if not listing.done() and not is_busy and (self._main or silent_s > self.config.timeout_s):
                    self.is_stalled = True
                    for each in self._connections:
                        each.close()
                    raise TimeoutError(f"it has not answered for {silent_s:.0f} s")
                if not listing.done() and silent_s > 2 * SILENT_AFTER_S:
                    self.is_stalled, self._problem = True, "it has stopped answering"
                    self._announce_check()
            return listing.result()
        finally:
            listing.cancel()

    async def _listen_for_changes(self, connection: Connection) -> None:
        with suppress(Exception):  # without it, the next list shows the change
            while connection.is_modern:
                changes = ("tools_list_changed", "prompts_list_changed", "resources_list_changed")
                await _listen(connection, **dict.fromkeys(changes, True))
                await asyncio.sleep(LIST_EVERY_S)

    def _announce_check(self) -> None:
        self._checked.set()
        self._checked = asyncio.Event()


async def wait(event: asyncio.Event, timeout_s: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


async def _list_tools(connection: Connection) -> list[Json]:
    tools: dict[str, Json] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        params = types.PaginatedRequestParams.model_validate({"cursor": cursor, "_meta": _UNSAMPLED})
        try:
            page = await connection.client.session.list_tools(params=params)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and not connection.client.server_capabilities.tools:
                return []
            raise
        tools |= {tool.name: as_json(tool) for tool in page.tools}
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise ValueError(f"its list of tools has over {MAX_PAGES} pages")


async def _listen(connection: Connection, **wanted: object) -> None:
    async with connection.client.listen(**wanted) as events:  # type: ignore[arg-type]
        async for _ in events:  # the connection's message handler gets them too
            pass


async def _subscribe(connection: Connection, uri: str) -> None:
    connection.subscriptions[uri] += 1
    try:
        await connection.send("resources/subscribe", {"uri": uri})
        await asyncio.wait([connection.task])
    finally:
        connection.subscriptions -= Counter([uri])
        if uri not in connection.subscriptions:
            spawn(_unsubscribe(connection, uri))


async def _unsubscribe(connection: Connection, uri: str) -> None:
    with suppress(Exception):
        await connection.send("resources/unsubscribe", {"uri": uri})
