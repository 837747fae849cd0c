"""Running the gateway and its upstreams as processes, and talking to them with the real Python client."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager

from tests.support.paths import ROOT
from tests.support.server import wait_until

SHOP_SERVER = ROOT / "tests" / "sdk" / "gateway" / "shop_server.py"
CLIENTS = SHOP_SERVER.parent / "clients"
REVISIONS = ("legacy", "auto")  # the client's modes for the old revisions and the new one


class Process:
    """A program that prints `ready at URL`."""

    def __init__(self, command, log, env=None):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=os.environ | (env or {}), stderr=output)

    @property
    def url(self):
        def found():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"ready at (\S+)\n", self.log.read_text())

        return wait_until(found)[1]

    @property
    def port(self):
        return re.search(r":(\d+)/", self.log.read_text())[1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)


class Site:
    """A folder with a gateway's file and state, and the processes that were started for it."""

    def __init__(self, folder, url, token):
        self.folder, self.file = folder, folder / "servers.json"
        self.env = {"SKILLOPS_URL": url, "SKILLOPS_TOKEN": token, "SKILLOPS_STATE_DIR": str(folder / "state")}
        self.command = [sys.executable, "-m", "skillops_sdk", "gateway", str(self.file)]
        self._upstreams, self._gateways = [], []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for upstream in self._upstreams:
            upstream.kill()
        for gateway in self._gateways:
            gateway.stop()
            print(gateway.log.read_text())

    def upstream(self, name, transport="http", *options):
        log = self.folder / f"{name}-{len(self._upstreams)}.log"
        self._upstreams.append(
            Process([sys.executable, SHOP_SERVER, name, transport, *map(str, options)], log)
        )
        return self._upstreams[-1]

    def write(self, **servers):
        """Write the file. A server is an entry, or a Process."""
        entries = {
            name: each if isinstance(each, dict) else {"url": each.url} for name, each in servers.items()
        }
        self.file.write_text(json.dumps({"mcpServers": entries}))

    def gateway(self, **env):
        log = self.folder / f"gateway-{len(self._gateways)}.log"
        self._gateways.append(Process([*self.command, "--bind", "127.0.0.1:0"], log, self.env | env))
        return self._gateways[-1]


def stdio_upstream(name, *options):
    return {"command": sys.executable, "args": [str(SHOP_SERVER), name, "stdio", *map(str, options)]}


@asynccontextmanager
async def connect(url, user="", mode="auto", headers=None, **options):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    headers = ({"X-User-Id": user.encode()} if user else {}) | (headers or {})
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, **options) as client,
    ):
        yield client


def call(url, tool, arguments=None, *, meta=None, **options):
    async def run():
        async with connect(url, validate_tool_results=False, **options) as client:
            return await client.call_tool(tool, arguments, meta=meta)

    return asyncio.run(run())


def listed(url, **options):
    """A user's tools by name."""

    async def run():
        async with connect(url, **options) as client:
            return {tool.name: tool for tool in (await client.list_tools()).tools}

    return asyncio.run(run())


async def eventually(condition, timeout=30):
    """`wait_until` for a coroutine function."""
    async with asyncio.timeout(timeout):
        while not (result := await condition()):
            await asyncio.sleep(0.05)
    return result
