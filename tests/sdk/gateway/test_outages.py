"""Upstreams that die, hang or change, and the gateway's own start and end."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.support.gateway import REVISIONS, Site, call, connect, eventually, listed, stdio_upstream
from tests.support.server import is_running, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def skillops(start_fake_server):
    """A SkillOps that serves rules and takes events, but never answers a report."""
    server = start_fake_server()
    server.tools = {}

    def override(body):
        if not body:
            return 200, {"format": 1, "skills": server.rules, "groups": {}, "tools": server.tools}
        return (503, {}) if body.startswith(b'{"environment"') else None

    server.override = override
    return server


@pytest.fixture
def site(skillops, tmp_path):
    with Site(tmp_path, skillops.url, "token") as site:
        yield site


def outcome(skillops, user):
    """The version, server and error code of a user's first event."""
    [event, *_] = wait_until(lambda: [e for e in skillops.events if e.get("caller") == {"user_id": user}])
    return event.get("version"), event.get("server"), event.get("error_code")


def works(url, tool, **options):
    return not call(url, tool, **options).is_error


def test_a_dead_upstream_fails_its_versions_calls_and_is_used_again_when_it_returns(site, skillops):
    skillops.release("search", "1", "2", ["bob", "cat"])
    skillops.release("work", "1", "2", ["dan"])
    skillops.tools = {
        "search": {"versions": {"1": {}, "2": {"upstream": "next"}}},
        "work": {"versions": {"1": {}, "2": {"upstream": "typo"}}},
    }
    canary = site.upstream("next", "http", "--old")
    site.write(shop=stdio_upstream("shop"), next=canary, gone={"command": str(site.folder / "missing")})
    url = (gateway := site.gateway()).url
    names = listed(url, user="bob").keys()
    assert call(url, "search", user="bob").content[0].text == "next"
    assert "typo, which is not in the gateway's file" in call(url, "work", user="dan").content[0].text
    assert outcome(skillops, "dan") == ("2", "typo", "UNKNOWN_UPSTREAM")

    canary.kill()
    assert not works(url, "search", user="cat") and works(url, "search", user="ann")
    assert outcome(skillops, "cat") == ("2", "next", "UNAVAILABLE")
    assert listed(url, user="bob").keys() == names
    site.upstream("next", "http", "--old", "--port", canary.port)
    wait_until(lambda: works(url, "search", user="bob"))

    pid = call(url, "search").structured_content["pid"]
    assert "may or may not have run" in call(url, "exit").content[0].text
    wait_until(lambda: works(url, "search"))
    assert call(url, "search").structured_content["pid"] != pid
    assert "the server gone is unavailable: FileNotFoundError" in gateway.log.read_text()


def test_a_frozen_upstream_is_restarted_but_a_busy_one_is_not(site, skillops):
    site.write(busy=stdio_upstream("busy"), frozen=stdio_upstream("frozen") | {"timeout": 1})
    url = site.gateway().url
    busy, frozen = (call(url, name).structured_content["pid"] for name in ("search", "frozen__search"))
    assert "timed out after 1 s" in call(url, "frozen__sleep", {"seconds": 60}, user="bob").content[0].text
    assert outcome(skillops, "bob") == ("", "frozen", "TIMEOUT")
    os.kill(frozen, signal.SIGSTOP)

    async def run():
        async with connect(url) as client:
            blocking = asyncio.create_task(client.call_tool("block", {"seconds": 8}))

            async def is_back():
                assert len((await client.list_tools(cache_mode="bypass")).tools) == 20
                return not (await client.call_tool("frozen__search")).is_error

            await eventually(is_back)
            return await blocking

    assert asyncio.run(run()).structured_content["pid"] == busy
    wait_until(lambda: not psutil.pid_exists(frozen))


def test_a_silent_change_of_schema_is_held_for_a_client_that_never_lists_again(site, skillops):
    schema = {"type": "object", "properties": {"order": {"type": "string"}}}
    (tools := site.folder / "tools.json").write_text(json.dumps([{"name": "pay", "inputSchema": schema}]))
    skillops.release("pay", "1")
    skillops.tools = {"pay": {"high_risk": True, "versions": {"1": {"parameters": schema}}}}
    site.write(shop=stdio_upstream("shop", "--tools", tools))
    url = site.gateway().url
    assert works(url, "pay")
    (draft := site.folder / "draft").write_text(tools.read_text().replace("order", "account"))
    draft.replace(tools)
    wait_until(lambda: not works(url, "pay"))
    assert "on hold" in call(url, "pay", user="ann").content[0].text and listed(url) == {}
    assert outcome(skillops, "ann") == ("", "", "NOT_RELEASED")


