"""On a real server, an adapter's call counts once, whether or not the framework's instrumentation is on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.obedient_model import script
from tests.support.paths import ROOT
from tests.support.released_shop import ReleasedShop

SNIPPETS = ROOT / "dashboards" / "setup" / "snippets"
# An instrumentation cannot be undone, so each agent needs a process. Forks share the seconds of imports.
PROGRAM = """
import contextlib, gc, json, os, runpy, sys
import agents, anthropic, langchain.agents, langchain_openai, openai.resources, pydantic_ai.models.anthropic

gc.freeze()
for line in sys.stdin:
    if not os.fork():
        break
    print(os.wait()[1], flush=True)
else:
    os._exit(0)

sys.stdout = sys.stderr
env, snippet, adapter, url, prompt = json.loads(line)
os.environ.update(env)
conversation = snippet and runpy.run_path(snippet).get("conversation")
import shop, skillops_sdk as ops

run = getattr(shop, adapter)(url)
with conversation("ann", "s1") if conversation else contextlib.nullcontext():
    run(prompt, "ann", "stream")
with ops.trace("Refund A1", caller=ops.Caller("bob")):
    with conversation("bob", "s2") if adapter == "chat" else contextlib.nullcontext():
        run(prompt, None, "sync")
"""


@pytest.fixture(scope="module")
def run_agent():
    """A function that runs PROGRAM's agent in a new process, and returns its exit status."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=Path(__file__).parent, **pipes) as parent:

        def run(*arguments):
            print(json.dumps(arguments), file=parent.stdin, flush=True)
            return int(parent.stdout.readline())

        yield run


@pytest.mark.parametrize(
    ("adapter", "snippet"),
    [
        ("langchain", ""),
        ("langchain", "langchain-openinference"),
        ("langchain", "langchain-langsmith"),
        ("openai_agents", "openai-agents"),
        ("pydantic_ai", "pydantic-ai"),
        ("chat", "openai-v2"),
    ],
)
def test_each_call_counts_once_with_its_version_and_user(server, llm, run_agent, adapter, snippet):
    shop = ReleasedShop(server)
    env = os.environ | shop.env | {"OPENAI_AGENTS_DISABLE_TRACING": "0"}
    env["OTEL_EXPORTER_OTLP_ENDPOINT"] = server.url
    env["OTEL_EXPORTER_OTLP_HEADERS"] = f"Authorization=Bearer%20{env['SKILLOPS_TOKEN']}"
    calls = ["refund", "track", ["refund", {"order": "broken"}], ["refund", {}], "weather"]
    assert run_agent(env, snippet and f"{SNIPPETS / snippet}.py", adapter, llm.url, script(*calls)) == 0
    default = "1.2.0" if snippet else None  # the snippets' version, for tools that are not registered
    assert shop.calls() == [
        call
        for user, version in (("ann", "2.0"), ("bob", "1.0"))
        for call in (
            *(("refund", version, user, status) for status in ("success", "failed", "failed")),
            ("weather", None if adapter == "chat" else default, user, "success"),
        )
    ]
    if snippet:  # the calls are in the instrumentation's traces, with the model calls that chose them
        for trace_id in {call["trace_id"] for call in shop.api.read("calls")["results"]}:
            assert shop.api.read(f"traces/{trace_id}")["usage"]["input_tokens"] == 6 * 100
