"""The manual's code runs, and the SDK installs by itself."""

import os
import re
import subprocess
import sys
import venv

import pytest

import skillops_sdk as ops
from skillops_sdk import agent, cli, runtime
from tests.support.paths import ROOT
from tests.support.sdk import run_python

pytestmark = pytest.mark.slow

PAGES = {
    name: (ROOT / "docs" / "integrate" / f"{name}.md").read_text("utf-8")
    for name in ("sdk", "runtime", "agent")
}


def python_blocks(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.S))


def test_the_manuals_first_example_traces_a_skill_with_nothing_else_installed(server, tmp_path):
    venv.create(environment := tmp_path / "bare", symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    pip_options = ["--quiet", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *pip_options, "--target", packages, ROOT / "sdk"], check=True
    )
    assert (packages / "skillops_sdk" / "py.typed").exists()
    api, script = server.api("sdk-first-screen"), re.search(r"<<END\n(.*?)END\n", PAGES["sdk"], re.S)[1]
    env = os.environ | {"SKILLOPS_URL": server.url, "SKILLOPS_TOKEN": api.token}
    subprocess.run([environment / "bin" / "python", "-I", "-c", script], env=env, check=True)
    api.wait_until_stored()
    [call] = api.read("traces/hello-sdk")["calls"]
    assert (call["context"], call["params"], call["next_decision"]["text"]) == (
        "北京明天会下雨吗",
        {"city": "北京"},
        "明天有雨",
    )


def test_the_other_examples_run(fake_server, tmp_path):
    fake_server.release("refund", stable="1.0", candidate="2.0", whitelist=["u42"])
    names = {"ops": ops, "refund_v1": str.lower, "refund_v2": str.upper}
    exec(python_blocks("sdk"), names)
    with ops.trace(caller=ops.Caller("u42")):
        assert names["refund"]("a") == "A" and fake_server.calls()[0]["version"] == "2.0"
    cli.create_skill(tmp_path / "skills", "count_text")
    assert run_python(python_blocks("runtime"), cwd=tmp_path).stdout == "True {'characters': 2}\n"
    refund_reply, question = run_python(python_blocks("agent"), cwd=ROOT).stdout.splitlines()
    assert refund_reply.startswith("Refunded ¥59.9") and question.startswith("Please confirm: Refund")


@pytest.mark.parametrize("module", [ops, runtime, agent], ids=lambda module: module.__name__)
def test_every_public_function_is_described(module):
    functions = [name for name in module.__all__ if name.islower()]
    assert [name for name in functions if not re.search(rf"\b{name}\b", "".join(PAGES.values()))] == []