@pytest.mark.parametrize("mode", REVISIONS)
def test_over_stdio_a_client_hears_of_the_off_switch(site, skillops, mode):
    from mcp import Client, StdioServerParameters

    site.write(shop=stdio_upstream("shop"))
    command = StdioServerParameters(
        command=sys.executable, args=[*site.command[1:], "--user", "张三"], env=site.env
    )
    heard = []

    async def on_message(message):
        heard.append(message.method)  # a line that is not protocol would arrive as an exception

    async def switch_off(client):
        assert client.instructions == "Ask shop." and not (await client.call_tool("search")).is_error
        heard.clear()
        skillops.release("search", "1", state="offline")

        async def is_gone():
            is_told = "notifications/tools/list_changed" in heard
            return is_told and "search" not in [tool.name for tool in (await client.list_tools()).tools]

        await eventually(is_gone)
        assert "Do not call it again" in (await client.call_tool("search")).content[0].text

    async def run():
        async with Client(command, mode=mode, message_handler=on_message) as client:
            if mode == "legacy":
                return await switch_off(client)
            async with client.listen(tools_list_changed=True):
                return await switch_off(client)

    asyncio.run(run())
    ran, refused = wait_until(lambda: len(skillops.events) == 2 and skillops.events)
    assert (ran["skill"], ran["caller"]) == ("search", {"user_id": "张三"})
    assert (refused["kind"], refused["name"]) == ("other", "not released: search")


def test_sigterm_lets_a_call_finish_sends_its_event_and_leaves_no_child(site, skillops):
    site.write(shop=stdio_upstream("shop"))
    url = (gateway := site.gateway()).url
    children = psutil.Process(gateway.process.pid).children(recursive=True)

    async def run():
        async with connect(url, "ann") as ann, connect(url, "bob") as bob, connect(url, "cat") as cat:
            short = asyncio.create_task(ann.call_tool("sleep", {"seconds": 1.5}))
            long = asyncio.create_task(bob.call_tool("sleep", {"seconds": 60}))

            async def both_run():
                return (await cat.call_tool("search")).structured_content["sleeping"] == 2

            await eventually(both_run)
            gateway.process.terminate()
            return await asyncio.gather(short, long, return_exceptions=True)

    finished, interrupted = asyncio.run(run())
    assert not finished.is_error and "shutting down" in str(interrupted)
    assert gateway.process.wait(30) == 0 and children and not any(map(is_running, children))
    statuses = {event["caller"]["user_id"]: event.get("status") for event in skillops.events}
    assert statuses == {"ann": None, "bob": "cancelled", "cat": None}


def test_it_refuses_to_start_without_what_makes_it_safe(site, skillops):
    site.write(shop=stdio_upstream("shop"))
    skillops.override = lambda body: (401, {"detail": "The token is unknown."})
    for options, env, message in [
        (["--bind", "0.0.0.0:0"], site.env, "Set SKILLOPS_GATEWAY_TOKEN"),
        (["--bind", "8100"], site.env, "--bind takes HOST:PORT"),
        ([], {"SKILLOPS_URL": ""}, "set SKILLOPS_URL and SKILLOPS_TOKEN"),
        (["--bind", "127.0.0.1:0"], site.env, "gave no rules, as it answered 401: The token is unknown."),
    ]:
        ran = subprocess.run([*site.command, *options], env=os.environ | env, capture_output=True, text=True)
        assert (ran.returncode, ran.stdout) == (2, "") and message in ran.stderr


def test_with_a_token_every_request_needs_it(site):
    site.write(shop=site.upstream("shop"))
    url = site.gateway(SKILLOPS_GATEWAY_TOKEN="gate-secret").url
    for value in (b"", b"Bearer gate-secre", b"Basic gate-secret", "Bearer 密".encode()):
        for method in ("POST", "GET", "DELETE"):
            assert (
                httpx.request(method, url, headers={"Authorization": value}, trust_env=False).status_code
                == 401
            )
    result = call(url, "search", headers={"Authorization": "Bearer gate-secret", "Host": "tools.example"})
    assert "gate-secret" not in json.dumps(result.structured_content)
