"""Prompts, resources and whatever else the upstreams offer, merged into one server's and not governed."""

import asyncio
import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

from mcp import MCPError, types
from mcp.shared.uri_template import UriTemplate

from skillops_sdk.background import log
from skillops_sdk.gateway.callers import Caller, Json
from skillops_sdk.gateway.catalog import Catalog
from skillops_sdk.gateway.relay import Relay
from skillops_sdk.gateway.upstreams import MAX_PAGES, Upstream, UpstreamFailure
from skillops_sdk.tool_names import qualified_name

LIST_WAIT_S = 3  # for one upstream of several
# By method: the key of the items in a result, and the key that identifies an item.
LISTS = {
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}


class Features:
    def __init__(self, upstreams: Mapping[str, Upstream], catalog: Catalog, relay: Relay) -> None:
        self._upstreams, self._catalog, self._relay = upstreams, catalog, relay
        # By list method and id: the first upstream that listed the item, and its own id for it.
        self._owners: dict[str, dict[str, tuple[Upstream, str]]] = {method: {} for method in LISTS}

    async def list_page(self, caller: Caller) -> Json:
        """Return the next page of every upstream that has one. The cursor holds all of theirs."""
        method = caller.context.method
        upstreams = await self._offering(method.partition("/")[0])
        cursors = _read_cursor(caller.params.get("cursor"))
        asked = [each for each in upstreams if each.is_up and (cursors is None or each.name in cursors)]

        async def page_of(upstream: Upstream) -> Json:
            changes = {"cursor": (cursors or {}).get(upstream.name)}
            try:
                async with asyncio.timeout(LIST_WAIT_S if len(asked) > 1 else None):
                    return await self._relay.forward(upstream, caller, changes)
            except (MCPError, UpstreamFailure, TimeoutError) as error:
                if getattr(error, "code", 0) == types.METHOD_NOT_FOUND:
                    return {}
                if len(asked) == 1:
                    raise
                log.warning("SkillOps: %s is left out of %s: %r", upstream.name, method, error)
                return {}

        pages = dict(zip(asked, await asyncio.gather(*map(page_of, asked)), strict=True))
        items = chain.from_iterable(self._claim(method, *each) for each in pages.items())
        result: Json = {LISTS[method][0]: [*items], "ttlMs": 0, "cacheScope": "private"}
        if meta := {key: value for page in pages.values() for key, value in page.get("_meta", {}).items()}:
            result["_meta"] = meta
        if more := {each.name: page["nextCursor"] for each, page in pages.items() if page.get("nextCursor")}:
            result["nextCursor"] = base64.urlsafe_b64encode(json.dumps(more).encode()).decode()
        return result | {"resultType": "complete"}

    async def get_prompt(self, caller: Caller) -> Json:
        upstreams, name = await self._find_prompt(caller, caller.params["name"])
        return await self._first_answer(upstreams, caller, {"name": name})

    async def read_resource(self, caller: Caller) -> Json:
        return await self._first_answer(await self.find_resource(caller, caller.params["uri"]), caller, {})

    async def complete(self, caller: Caller) -> Json:
        reference = caller.params["ref"]
        if reference["type"] == "ref/prompt":
            upstreams, name = await self._find_prompt(caller, reference["name"])
            reference = reference | {"name": name}
        else:
            upstreams = await self.find_resource(caller, reference["uri"])
        if not (able := [each for each in upstreams if each.capabilities.completions]):
            return {"completion": {"values": []}, "resultType": "complete"}
        return await self._first_answer(able, caller, {"ref": reference})

    async def forward_unknown(self, caller: Caller) -> Json:
        """Offer a method that the protocol does not define, such as an extension's, to each upstream."""
        for upstream in await self._offering(""):
            try:
                if upstream.is_up and upstream.name not in self._catalog.canary_servers:
                    return await self._relay.forward(upstream, caller, {})
            except MCPError as error:
                if error.code != types.METHOD_NOT_FOUND:
                    raise
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found", caller.context.method)

    async def find_resource(self, caller: Caller, uri: str) -> list[Upstream]:
        """The resource's upstream, or else all that may have it: a tool may link to an unlisted one."""
        upstreams = await self._offering("resources")
        if len(upstreams) > 1 and not self._resource_owner(uri):
            await self._learn_owners(upstreams, caller, "resources/list", "resources/templates/list")
        return [owner] if len(upstreams) > 1 and (owner := self._resource_owner(uri)) else upstreams

    def _resource_owner(self, uri: str) -> Upstream | None:
        templates = self._owners["resources/templates/list"]
        if found := self._owners["resources/list"].get(uri) or templates.get(uri):
            return found[0]
        for template, (upstream, _) in templates.items():
            with suppress(ValueError):  # a template that the SDK cannot match
                if UriTemplate.parse(template).match(uri) is not None:
                    return upstream
        return None

    async def _find_prompt(self, caller: Caller, name: str) -> tuple[list[Upstream], str]:
        upstreams, owners = await self._offering("prompts"), self._owners["prompts/list"]
        if len(upstreams) > 1 and name not in owners:
            await self._learn_owners(upstreams, caller, "prompts/list")
        return ([owners[name][0]], owners[name][1]) if name in owners else (upstreams, name)

    async def _offering(self, feature: str) -> list[Upstream]:
        """The upstreams that have a capability, in the file's order but with canaries last."""
        await asyncio.gather(*(each.settled() for each in self._upstreams.values() if each.tools is None))
        found = [each for each in self._upstreams.values() if getattr(each.capabilities, feature, True)]
        return sorted(found, key=lambda each: each.name in self._catalog.canary_servers)

    def _claim(self, method: str, upstream: Upstream, page: Json) -> list[Json]:
        """Return a page's items, less those that an earlier upstream has. A prompt is renamed instead."""
        (items_key, id_key), owners, kept = LISTS[method], self._owners[method], []
        for item in page.get(items_key, ()):
            listed_as = own_id = item[id_key]
            if owners.setdefault(own_id, (upstream, own_id))[0] is not upstream:
                if id_key != "name" or upstream.name in self._catalog.canary_servers:
                    continue
                owners[listed_as := qualified_name(upstream.name, own_id)] = upstream, own_id
            kept.append(item | {id_key: listed_as})
        return kept

    async def _learn_owners(self, upstreams: list[Upstream], caller: Caller, *methods: str) -> None:
        async def pages_of(upstream: Upstream, method: str) -> list[Json]:
            pages: list[Json] = []
            with suppress(Exception):  # then each upstream is tried in turn
                async with asyncio.timeout(LIST_WAIT_S):
                    connection = await upstream.connection_for(caller)
                    pages.append(await connection.send(method, {}))
                    while (cursor := pages[-1].get("nextCursor")) and len(pages) < MAX_PAGES:
                        pages.append(await connection.send(method, {"cursor": cursor}))
            return pages

        wanted = [(upstream, method) for upstream in upstreams for method in methods]
        found = await asyncio.gather(*(pages_of(*each) for each in wanted))
        for (upstream, method), pages in zip(wanted, found, strict=True):
            for page in pages:
                self._claim(method, upstream, page)

    async def _first_answer(self, upstreams: list[Upstream], caller: Caller, changes: Json) -> Json:
        errors: list[Exception] = []
        for upstream in upstreams:
            try:
                return await self._relay.forward(upstream, caller, changes)
            except (MCPError, UpstreamFailure) as error:
                errors.append(error)
        raise errors[0] if errors else MCPError(types.INVALID_PARAMS, "No server has this")


def _read_cursor(cursor: str | None) -> dict[str, str] | None:
    if not cursor:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(cursors := json.loads(base64.urlsafe_b64decode(cursor)), dict):
            return cursors
    raise MCPError(types.INVALID_PARAMS, "Invalid cursor")
