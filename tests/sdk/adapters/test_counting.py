"""On a real server, an adapter's call counts once, whether or not the framework's instrumentation is on."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.obedient_model import script
from tests.support.paths import ROOT
from tests.support.released_shop import ReleasedShop

SNIPPETS = ROOT / "dashboards" / "setup" / "snippets"
BENCHMARK_ENVIRONMENTS = Path.home() / ".cache" / "skillops-frameworks"
PROGRAM = """
import contextlib, sys, telemetry, shop, skillops_sdk as ops
adapter, url, prompt = sys.argv[1:]
run, conversation = getattr(shop, adapter)(url), getattr(telemetry, "conversation", None)
with conversation("ann", "s1") if conversation else contextlib.nullcontext():
    run(prompt, "ann", "stream")
with ops.trace("Refund A1", caller=ops.Caller("bob")):
    with conversation("bob", "s2") if adapter == "chat" else contextlib.nullcontext():
        run(prompt, None, "sync")
"""


def python_with(module, snippet):
    """This Python, or else the one that the frameworks benchmark has installed the instrumentation in."""
    if not module or (find_spec(module.partition(".")[0]) and find_spec(module)):
        return sys.executable
    if not (python := BENCHMARK_ENVIRONMENTS / snippet / "bin" / "python").exists():
        pytest.skip(f"{module} is not installed")
    return python


@pytest.mark.parametrize(
    ("adapter", "snippet", "module"),
    [
        ("langchain", "", ""),
        ("langchain", "langchain-openinference", "openinference.instrumentation.langchain"),
        ("langchain", "langchain-langsmith", ""),
        ("openai_agents", "openai-agents", "openinference.instrumentation.openai_agents"),
        ("pydantic_ai", "pydantic-ai", ""),
        ("chat", "openai-v2", "opentelemetry.instrumentation"),
    ],
)
def test_each_call_counts_once_with_its_version_and_user(server, llm, tmp_path, adapter, snippet, module):
    python, shop = python_with(module, snippet), ReleasedShop(server)
    (tmp_path / "telemetry.py").write_text((SNIPPETS / f"{snippet}.py").read_text() if snippet else "")
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    env = os.environ | shop.env | {"PYTHONPATH": str(ROOT / "sdk"), "OPENAI_AGENTS_DISABLE_TRACING": "0"}
    env["OTEL_EXPORTER_OTLP_ENDPOINT"] = server.url
    env["OTEL_EXPORTER_OTLP_HEADERS"] = f"Authorization=Bearer%20{env['SKILLOPS_TOKEN']}"
    calls = ["refund", "track", ["refund", {"order": "broken"}], ["refund", {}], "weather"]
    command = [python, "-c", PROGRAM, adapter, llm.url, script(*calls)]
    process = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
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
