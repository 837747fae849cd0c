"""What the gateway adds to a call, beside a plain FastMCP proxy: `python -m benchmarks.gateway`."""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

from benchmarks.ingest import report, report_machine
from tests.support.gateway import Process, Site, connect, listed
from tests.support.server import Api, Server, wait_until

QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}
SERVE = """
import socket, sys, uvicorn
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"ready at http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
async def serve(server):
    await uvicorn.Server(uvicorn.Config(server.http_app(), log_level="error", ws="none")).serve([listener])
"""
UPSTREAM = """
import asyncio, fastmcp
server = fastmcp.FastMCP("shop")
def order_status(order_id: str) -> dict:
    return {"order_id": order_id, "state": "shipped", "summary": "It left the warehouse today. " * 6}
for name in ["order_status", *(f"tool_{number}" for number in range(19))]:
    server.tool(order_status, name=name)
asyncio.run(serve(server))
"""
# By default FastMCP's proxy connects anew for each call. Given a connected client, it keeps the connection.
PROXY = """
import asyncio
from fastmcp.server import create_proxy
from fastmcp.server.providers.proxy import FastMCPProxy, ProxyClient
async def main(url, mode):
    if mode == "default":
        return await serve(create_proxy(url))
    async with ProxyClient(url, mode=mode) as client:
        await serve(FastMCPProxy(client_factory=lambda: client))
asyncio.run(main(*sys.argv[1:]))
"""
ARGUMENTS = {"order_id": "A12345678"}
WARM_UP_ROUNDS = 30
PAUSE_S = 0.002  # after each call, so that what it leaves running does not slow the next target's


def release(api: Api, approver: Api) -> None:
    """Give the benchmark's user a whitelisted version, so that each call is decided and stamped.

    The skill is unrated, which is the slower case: its schema is checked again each second.
    """
    skill = "/api/v1/skills/order_status"
    api.post("/api/v1/registry/adopt", json={"skills": ["order_status"]}).raise_for_status()
    api.post(f"{skill}/edits", json={"version": "2", "description": "v2"}).raise_for_status()
    rollout = {"version": "2", "stage": "whitelist", "whitelist": ["u42"], "reason": "benchmark"}
    change = api.post(f"{skill}/rollout", json=rollout).raise_for_status().json()
    approver.post(f"/api/v1/changes/{change['change_id']}/approve", json={}).raise_for_status()


async def measure(urls: dict[str, str], mode: str, rounds: int) -> dict[str, list[float]]:
    """Each round calls every target once, in a new order, so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in urls}
    shuffle = random.Random(0).sample
    async with AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(connect(url, "u42", mode, validate_tool_results=False))
            for name, url in urls.items()
        }
        for _ in range(WARM_UP_ROUNDS + rounds):
            for name in shuffle(list(urls), len(urls)):
                began = time.perf_counter()
                result = await clients[name].call_tool("order_status", ARGUMENTS)
                times[name].append(1000 * (time.perf_counter() - began))
                assert result.structured_content["state"] == "shipped", result
                await asyncio.sleep(PAUSE_S)
    return {name: values[WARM_UP_ROUNDS:] for name, values in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="default: %(default)s")
    rounds = parser.parse_args().rounds
    report_machine()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(folder / "server"))
        api = server.api()
        site = stack.enter_context(Site(folder, server.url, api.token))

        def start(name: str, code: str, *arguments: str) -> str:
            process = Process([sys.executable, "-c", SERVE + code, *arguments], folder / f"{name}.log", QUIET)
            stack.callback(process.kill)
            return process.url

        direct = start("upstream", UPSTREAM)
        site.write(shop={"url": direct})
        gateway, default_proxy = site.gateway().url, start("proxy", PROXY, direct, "default")
        kept_proxy = start("kept", PROXY, direct, "auto")
        release(api, server.api(user="approver"))
        wait_until(lambda: listed(gateway, user="u42")["order_status"].description == "v2")
        urls = {
            "direct": direct,
            "gateway": gateway,
            "proxy, connected": kept_proxy,
            "proxy, default": default_proxy,
        }
        for mode, title in (("auto", "2026-07-28"), ("legacy", "2025-11-25")):
            report("client's revision", title)
            times = asyncio.run(measure(urls, mode, rounds))
            for name, values in times.items():
                added = statistics.median(
                    own - base for own, base in zip(values, times["direct"], strict=True)
                )
                median, p99 = statistics.median(values), statistics.quantiles(values, n=100)[-1]
                report(name, f"ms: median {median:.2f}, p99 {p99:.2f}, added {added:.2f}")
        expected, sql = 2 * (WARM_UP_ROUNDS + rounds), "SELECT count() FROM spans FINAL WHERE version = '2'"
        wait_until(lambda: server.sql(sql) == [(expected,)])
        report("recorded", f"all {expected} calls through the gateway")


if __name__ == "__main__":
    main()
