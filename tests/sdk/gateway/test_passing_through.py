"""What the gateway does not govern reaches the other side, between any revisions and transports."""

import asyncio
import json

import httpx
import pytest

from tests.sdk.conftest import FakeServer
from tests.support.gateway import REVISIONS, Site, call, connect, eventually, listed, stdio_upstream
from tests.support.server import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*2026-07-28")]

UPSTREAMS = ("new", "old", "newhttp", "oldhttp", "sse")
TRACE_ID, PARENT_ID = "a" * 32, "b" * 16


@pytest.fixture(scope="module")
def skillops():
    yield (server := FakeServer())
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def url(skillops, tmp_path_factory):
    skillops.override = lambda body: (503, {}) if body.startswith(b'{"environment"') else None
    with Site(tmp_path_factory.mktemp("gateway"), skillops.url, "runtime-token") as site:
        site.write(
            new=stdio_upstream("new") | {"env": {"SHOP_KEY": "k"}},
            old=stdio_upstream("old", "--old"),
            newhttp=site.upstream("newhttp"),
            oldhttp=site.upstream("oldhttp", "http", "--old"),
            sse=site.upstream("sse", "sse", "--old"),
        )
        url = site.gateway().url
        wait_until(lambda: len(listed(url)) == 50)
        yield url


def named(upstream, name):
    return name if upstream == "new" else f"{upstream}__{name}"


def events_of(skillops, user, count):
    def found():
        events = [event for event in skillops.events if event.get("caller", {}).get("user_id") == user]
        return len(events) >= count and sorted(events, key=lambda event: event["start_time"])

    return wait_until(found)


def answering(name, questions, pause_s=0):
    from mcp import types

    async def elicit(context, params):
        questions.append(params.message)
        await asyncio.sleep(pause_s)
        return types.ElicitResult(action="accept", content={"name": name})

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text=name), model="m")

    return {"elicitation_callback": elicit, "sampling_callback": sample}


@pytest.mark.parametrize("mode", REVISIONS)
def test_results_errors_progress_and_logs(url, mode):
    from mcp import MCPError

    logs, steps = [], []

    async def on_log(params):
        logs.append(params.data)

    async def on_progress(*step):
        steps.append(step)

    async def run():
        async with connect(url, "ann", mode, logging_callback=on_log, log_level="info") as client:
            assert (client.protocol_version >= "2026") == (mode == "auto")
            assert client.instructions == "\n\n".join(f"Ask {name}." for name in UPSTREAMS)
            if mode == "legacy":
                await client.set_logging_level("info")
            tools = await client.list_tools()
            assert (tools.tools[0].annotations.read_only_hint, tools.tools[0].meta) == (
                True,
                {"shop/shelf": 7},
            )
            assert mode == "legacy" or (tools.cache_scope, tools.ttl_ms) == ("private", 1000)
            for upstream in UPSTREAMS:
                arguments = {"q": "书", "none": None}
                result = await client.call_tool(
                    named(upstream, "work"), arguments, None, on_progress, meta={"a/b": 1}
                )
                seen = result.structured_content
                assert (seen["server"], seen["arguments"], seen["meta"]["a/b"]) == (upstream, arguments, 1)
                assert result.meta["shop/till"] == 3
                assert (await client.call_tool(named(upstream, "fail"))).is_error
                with pytest.raises(MCPError, match="No such order") as raised:
                    await client.call_tool(named(upstream, "raise"))
                assert (raised.value.code, raised.value.data) == (-32602, {"order": 7})

    asyncio.run(run())
    assert logs == ["warning"] * 5
    assert steps == [(1, 2, "step 1"), (2, 2, "step 2")] * 5


@pytest.mark.parametrize("mode", REVISIONS)
def test_questions_reach_the_client_and_the_call_runs_and_counts_once(url, skillops, mode):
    async def run():
        async with connect(url, f"asked-{mode}", mode, **answering("Ann", [])) as client:
            for upstream in UPSTREAMS:
                before = (await client.call_tool(named(upstream, "search"))).structured_content["confirm"]
                for tool in ("confirm", "sample"):
                    result = await client.call_tool(named(upstream, tool), {"question": "Who?"})
                    assert result.content[0].text == "Ann"
                after = (await client.call_tool(named(upstream, "search"))).structured_content["confirm"]
                assert after == before + 2

    asyncio.run(run())
    events = events_of(skillops, f"asked-{mode}", 20 if mode == "legacy" else 30)
    calls = [event for event in events if event["kind"] == "skill"]
    assert [each["skill"] for each in calls] == ["search", "confirm", "sample", "search"] * 5
    assert not any("status" in each for each in calls)


def test_a_question_on_a_shared_process_never_reaches_another_user(url):
    questions = {"ann": [], "bob": []}

    async def run():
        async with (
            connect(url, "ann", "legacy", **answering("Ann", questions["ann"])) as ann,
            connect(url, "bob", "auto", **answering("Bob", questions["bob"])) as bob,
        ):

            async def is_sleeping():
                return (await ann.call_tool("old__search")).structured_content["sleeping"]

            sleeping = asyncio.create_task(bob.call_tool("old__sleep", {"seconds": 0.7}))
            await eventually(is_sleeping)
            assert (await ann.call_tool("old__confirm", {"question": "Ann's"})).content[0].text == "Ann"
            assert not (await sleeping).is_error

    asyncio.run(run())
    assert questions == {"ann": ["Ann's"], "bob": []}


