"""The TypeScript example, on a real server."""

import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support import obedient_model
from tests.support.node import node_for
from tests.support.obedient_model import script
from tests.support.paths import ROOT
from tests.support.released_shop import ReleasedShop

EXAMPLE = ROOT / "examples" / "ai-sdk"


class Relay(BaseHTTPRequestHandler):
    """Passes requests on to the shared server, so that a test can see the answers and cause an outage."""

    def do_GET(self):
        status, headers, body = 503, {}, b""
        if not self.server.is_down:
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = self.server.upstream.request(
                self.command, self.path, headers=dict(self.headers), content=content
            )
            status, headers, body = answer.status_code, answer.headers, answer.content
        self.server.statuses.append(status)
        self.send_response(status)
        self.send_header("ETag", headers.get("ETag", ""))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def relay(server):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        relay.is_down, relay.statuses = False, []
        relay.upstream = httpx.Client(base_url=server.url, timeout=60, trust_env=False)
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()


@contextmanager
def agent(shop, *node_options, **env):
    """Yields the model, and `ask(user, *calls)`, which returns the model's first and last request."""
    command = [node_for(EXAMPLE), *node_options, "agent.ts"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with obedient_model.serving() as llm:
        env |= {"OPENAI_BASE_URL": f"{llm.url}/v1", "OPENAI_API_KEY": "none", "SKILLOPS_TIMEOUT_MS": "30000"}
        with subprocess.Popen(command, cwd=EXAMPLE, env=os.environ | shop.env | env, **pipes) as process:

            def ask(user, *calls):
                llm.requests.clear()
                print(user, script(*calls), file=process.stdin, flush=True)
                assert process.stdout.readline() == "Done.\n"
                return llm.requests[0], llm.requests[-1]

            yield llm, ask
        assert process.returncode == 0


def test_it_obeys_rollouts_also_while_the_server_is_away(server, relay):
    shop = ReleasedShop(server)
    with agent(shop, SKILLOPS_URL=f"http://127.0.0.1:{relay.server_port}") as (llm, ask):
        for relay.is_down in (False, True):
            for user, number, place, fields in (
                ("ann", 2, "wallet", {"order"}),
                ("bob", 1, "card", {"order", "note"}),
            ):
                first, last = ask(user, "refund", "track")
                [tool] = first.tools.values()
                assert (tool["description"], set(tool["parameters"]["properties"])) == (
                    f"Words of {number}.",
                    fields,
                )
                assert place in last.results[0] and "Do not call it again" in last.results[1]
        assert list(ask("never-seen")[0].tools) == ["refund"]
        assert relay.statuses.count(200) == 2 and 304 in relay.statuses
        relay.is_down = False
        llm.on_request = lambda request: (
            request.results or shop.post("skills/refund/offline", reason="A test")
        )
        first, last = ask("bob", "refund")
        assert "refund" in first.tools and not last.tools and "nothing was done" in last.results[0]
        llm.on_request, relay.is_down = lambda request: None, True
        assert not ask("ann")[0].tools  # her own last answer has `refund`, but bob's showed the off switch
    assert shop.calls() == [("refund", "2.0", "ann", "success"), ("refund", "1.0", "bob", "success")] * 2


def test_a_version_whose_type_the_tool_does_not_take_is_not_shown(server):
    shop = ReleasedShop(server)
    order = [{"name": "order", "type": "integer", "required": True}]
    shop.post("skills/refund/versions", version="3.0", description="Words of 3.", parameters=order)
    shop.post("skills/refund/rollout", version="3.0", stage="whitelist")
    with agent(shop) as (_, ask):
        assert ask("ann")[0].tools["refund"]["description"] == "Refund an order."


def test_a_call_counts_once_with_opentelemetry_on(server):
    shop = ReleasedShop(server)
    with agent(shop, "--import", "./telemetry.ts") as (_, ask):
        ask("ann", "refund", "track", ["refund", {"order": "Z9"}], ["refund", {}])
    assert shop.calls() == [("refund", "2.0", "ann", status) for status in ("success", "failed", "failed")]
    [trace_id] = {call["trace_id"] for call in shop.api.read("calls")["results"]}
    assert shop.api.read(f"traces/{trace_id}")["usage"]["input_tokens"] == 5 * 100  # of each model call


@pytest.mark.slow
def test_its_types_check():
    subprocess.run([node_for(EXAMPLE), "node_modules/typescript/bin/tsc"], cwd=EXAMPLE, check=True)
