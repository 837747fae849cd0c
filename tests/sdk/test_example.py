"""The example agent in two processes, against a real server."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.paths import ROOT
from tests.support.sdk import run_sdk_command
from tests.support.server import SharedServer, wait_until

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "support"
SPANS_PER_REQUEST = 4  # the request, the router's choice, the call, and the router's reply


class Shop:
    """The example's skills, pushed as a baseline, and two agent processes that share a state folder."""

    def __init__(self, folder, server, stack):
        self.server, self.api, self.folder = server, server.api(user="founder"), folder
        self.skills = shutil.copytree(EXAMPLE / "skills", folder / "skills")
        self.push("--baseline")
        connection = {
            "SKILLOPS_URL": server.url,
            "SKILLOPS_TOKEN": server.api(role="runtime", user="agent").token,
        }
        env = os.environ | connection | {"SHOP_DIR": str(folder), "SKILLOPS_STATE_DIR": str(folder / "state")}
        command = [sys.executable, EXAMPLE / "agent.py", "--skills", self.skills]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.agents = [stack.enter_context(subprocess.Popen(command, env=env, **pipes)) for _ in range(2)]
        self.trace_ids = []

    def push(self, *options):
        self.server.run(
            "registry", "push", self.skills, "--url", self.server.url, "--token", self.api.token, *options
        )

    def post_to_skills(self, route, **body):
        assert (answer := self.api.post(f"/api/v1/skills/{route}", json=body)).status_code == 200, answer.text

    def ask(self, user, text, agents):
        """Send the text to the agents with these indexes, and return their replies."""
        for number in agents:
            print(f"@{user} {text}", file=self.agents[number].stdin)
        matches = [
            re.fullmatch(r"(.*)  \[trace (\w+)\]\n", self.agents[number].stdout.readline())
            for number in agents
        ]
        self.trace_ids += [match[2] for match in matches]
        return [match[1] for match in matches]

    def both_agents_say(self, word, user, text="where is my parcel A1001?"):
        """Whether both replies hold `word`. Version 1.0.0 of parcel_status answers "Hangzhou"."""
        return all(word in self.ask(user, text, agents=[number])[0] for number in (0, 1))

    def stored_trace(self, trace_id):
        return wait_until(
            lambda: (
                (answer := self.api.get(f"/api/v1/traces/{trace_id}")).is_success
                and answer.json()["calls"]
                and answer.json()
            )
        )

    def add_version(self, version, handler):
        """Push a new version of parcel_status, whose handler has this one-line body."""
        folder = shutil.copytree(self.skills / "parcel_status", self.skills / f"parcel_status-{version}")
        (folder / "skill.yaml").write_text(
            (folder / "skill.yaml").read_text("utf-8").replace("1.0.0", version), "utf-8"
        )
        (folder / "handler.py").write_text(f"def handle(params):\n    {handler}\n")
        self.push()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with SharedServer(tmp_path_factory.mktemp("server")) as server, ExitStack() as stack:
        yield Shop(tmp_path_factory.mktemp("shop"), server, stack)


def test_a_new_folder_is_called_and_appears_in_the_dashboard(shop):
    assert shop.both_agents_say("Hangzhou", "ann")
    assert run_sdk_command("new", "count_letters", "--folder", shop.skills).returncode == 0
    shop.push()
    assert not shop.both_agents_say("characters", "ann", "count letters")
    shop.post_to_skills("count_letters/rollout", version="0.1.0", stage="full")
    wait_until(lambda: shop.both_agents_say("characters", "ann", "count letters"), pause=0.2)
    trace_id = shop.trace_ids[-1]
    [call] = wait_until(
        lambda: (trace := shop.stored_trace(trace_id))["span_count"] == SPANS_PER_REQUEST and trace["calls"]
    )
    assert "count letters" in call["context"] and call["params"] == {"text": call["context"]}
    assert (call["skill"], call["version"], call["candidates"]) == (
        "count_letters",
        "0.1.0",
        ["count_letters"],
    )
    assert call["next_decision"]["text"] == json.dumps(call["result"]["data"])
    shop.api.wait_until_stored()
    with shop.server.signed_in() as browser:
        assert "count_letters" in browser.get("/p/default").raise_for_status().text
    wait_until(lambda: shop.api.read("skills/count_letters")["enforcement"]["status"] == "enforced")


