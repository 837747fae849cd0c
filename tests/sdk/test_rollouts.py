"""The SDK's evaluation of rollout rules."""

import random
import shutil

import pytest

import skillops_sdk as ops
from skillops.registry.release import Release, Stage, Step
from skillops.rollouts import rule_sets
from skillops_sdk import Caller, client, rollouts
from tests.support.server import wait_until

ANN, BOB = Caller("ann"), Caller("bob")


@pytest.mark.slow
def test_the_sdk_and_the_server_agree_for_ten_thousand_users():
    rng = random.Random(7)
    forms = ("u{}", "{:06d}", "用户{}", "{}@example.com", "Ü {}:😀")
    users = ["", *(rng.choice(forms).format(number) for number in range(10_000))]
    members = {name: frozenset(rng.sample(users[1:], 300)) for name in ("internal", "beta")}
    audience = {"whitelist": frozenset(rng.sample(users[1:], 500)), "groups": frozenset(["beta"])}
    grey = {"stable": "1.0", "candidate": "2.0", "step": Step(Stage.PERCENT, 37.25), **audience}
    variants = {
        "退款": {},
        "tiny": {"step": Step(Stage.PERCENT, 0.01)},
        "all": {"step": Step(Stage.PERCENT, 100)},
        "first": {"stable": ""},
        "paused": {"paused": True},
        "off": {"switched_off": True},
        "unlisted": {"whitelist_off": True},
        "listed": {"step": Step(Stage.WHITELIST)},
        "inside": {"step": Step(Stage.INTERNAL)},
    }
    releases = {name: Release(**grey | changes) for name, changes in variants.items()}
    server = rule_sets.RuleSet(None, releases | {"plain": Release(stable="1.0"), "new": Release()}, members)
    local = rollouts.parse(server.json)
    for name in server.releases:
        assert [local[name].version_for(user) for user in users] == [
            server.assign(name, user).version for user in users
        ], name
    assert 3900 < sum(local["退款"].version_for(user) == "2.0" for user in users) < 4700


def test_the_default_answers_only_where_the_server_has_no_say(backend):
    backend.release("off", "1", state="offline")
    assert [ops.version_for(name, "u1", default="0") for name in ("off", "unregistered")] == ["", "0"]
    ops.configure("")
    assert ops.version_for("off", "u1", default="0") == "0"


@pytest.mark.parametrize(
    "answer",
    [(503, {}), (401, {}), (200, b"<html>"), (200, {"format": 2}), (200, {"format": 1, "skills": []})],
    ids=str,
)
def test_the_last_rules_hold_while_the_server_is_away_and_after_a_restart(backend, answer, caplog):
    backend.release("refund", "1", "2", ["7"])
    assert ops.version_for("refund", 7) == "2"
    backend.answer = lambda body: answer
    wait_until(lambda: "cannot be fetched" in caplog.text)
    assert ops.version_for("refund", 7) == "2"
    ops.configure(backend.url, "token")
    assert (ops.version_for("refund", 7), ops.version_for("refund", 8)) == ("2", "1")


def served(runtime, caller, name="pay"):
    result = runtime.call(name, caller=caller)
    return result.data or result.error_code


def test_a_file_that_appears_runs_only_for_those_to_whom_it_is_released(backend, skills):
    skills.write("pay", "return 'old'")
    runtime = skills.runtime(governed=True)
    assert served(runtime, ANN) == "NOT_RELEASED" and runtime.available(ANN) == []
    assert backend.calls() == [] and backend.spans()[1]["name"] == "not released: pay"
    backend.release("pay", "1")
    wait_until(lambda: served(runtime, ANN) == "old")

    skills.write("pay", "return 'new'", version="2")
    runtime.library.refresh()
    assert served(runtime, ANN) == "old"
    backend.release("pay", "1", "2", ["ann"])
    wait_until(lambda: served(runtime, ANN) == "new")
    restarted = skills.runtime(governed=True)
    assert [served(one, who) for one in (runtime, restarted) for who in (ANN, BOB)] == ["new", "old"] * 2

    backend.release("pay", "2")
    wait_until(lambda: served(runtime, BOB) == "new")
    runtime.library.refresh()
    backend.release("pay", "1")  # a rollback after `full`
    wait_until(lambda: served(runtime, ANN) == "old")
    backend.release("pay", "1", state="offline")
    wait_until(lambda: served(runtime, ANN) == "NOT_RELEASED")


def test_a_released_version_that_is_not_deployed(backend, skills, state):
    skills.write("pay", "return 'old'")
    backend.release("pay", "1", "2", ["ann"])
    runtime = skills.runtime(governed=True)
    assert served(runtime, ANN) == "old" and backend.calls()[0]["missing_version"] == "2"
    backend.release("pay", "2")
    wait_until(lambda: served(runtime, ANN) == "NOT_LOADED")
    assert backend.calls()[-1]["error_message"] == "2 is released, but the folder holds 1"

    backend.answer = lambda body: (503, {})
    client.get().close()
    shutil.rmtree(state / "servers")
    ops.configure(backend.url, "token")
    assert served(runtime, ANN) == "NOT_RELEASED"


@pytest.mark.parametrize(
    ("own", "rated", "counts"),
    [("low", "high", "high"), ("high", "low", "high"), (None, "low", "low"), ("low", "unrated", "unrated")],
)
def test_the_higher_risk_counts(backend, skills, own, rated, counts):
    skills.write("pay", risk=own)
    backend.release("pay", "1", risk=rated)
    assert [one.risk for one in skills.runtime(governed=True).available()] == [counts]


def test_code_that_is_saved_before_its_new_number_does_not_become_the_stable_version(backend, skills, caplog):
    backend.release("pay", "1")
    skills.write("pay", "return 'old'")
    runtime = skills.runtime(governed=True)
    for version, answer in (("1", "new"), ("2", "old")):
        skills.write("pay", "return 'new'", version=version)
        runtime.library.refresh()
        assert served(runtime, ANN) == answer
    assert caplog.text.count("pay 1 is released, and has changed without a new version") == 1