def test_users_share_a_process_but_no_session(url):
    seen = [
        call(url, tool, user=user).structured_content
        for tool in ("old__search", "oldhttp__search")
        for user in "aab"
    ]
    assert len({each["pid"] for each in seen[:3]}) == 1
    first, again, other = (each["headers"]["mcp-session-id"] for each in seen[3:])
    assert first == again != other


@pytest.mark.parametrize("mode", REVISIONS)
def test_a_cancellation_stops_the_upstream_and_is_recorded(url, skillops, mode):
    async def run():
        async with connect(url, f"leaver-{mode}", mode) as client, connect(url, "watcher") as watcher:
            for upstream in UPSTREAMS:

                async def sleeping(count, tool=named(upstream, "search")):  # noqa: B008
                    return (await watcher.call_tool(tool)).structured_content["sleeping"] == count

                task = asyncio.create_task(client.call_tool(named(upstream, "sleep"), {"seconds": 60}))
                await eventually(lambda: sleeping(1))
                task.cancel()
                await eventually(lambda: sleeping(0))

    asyncio.run(run())
    assert [event["status"] for event in events_of(skillops, f"leaver-{mode}", 5)] == ["cancelled"] * 5


@pytest.mark.parametrize("mode", REVISIONS)
def test_resources_prompts_completion_and_other_methods(url, mode):
    from mcp import types
    from pydantic import TypeAdapter

    async def run():
        async with connect(url, "ann", mode) as client:
            for upstream in UPSTREAMS:  # before any list
                for uri in (f"{upstream}://5", f"orders://{upstream}/7"):
                    assert (await client.read_resource(uri)).contents[0].text == upstream
                prompt = await client.get_prompt(name := named(upstream, "greet"), {"who": "Ann"})
                assert prompt.messages[0].content.text == f"{upstream} greet Ann"
                completed = await client.complete(
                    types.PromptReference(name=name), {"name": "who", "value": ""}
                )
                assert completed.completion.values == [upstream]
            first = await client.list_resources()
            last = await client.list_resources(cursor=first.next_cursor)
            assert len({each.uri for each in first.resources + last.resources}) == 30 and not last.next_cursor
            assert len((await client.list_resource_templates()).resource_templates) == 5
            prompts = (await client.list_prompts()).prompts
            assert [each.name for each in prompts] == [named(upstream, "greet") for upstream in UPSTREAMS]
            request = types.Request[dict, str](method="shop/stock", params={})
            assert (await client.session.send_request(request, TypeAdapter(dict)))["stock"] == 3

    asyncio.run(run())


@pytest.mark.parametrize("mode", REVISIONS)
def test_a_subscriber_hears_of_updates(url, mode):
    uris, updated = [f"{upstream}://1" for upstream in UPSTREAMS], set()

    async def on_message(message):
        if message.method == "notifications/resources/updated":
            updated.add(message.params.uri)

    async def run():
        async with connect(url, "ann", mode, message_handler=on_message) as client:

            async def all_heard():
                for upstream, uri in zip(UPSTREAMS, uris, strict=True):
                    await client.call_tool(named(upstream, "touch"), {"uri": uri})
                return updated == set(uris)

            if mode == "legacy":
                for uri in uris:
                    await client.subscribe_resource(uri)
                return await eventually(all_heard)
            async with client.listen(resource_subscriptions=uris):
                return await eventually(all_heard)

    assert asyncio.run(run())


def test_no_credential_reaches_an_upstream(url):
    secrets = {
        "Authorization": "Bearer client-secret",
        "Cookie": "id=client-secret",
        "X-Api-Key": "client-secret",
    }
    for upstream in UPSTREAMS:
        seen = call(url, named(upstream, "search"), user="ann", headers=secrets).structured_content
        assert "client-secret" not in json.dumps(seen) and "runtime-token" not in json.dumps(seen)
    variables = call(url, "search").structured_content["environment"]
    assert "SHOP_KEY" in variables and not any(name.startswith("SKILLOPS") for name in variables)


@pytest.mark.parametrize("place", ["meta", "headers"])
def test_a_call_joins_its_callers_trace_and_passes_it_on(url, skillops, place):
    context = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01", "tracestate": "a=b"}
    seen = call(url, "newhttp__search", {"q": 1}, user=place, **{place: context}).structured_content
    [event] = events_of(skillops, place, 1)
    assert (event["trace_id"], event["parent_span_id"]) == (TRACE_ID, PARENT_ID)
    assert (event["skill"], event["server"], event["params"]) == ("search", "newhttp", {"q": 1})
    for passed_on in (seen["meta"], seen["headers"]):
        assert passed_on["traceparent"] == f"00-{TRACE_ID}-{event['span_id']}-01"
        assert passed_on["tracestate"] == "a=b"


def test_user_ids_beyond_ascii(url, skillops):
    for header in ("张三".encode(), "%E5%BC%A0%E4%B8%89", "=?base64?5byg5LiJ?="):
        call(url, "search", headers={"X-User-Id": header, "X-Session-Id": "c7"})
    assert [event["caller"]["session_id"] for event in events_of(skillops, "张三", 3)] == ["c7"] * 3
    with pytest.raises(ExceptionGroup) as raised:
        call(url, "search", user="u" * 129)
    assert raised.group_contains(Exception, match="X-User-Id is longer than 128")


@pytest.mark.parametrize(
    ("header", "status"), [({"Host": "shop.example"}, 421), ({"Origin": "http://shop.example"}, 403)]
)
def test_a_web_page_cannot_use_a_gateway_on_loopback(url, header, status):
    assert httpx.post(url, json={}, headers=header, trust_env=False).status_code == status
