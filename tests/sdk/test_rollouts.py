"""The SDK's evaluation of rollout rules.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params.
"""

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
    id_formats = ("u{}", "{:06d}", "用户{}", "{}@example.com", "Ü {}:😀")
    users = ["", *(rng.choice(id_formats).format(number) for number in range(10_000))]
    members = {name: frozenset(rng.sample(users[1:], 300)) for name in ("internal", "beta")}
    audience = {"whitelist": frozenset(rng.sample(users[1:], 500)), "groups": frozenset(["beta"])}
    canary = {"stable": "1.0", "candidate": "2.0", "step": Step(Stage.PERCENT, 37.25), **audience}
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
    releases = {name: Release(**canary | changes) for name, changes in variants.items()}
    rule_set = rule_sets.RuleSet(None, releases | {"plain": Release(stable="1.0"), "new": Release()}, members)
    sdk_rules = rollouts.parse(rule_set.json)
    for name in rule_set.releases:
        assert [sdk_rules[name].version_for(user) for user in users] == [
            rule_set.assign(name, user).version for user in users
        ], name
    # 37.25% by bucket, and the listed users among the rest.
    assert 3900 < sum(sdk_rules["退款"].version_for(user) == "2.0" for user in users) < 4700


def test_the_default_version_applies_only_to_skills_without_a_rule(fake_server):
    fake_server.release("off", stable="1", state="offline")
    assert [ops.version_for(name, "u1", default="0") for name in ("off", "unregistered")] == ["", "0"]
    ops.configure("")
    assert ops.version_for("off", "u1", default="0") == "0"


@pytest.mark.parametrize(
    "answer",
    [(503, {}), (401, {}), (200, b"<html>"), (200, {"format": 2}), (200, {"format": 1, "skills": []})],
    ids=str,
)
def test_the_last_rules_hold_while_the_server_is_away_and_after_a_restart(fake_server, answer, caplog):
    fake_server.release("refund", stable="1", candidate="2", whitelist=["7"])
    assert ops.version_for("refund", 7) == "2"
    fake_server.override = lambda body: answer
    wait_until(lambda: "cannot be fetched" in caplog.text)
    assert ops.version_for("refund", 7) == "2"
    ops.configure(fake_server.url, "token")
    assert (ops.version_for("refund", 7), ops.version_for("refund", 8)) == ("2", "1")


def answer_or_error(runtime, caller, name="pay"):
    result = runtime.call(name, caller=caller)
    return result.data or result.error_code


def test_a_file_that_appears_runs_only_for_those_to_whom_it_is_released(fake_server, skills):
    skills.write("pay", "return 'old'")
    runtime = skills.runtime(governed=True)
    assert answer_or_error(runtime, ANN) == "NOT_RELEASED" and runtime.available(ANN) == []
    assert fake_server.calls() == [] and fake_server.spans()[1]["name"] == "not released: pay"
    fake_server.release("pay", stable="1")
    wait_until(lambda: answer_or_error(runtime, ANN) == "old")

    skills.write("pay", "return 'new'", version="2")
    runtime.library.refresh()
    assert answer_or_error(runtime, ANN) == "old"
    fake_server.release("pay", stable="1", candidate="2", whitelist=["ann"])
    wait_until(lambda: answer_or_error(runtime, ANN) == "new")
    restarted = skills.runtime(governed=True)
    assert [
        answer_or_error(instance, caller) for instance in (runtime, restarted) for caller in (ANN, BOB)
    ] == ["new", "old"] * 2

    fake_server.release("pay", stable="2")
    wait_until(lambda: answer_or_error(runtime, BOB) == "new")
    runtime.library.refresh()
    fake_server.release("pay", stable="1")  # a rollback after `full`
    wait_until(lambda: answer_or_error(runtime, ANN) == "old")
    fake_server.release("pay", stable="1", state="offline")
    wait_until(lambda: answer_or_error(runtime, ANN) == "NOT_RELEASED")


def test_a_missing_candidate_falls_back_to_stable_and_a_missing_stable_version_fails(
    fake_server, skills, state_dir
):
    skills.write("pay", "return 'old'")
    fake_server.release("pay", stable="1", candidate="2", whitelist=["ann"])
    runtime = skills.runtime(governed=True)
    assert answer_or_error(runtime, ANN) == "old" and fake_server.calls()[0]["missing_version"] == "2"
    fake_server.release("pay", stable="2")
    wait_until(lambda: answer_or_error(runtime, ANN) == "NOT_LOADED")
    assert fake_server.calls()[-1]["error_message"] == "2 is released, but the folder holds 1"

    fake_server.override = lambda body: (503, {})
    client.get().close()
    shutil.rmtree(state_dir / "servers")  # where the last rules are cached
    ops.configure(fake_server.url, "token")
    assert answer_or_error(runtime, ANN) == "NOT_RELEASED"


@pytest.mark.parametrize(
    ("yaml_risk", "server_risk", "expected"),
    [("low", "high", "high"), ("high", "low", "high"), (None, "low", "low"), ("low", "unrated", "unrated")],
)
def test_the_higher_of_the_files_and_the_servers_risk_applies(
    fake_server, skills, yaml_risk, server_risk, expected
):
    skills.write("pay", risk=yaml_risk)
    fake_server.release("pay", stable="1", risk=server_risk)
    assert [skill.risk for skill in skills.runtime(governed=True).available()] == [expected]


def test_code_that_is_saved_before_its_new_number_does_not_become_the_stable_version(
    fake_server, skills, caplog
):
    fake_server.release("pay", stable="1")
    skills.write("pay", "return 'old'")
    runtime = skills.runtime(governed=True)
    for version, answer in (("1", "new"), ("2", "old")):
        skills.write("pay", "return 'new'", version=version)
        runtime.library.refresh()
        assert answer_or_error(runtime, ANN) == answer
    assert caplog.text.count("pay 1 is released, and has changed without a new version") == 1