def test_a_whitelist_toggle_moves_one_user_and_only_that_user(shop):
    shop.add_version("2.0.0", "return 'Ningbo'")
    shop.post_to_skills("parcel_status/rollout", version="2.0.0", stage="whitelist", whitelist=["bob"])
    for switch, city in (("", "Ningbo"), ("off", "Hangzhou"), ("on", "Ningbo")):
        if switch:
            shop.post_to_skills(f"parcel_status/whitelist/{switch}")
        wait_until(
            lambda city=city: shop.both_agents_say("Hangzhou", "ann") and shop.both_agents_say(city, "bob"),
            timeout=5,
            pause=0.2,
        )
        assert shop.both_agents_say("Hangzhou", "bo") and shop.both_agents_say("Hangzhou", "ann")
    shop.post_to_skills("parcel_status/rollback")


def test_the_guard_rolls_a_failing_candidate_back_and_the_runtime_follows(shop):
    shop.add_version("3.0.0", "raise KeyError('city')")
    testers = [f"tester{number}" for number in range(8)]
    shop.post_to_skills("parcel_status/rollout", version="3.0.0", stage="whitelist", whitelist=testers)
    for number in (0, 1):
        wait_until(
            lambda number=number: re.search(
                "problem|person", shop.ask("tester0", "where is my parcel A1001?", agents=[number])[0]
            ),
            pause=0.2,
        )
    for number, user in enumerate(testers[1:]):
        assert "ran into a problem" in shop.ask(user, "where is my parcel A1001?", agents=[number % 2])[0]
    assert all(shop.both_agents_say("Hangzhou", f"customer{number}") for number in range(20))
    wait_until(lambda: shop.api.read("skills/parcel_status")["candidate_version"] is None, pause=0.5)
    assert shop.api.read("skills/parcel_status/guard")["cause"] == "rolled_back"
    wait_until(lambda: shop.both_agents_say("Hangzhou", "tester1"), pause=0.2)


def test_a_repeated_payment_charges_once(shop):
    assert shop.ask("cat", "订单 A1002 退款到余额", agents=[0])[0].startswith("Please confirm")
    sessions = {path: path.read_bytes() for path in (shop.folder / "sessions").iterdir()}
    for number in (0, 1, 0):
        # Restore the sessions, as if the reply had been lost and the user had confirmed again.
        for path, content in sessions.items():
            path.write_bytes(content)
        assert shop.ask("cat", "确认", agents=[number]) == ["Refunded ¥59.9. 已退款。"]
    shop.ask("cat", "订单 A1002 退款", agents=[1])
    assert shop.ask("cat", "确认", agents=[1]) == ["An order cannot be refunded twice. 不能重复退款。"]
    [payment] = map(json.loads, (shop.folder / "payments.jsonl").read_text().splitlines())
    assert (payment["user"], payment["target"]) == ("cat", "wallet")
    for trace_id in shop.trace_ids[-6:]:
        wait_until(lambda trace_id=trace_id: shop.api.get(f"/api/v1/traces/{trace_id}").is_success)
    shop.api.wait_until_stored()
    assert shop.api.read("findings", skill="refund_order")["results"] == []


def test_stopping_the_server_for_a_while_loses_no_event(shop):
    shop.server.stop()
    for number in range(20):
        assert shop.both_agents_say("Hangzhou", f"away{number}")
    shop.agents[1].stdin.close()  # one process ends meanwhile, and the other sends what it left
    assert shop.agents[1].wait(30) == 0 and list(shop.folder.rglob("*.jsonl"))
    shop.server.start()
    outage_traces = shop.trace_ids[-40:]
    count_sql = f"SELECT count(), uniqExact(trace_id) FROM spans FINAL WHERE trace_id IN {outage_traces}"
    wait_until(lambda: shop.server.sql(count_sql) == [(40 * SPANS_PER_REQUEST, 40)], pause=0.2)
    assert shop.server.sql("SELECT uniqExact(trace_id) FROM spans") == [(len(shop.trace_ids),)]
