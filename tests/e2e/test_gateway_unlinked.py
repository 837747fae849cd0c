"""The AI SDK with its own telemetry, behind the gateway, on an MCP client that sends no `traceparent`."""

import os
import subprocess

import pytest

from tests.support import obedient_model
from tests.support.gateway import CLIENTS, Site, listed, stdio_upstream
from tests.support.node import node_for
from tests.support.paths import ROOT
from tests.support.server import wait_until

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "ai-sdk"
AGENT = """
import { openai } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, tool } from "ai";

const [sdk, url, prompt] = process.argv.slice(1);
const { Client } = await import(`${sdk}/index.js`);
const { StreamableHTTPClientTransport } = await import(`${sdk}/streamableHttp.js`);
await Promise.all(["ann", "bob"].map(async (user) => {
  const client = new Client({ name: "desk", version: "1" });
  const requestInit = { headers: { "X-User-Id": user } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  const tools = Object.fromEntries(["search", "fail", "touch"].map((name) => [name, tool({
    inputSchema: jsonSchema({ type: "object" }),
    execute: (params) => client.callTool({ name, arguments: params }),
  })]));
  const request = prompt.replaceAll("USER", user);
  await generateText({ model: openai("gpt-4o-mini"), prompt: request, tools, stopWhen: stepCountIs(5) });
  await client.close();
}));
"""


def test_each_call_counts_once_in_its_agents_trace(server, tmp_path):
    api, token = server.api("unlinked"), server.api("unlinked", "runtime", "gateway").token
    with Site(tmp_path, server.url, token) as site, obedient_model.serving() as llm:
        site.write(shop=stdio_upstream("shop", "--otlp", server.url, token))
        url = site.gateway().url
        trial = {"version": "2", "stage": "whitelist", "whitelist": ["ann"], "reason": "trial"}
        for route, body in (
            ("registry/adopt", {"skills": ["search", "touch"]}),
            ("skills/search/risk", {"risk": "low"}),
            ("skills/search/edits", {"version": "2", "description": "Finds products."}),
            ("skills/search/rollout", trial),
            ("skills/touch/offline", {}),
        ):
            assert api.post(f"/api/v1/{route}", json=body).is_success
        wait_until(lambda: "touch" not in listed(url))
        prompt = obedient_model.script(*([tool, {"say": "USER"}] for tool in ("search", "fail", "touch")))
        sdk = CLIENTS / "node_modules/@modelcontextprotocol/sdk/dist/esm/client"
        node_for(CLIENTS)
        command = [node_for(EXAMPLE), "--import", "./telemetry.ts", "--input-type=module", "-e", AGENT]
        env = {"OPENAI_BASE_URL": f"{llm.url}/v1", "OPENAI_API_KEY": "none"}
        env |= {"SKILLOPS_URL": server.url, "SKILLOPS_TOKEN": token}
        subprocess.run([*command, sdk, url, prompt], cwd=EXAMPLE, env=os.environ | env, check=True)
        # Until the gateway's spans have come, the calls have no user.
        wait_until(lambda: sum(bool(call["caller"]["user_id"]) for call in api.read("calls")["results"]) >= 4)
    api.wait_until_stored()

    traces = [api.read(f"traces/{trace['trace_id']}") for trace in api.read("traces")["results"]]
    traces = [trace for trace in traces if trace["user_id"]]  # the upstream also traces each `tools/list`
    assert sorted(trace["user_id"] for trace in traces) == ["ann", "bob"]
    assert len(api.read("calls")["results"]) == 4
    for trace in traces:
        search, fail = trace["calls"]
        assert (search["skill"], search["server"], search["status"]) == ("search", "shop", "success")
        assert (search["version"] == "2") == (trace["user_id"] == "ann")
        assert trace["user_id"] in search["context"] and search["params"] == {"say": trace["user_id"]}
        assert (fail["skill"], fail["error_class"]) == ("fail", "system")
