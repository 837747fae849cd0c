"""Telling SkillOps which tools the upstreams have, so that they can be adopted and their changes reviewed."""

import asyncio
import json
import time
from collections.abc import Mapping

from skillops_sdk.background import StandingWarning
from skillops_sdk.client import ConnectedClient
from skillops_sdk.gateway.callers import Json
from skillops_sdk.gateway.catalog import Catalog
from skillops_sdk.gateway.upstreams import Upstream
from skillops_sdk.transport import Unreachable

TIMEOUT_S = 30
RETRY_AFTER_S = 2
REPORT_EVERY_S = 30  # a version that is not live yet changes no rule, but may name an upstream
CHECK_EVERY_S = 0.1


class Reporter:
    def __init__(self, catalog: Catalog, upstreams: Mapping[str, Upstream], client: ConnectedClient) -> None:
        self._upstreams = upstreams
        self._catalog, self._client, self._problem = catalog, client, StandingWarning()
        self.first_attempt = asyncio.Event()  # set once it has ended

    async def run(self) -> None:
        while True:
            revision, sent_at = self._catalog.revision, time.monotonic()
            is_answered = await self._report()
            self.first_attempt.set()
            if not is_answered:
                await asyncio.sleep(RETRY_AFTER_S)
                continue
            while self._catalog.revision == revision and time.monotonic() < sent_at + REPORT_EVERY_S:
                await asyncio.sleep(CHECK_EVERY_S)

    async def _report(self) -> bool:
        if not (lists := self._lists()):
            return True
        down = [server for server in self._upstreams if server not in lists]
        body = json.dumps({"environment": self._client.environment, "servers": lists, "down": down}).encode()
        try:
            answer = await asyncio.to_thread(self._post, body)
        except Unreachable as error:
            self._problem.set(f"the tools cannot be reported to {self._client.server.url}: {error}")
            return False
        self._problem.set("; ".join(answer.get("problems", ())))
        if lists != self._lists():
            return False
        self._catalog.set_answer(answer)
        return True

    def _lists(self) -> dict[str, list[Json]]:
        """A dead upstream's list may be out of date, so it is sent only if it has yet to claim its names."""
        return {
            server: tools
            for server, tools in self._catalog.lists().items()
            if self._upstreams[server].is_up or not self._catalog.is_reported(server)
        }

    def _post(self, body: bytes) -> Json:
        headers = {"Content-Type": "application/json"}
        response = self._client.server.request("/api/v1/gateway/tools", body, headers, timeout_s=TIMEOUT_S)
        if not isinstance((answer := response.document).get("skills"), dict):
            raise Unreachable(str(response))
        return answer
