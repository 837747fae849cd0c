"""The gateway as an MCP server: its handlers, and telling clients of changes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import CallNext, ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, ToolsListChanged, event_to_notification
from mcp.types.methods import SPEC_CLIENT_METHODS

from skillops_sdk.client import ConnectedClient
from skillops_sdk.gateway import callers, connections
from skillops_sdk.gateway.callers import Caller, Json, Session
from skillops_sdk.gateway.calls import Call
from skillops_sdk.gateway.catalog import Catalog
from skillops_sdk.gateway.config import UpstreamConfig
from skillops_sdk.gateway.connections import spawn
from skillops_sdk.gateway.features import LISTS, Features
from skillops_sdk.gateway.relay import Relay
from skillops_sdk.gateway.reports import Reporter
from skillops_sdk.gateway.upstreams import Upstream, UpstreamFailure, wait

LIST_TTL_MS = 1000  # with the 2 s between polls of the rules, this bounds how soon a rollback shows
LIST_WAIT_S = 0.2  # for an upstream's current tools, before its last list is used
REPORT_WAIT_S = 2
ANNOUNCE_EVERY_S = 0.1
MAX_LISTENERS = 10_000
DRAIN_S = 4  # with stopping the upstreams, this fits the 10 s that Docker allows


class _Server(Server):
    def create_initialization_options(self, *arguments: Any, **options: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(True, True, True))


class Gateway:
    def __init__(
        self, configs: Sequence[UpstreamConfig], client: ConnectedClient, state_file: Path, user: str
    ) -> None:
        self._user = user  # for a request that names none
        self._upstreams = {config.name: Upstream(config, self._on_event) for config in configs}
        self._catalog, self._relay = Catalog(list(self._upstreams), state_file), Relay()
        self._features = Features(self._upstreams, self._catalog, self._relay)
        self._reporter = Reporter(self._catalog, self._upstreams, client)
        self._bus = InMemorySubscriptionBus()
        self._listen_handler = ListenHandler(self._bus, max_subscriptions=MAX_LISTENERS)
        self._sessions: dict[str, Session] = {}  # by Mcp-Session-Id, which is empty over stdio
        self._starting: asyncio.Task[None] | None = None
        self._background: list[asyncio.Task[None]] = []
        self._calls: set[anyio.CancelScope] = set()  # those in flight
        self._is_stopping = False
        self.server = self._build_server()

    async def start(self, owner: Caller | None = None) -> None:
        """Connect to the upstreams. Over stdio, the one client is their `owner`."""
        self._starting = self._starting or spawn(self._start(owner))
        if not self._starting.done():
            await asyncio.shield(self._starting)

    async def stop(self) -> None:
        """Let running calls finish, cancel those that do not, and end the upstreams."""
        self._is_stopping, deadline = True, time.monotonic() + DRAIN_S
        while self._calls:
            if time.monotonic() > deadline:  # before the upstreams end, which would count against a version
                for scope in self._calls:
                    scope.cancel()
            await asyncio.sleep(0.02)
        for task in filter(None, [self._starting, *self._background]):
            task.cancel()
        await asyncio.gather(*(upstream.stop() for upstream in self._upstreams.values()))

    async def _start(self, owner: Caller | None) -> None:
        upstreams = self._upstreams.values()
        for upstream in upstreams:
            upstream.start(owner)
        self._catalog.follow_rules()
        is_known = all(self._catalog.knows(name) for name in self._upstreams)
        await asyncio.gather(*(upstream.settled() for upstream in upstreams))
        # All at once, so that the file's order decides who keeps a name, and not who answered first.
        self._catalog.set_lists({each.name: each.tools for each in upstreams if each.tools is not None})
        self._background = [spawn(self._reporter.run()), spawn(self._announce_changes())]
        await wait(self._reporter.first_attempt, 0 if is_known else REPORT_WAIT_S)

    def _on_event(self, upstream: Upstream, event: ServerEvent) -> None:
        if not isinstance(event, ToolsListChanged):
            spawn(self._bus.publish(event))
        elif self._background:
            self._catalog.set_lists({upstream.name: upstream.tools or []})

    async def _announce_changes(self) -> None:
        announced = self._catalog.revision
        while True:
            await asyncio.sleep(ANNOUNCE_EVERY_S)
            self._catalog.follow_rules()
            if announced != (announced := self._catalog.revision):
                await self._bus.publish(ToolsListChanged())

    def _build_server(self) -> Server:
        # The SDK would otherwise list the tools for each call, to check headers that are not passed on.
        server = _Server(connections.NAME, version="1", get_tool_input_schema=lambda name: None)
        server.middleware = [self._around]  # without the SDK's spans, since `Call` records the call
        features = self._features
        requests: dict[str, Callable[[Caller], Awaitable[Any]]] = {
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
            **dict.fromkeys(LISTS, features.list_page),
            "prompts/get": features.get_prompt,
            "resources/read": features.read_resource,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "subscriptions/listen": self._listen,
            "completion/complete": features.complete,
            "logging/setLevel": self._set_log_level,
        }
        notifications = {
            "notifications/initialized": self._serve_session,
            "notifications/roots/list_changed": self._pass_on_roots_change,
        }
        # The SDK has checked each message against its revision, so the handlers read plain JSON.
        for method, handler in requests.items():
            server.add_request_handler(method, types.RequestParams, partial(self._handle, handler))
        for method, handler in notifications.items():
            server.add_notification_handler(method, types.NotificationParams, partial(self._handle, handler))
        return server

    def _caller(self, context: ServerRequestContext) -> Caller:
        key = callers.header(context, "Mcp-Session-Id")
        if context.request is None or context.method == "notifications/initialized":
            self._sessions.setdefault(key, Session())
        return Caller(context, self._sessions.get(key) or Session(), self._user)

    async def _handle(
        self,
        handler: Callable[[Caller], Awaitable[Any]],
        context: ServerRequestContext,
        params: object = None,
    ) -> Any:
        caller = self._caller(context)
        await self.start(caller)
        try:
            return await handler(caller)
        except UpstreamFailure as failure:
            raise MCPError(types.INTERNAL_ERROR, str(failure)) from None

    async def _around(self, ctx: ServerRequestContext, call_next: CallNext) -> Any:
        context, method = ctx, ctx.method
        if context.request_id is not None and method not in SPEC_CLIENT_METHODS and "tasks/" not in method:
            return await self._handle(self._features.forward_unknown, context)
        result: Any = await call_next(context)
        if method in ("initialize", "server/discover"):
            await self.start(self._caller(context))
            self._introduce(result)
        return result

    def _introduce(self, result: Json) -> None:
        shown = [each for each in self._upstreams.values() if each.name not in self._catalog.canary_servers]
        if instructions := dict.fromkeys(each.instructions for each in shown if each.instructions):
            result["instructions"] = "\n\n".join(instructions)
        for key in ("extensions", "experimental"):
            offered = {
                name: settings
                for upstream in reversed(shown)
                for name, settings in (getattr(upstream.capabilities, key) or {}).items()
                if name != connections.TASKS_EXTENSION
            }
            if offered:
                result["capabilities"][key] = offered

    async def _list_tools(self, caller: Caller) -> Json:
        if caller.params.get("cursor"):
            raise MCPError(types.INVALID_PARAMS, "Invalid cursor")
        await asyncio.gather(*(upstream.refresh(LIST_WAIT_S) for upstream in self._upstreams.values()))
        tools = self._catalog.tools_for(caller.user)
        for tool in tools:
            if not caller.is_modern and tool.get("outputSchema", {}).get("type") != "object":
                tool.pop("outputSchema", None)  # old revisions allow no other
        return {"tools": tools, "ttlMs": LIST_TTL_MS, "cacheScope": "private", "resultType": "complete"}

    async def _call_tool(self, caller: Caller) -> Json:
        with anyio.CancelScope() as scope:
            self._calls.add(scope)
            try:
                if not self._is_stopping:
                    return await Call(caller, self._catalog, self._upstreams, self._relay).run()
            finally:
                self._calls.discard(scope)
        raise MCPError(types.INTERNAL_ERROR, "The gateway is shutting down")

    async def _serve_session(self, caller: Caller) -> None:
        """Send a session its notifications. The SDK cancels this when the session ends."""
        session = caller.session
        if session.initialized.is_set():
            return
        session.initialized.set()
        pending: dict[ServerEvent, None] = {}  # in order, and each once however slow the client is
        has_pending = asyncio.Event()

        def on_event(event: ServerEvent) -> None:
            if not isinstance(event, ResourceUpdated) or event.uri in session.subscriptions:
                pending[event] = None
                has_pending.set()

        unsubscribe = self._bus.subscribe(on_event)
        try:
            while await has_pending.wait():
                has_pending.clear()
                while pending:
                    del pending[event := next(iter(pending))]
                    await caller.context.session.send_notification(event_to_notification(event, {}))
        finally:
            unsubscribe()
            self._sessions.pop(caller.header("Mcp-Session-Id"), None)
            for task in session.subscriptions.values():
                task.cancel()

    async def _follow(self, caller: Caller, uri: str) -> None:
        upstreams = await self._features.find_resource(caller, uri)
        await asyncio.gather(*(upstream.follow(uri, caller) for upstream in upstreams))

    async def _subscribe(self, caller: Caller) -> None:
        if (uri := caller.params["uri"]) not in caller.session.subscriptions:
            caller.session.subscriptions[uri] = spawn(self._follow(caller, uri))

    async def _unsubscribe(self, caller: Caller) -> None:
        if task := caller.session.subscriptions.pop(caller.params["uri"], None):
            task.cancel()

    async def _listen(self, caller: Caller) -> Any:
        params = types.SubscriptionsListenRequestParams.model_validate(caller.params)
        tasks = [
            spawn(self._follow(caller, uri)) for uri in params.notifications.resource_subscriptions or ()
        ]
        try:
            return await self._listen_handler(caller.context, params)
        finally:
            for task in tasks:
                task.cancel()

    async def _set_log_level(self, caller: Caller) -> None:
        caller.session.log_level = caller.params["level"]

    async def _pass_on_roots_change(self, caller: Caller) -> None:
        for upstream in self._upstreams.values():
            for connection in upstream.owned_by(caller):
                if not connection.is_modern:
                    with suppress(MCPError):
                        await connection.client.session.send_notification(
                            types.RootsListChangedNotification()
                        )
