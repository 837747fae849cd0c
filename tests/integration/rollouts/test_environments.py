"""Each environment's own release, approvals, tokens and guard, and promoting from one to production."""

import pytest

from skillops import clock
from skillops.accounts import audit, tokens
from skillops.alerts import outbox
from skillops.guard import scheduler
from skillops.registry import history
from skillops.retention import erasures
from skillops.rollouts import holds
from tests.support.governance import GovernedSkill
from tests.support.guard import DAY, GuardedSkill, calls, minute
from tests.support.members import Member, event

TO_HALF = {"stage": "percent", "percent": 50}


@pytest.fixture
def ann(member):
    return member("admin", "ann")


@pytest.fixture
def bob(member):
    return member("approver", "bob")


@pytest.fixture
def refund(ann, bob):
    """A high-risk skill whose version 1 is stable in production."""
    skill = GovernedSkill(ann)
    for version in "123":
        skill.register(version)
    skill.approved(bob, "rollout", version="1", stage="full")
    return skill


@pytest.fixture
def staging(refund):
    return refund.within("staging")


def flag(member, **context):
    body = {"context": {"targetingKey": "u1", **context}}
    return member.api.post("/ofrep/v1/evaluate/flags/refund", body, content_type="application/json")


def rule(member, **query):
    return member.get("rollouts", **query)["skills"]["refund"]


def actions(skill):
    return [row["action"] for row in skill.member.get("skills/refund/history", **skill.where)["results"]]


def test_an_environment_follows_production_until_its_first_action_and_after_it_rejoins(refund, staging, ann):
    production, follower = refund.read(), staging.read()
    assert (follower["stable_version"], follower["follows_production"]) == ("1", True)
    assert staging.post("rollout", version="9", stage="full").status_code == 404
    assert staging.read() == follower

    answer = refund.within(" Staging ").do(
        "rollout", version="2", stage="full", revision=follower["revision"]
    )

    assert "“staging” now has its own release" in answer["detail"]
    assert refund.read() == production
    names = ["", "STAGING", "dev", "prod", "\0"]
    assert [rule(ann, environment=name)["stable_version"] for name in names] == list("12111")
    assert [flag(ann, environment=name).json()["value"] for name in [*names, 7]] == list("121111")
    assert ann.get("skills/refund/decision", environment="staging")["version"] == "2"
    assert ann.get("skills", environment="staging")["results"][0]["stable_version"] == "2"
    assert (actions(staging), actions(refund)) == (
        ["skill.rolled_out", "skill.separated"],
        ["skill.rolled_out"],
    )
    assert ann.get("audit")["results"][0]["details"]["environment"] == "staging"

    rejoined = staging.do("rejoin")

    assert (rejoined["follows_production"], rule(ann, environment="staging")["stable_version"]) == (True, "1")
    assert follower["revision"] < answer["revision"] < rejoined["revision"]
    assert staging.post("offline", revision=follower["revision"]).status_code == 409


@pytest.mark.parametrize(
    ("name", "stored"),
    [(" PROD", "production"), ("production\u200b", "production"), ("CN-North", "cn-north")],
)
def test_a_name_that_counts_as_production_needs_approval(refund, bob, name, stored):
    there = refund.within(name)

    change = there.ask("rollout", version="2", stage="full")

    assert (bob.get(f"changes/{change}")["environment"], there.read()["stable_version"]) == (stored, "1")
    assert bob.post(f"changes/{change}/approve").status_code == 200
    assert there.read()["stable_version"] == "2"
    assert refund.read()["stable_version"] == ("2" if stored == "production" else "1")


def test_productions_off_switch_stops_real_users_everywhere_but_not_staging(refund, staging, bob):
    north = refund.within("cn-north")
    for skill in (staging, north):
        skill.do("whitelist", whitelist=["u1"])

    refund.by(bob).do("offline")

    assert [skill.read()["switched_off"] for skill in (refund, north, staging)] == [True, True, False]
    assert "This does not apply to staging." in bob.page("rollouts/refund")
    refund.by(bob).do("online")
    assert north.post("rejoin").status_code == 409  # it would undo the switch
    north.approved(bob, "online")
    assert north.do("rejoin")["follows_production"]


def test_a_rollback_stays_in_its_environment_and_names_real_users_left_on_the_version(refund, staging, bob):
    refund.approved(bob, "rollout", version="2", **TO_HALF)
    north = refund.within("cn-north")
    north.do("pause")
    staging.do("rollback")
    assert refund.read()["candidate_version"] == "2"

    assert refund.do("rollback")["detail"] == "2 is still live in cn-north. Roll it back there too."


def test_leaving_production_does_not_lift_the_hold_on_a_candidate(refund, bob, project):
    refund.approved(bob, "rollout", version="2", stage="internal", plan=[TO_HALF])
    skill = project.skills.get()
    shift = holds.details(skill, history.rollouts(skill)[-1].first_event, "2", ["parcel"])
    audit.record(project, "(guard)", holds.HoldAudit.SHIFT_FOUND, skill.subject, shift)

    assert [refund.within(name).post("advance").status_code for name in ("cn-north", "staging")] == [409, 200]


def test_a_project_can_require_approval_in_staging(refund, staging, ann, bob):
    staging.do("rollout", version="2", stage="internal", plan=[{"stage": "full"}])

    ann.post("environments", {"name": "Staging", "needs_approval": True})

    assert staging.read()["plan"] == []  # nobody approved it
    change = staging.ask("rollout", **TO_HALF)
    in_production = refund.ask("rollout", version="3", stage="internal")
    assert [skill.read()["pending_changes"] for skill in (staging, refund)] == [[change], [in_production]]
    assert bob.get(f"changes/{change}")["summary"] == "[staging] Roll out refund 2 to 50% of users"
    assert "Current state of refund (staging)" in bob.page(f"changes/{change}")
    assert bob.post(f"changes/{in_production}/approve").status_code == 200
    assert bob.post(f"changes/{change}/approve").status_code == 200
    assert [skill.read()["candidate_version"] for skill in (staging, refund)] == ["2", "3"]
    assert ann.post("environments", {"name": "live", "needs_approval": False}).status_code == 409
    assert [row["needs_approval"] for row in ann.get("environments")["results"]] == [True, True]


def test_the_rating_is_shared_and_staging_cannot_lower_it(refund, staging, bob):
    refund.register("4", risk="low")

    assert staging.do("rollout", version="4", stage="full")["risk"] == refund.read()["risk"] == "high"
    assert staging.post("risk", risk="low").status_code == 400

    refund.approved(bob, "risk", risk="medium")
    assert staging.read()["risk"] == "medium"


def test_a_group_waits_for_the_rollouts_that_reach_real_users(refund, staging, ann, bob):
    def add(user_id):
        return ann.post("groups", {"name": "vips", "members": [user_id], "mode": "add"})

    add("u1")
    staging.do("rollout", version="2", stage="whitelist", groups=["vips"], whitelist=["u9"])
    assert add("u2").status_code == 200
    assert "refund (staging)" in ann.api.delete("/api/v1/groups/vips").json()["detail"]
    assert erasures.whitelists_with(ann.project, "u9") == ["skill:refund"]

    refund.within("cn-north").approved(bob, "rollout", version="2", stage="whitelist", groups=["vips"])
    change = add("u3").json()["change_id"]
    staging.do("rejoin")

    assert [row["environment"] for row in bob.get(f"changes/{change}/review")["joins"]] == ["cn-north"]
    assert bob.post(f"changes/{change}/approve").status_code == 200


def test_a_token_with_an_environment_stays_in_it(refund, project, ann):
    carl = Member(project, "admin", "carl", environment="Staging")
    change = refund.ask("rollout", version="3", stage="internal")
    mine = refund.by(carl)

    mine.register("4")
    mine.do("rollout", version="4", stage="full")

    assert rule(carl)["stable_version"] == flag(carl).json()["value"] == mine.read()["stable_version"] == "4"
    assert (refund.read()["stable_version"], carl.get("changes")["results"]) == ("1", [])
    reads = ["rollouts", "skills", "skills/refund", "skills/refund/history", "skills/refund/guard"]
    refused = [
        *(carl.api.get(f"/api/v1/{path}?environment=production") for path in reads),
        *(carl.api.get(f"/api/v1/{path}") for path in ("audit", f"changes/{change}")),
        flag(carl, environment="production"),
        mine.within("prod").post("offline"),
        mine.post("promote", **{"from": "staging", "stage": "internal"}),
        mine.post("risk", risk="high"),
        *(
            carl.post(path)
            for path in (f"changes/{change}/approve", "groups", "tokens", "environments", "cases")
        ),
    ]
    assert [response.status_code for response in refused] == [403] * len(refused)


def test_a_tokens_traffic_and_the_tokens_that_it_issues_get_its_environment(project, ann):
    secret = ann.post("tokens", {"role": "runtime", "machine": "ci", "environment": "Staging"}).json()[
        "secret"
    ]
    headers = {"Authorization": f"Bearer {secret}"}
    body = [event("a", environment="production"), event("b")]

    ann.api.post("/api/v1/events", body, content_type="application/json", headers=headers)

    ann.wait_until_stored()
    assert [call["environment"] for call in ann.calls().values()] == ["staging", "staging"]
    issued = Member(project, "editor", "carl", environment="prod").post("tokens", {"role": "editor"}).json()
    assert tokens.authenticate(issued["secret"]).environment == issued["environment"] == "production"


@pytest.mark.slow
def test_each_guard_counts_its_own_calls_and_rolls_back_its_own_release(ann):
    refund = GuardedSkill(ann)
    refund.roll_out(at=0)
    refund.act(0, "whitelist", environment="cn-north", whitelist=["u1"])  # it inherits the candidate
    refund.roll_out(at=0, environment="staging")
    for environment, bad in [("", 0), ("CN-North", 60), ("staging", 0)]:
        ann.send(
            *calls(1, "1", good=200, environment=environment),
            *calls(1, "2", 60 - bad, bad, environment=environment),
        )

    with clock.at(minute(3)):
        scheduler.check_due()

    names = ["production", "cn-north", "staging"]
    assert [refund.within(name).read()["candidate_version"] for name in names] == ["2", None, "2"]
    assert refund.report(3)["candidate"]["calls"] == 60
    assert ann.get("skills/refund/guard", environment="cn-north")["cause"] == "rolled_back"
    assert [entry.details["environment"] for entry in refund.entries()] == ["cn-north"]


@pytest.mark.slow
def test_the_guard_watches_an_inherited_stable_version_and_names_who_still_has_it(ann, monkeypatch):
    refund, messages = GuardedSkill(ann), []
    monkeypatch.setattr(outbox, "notify", lambda _project, _title, body, *_, **__: messages.append(str(body)))
    refund.roll_out(at=0, stage="full")
    names = ["production", "cn-north", "eu", "staging"]
    for name in names[1:]:
        refund.act(1, "whitelist", environment=name, whitelist=["u1"])

    def stable_after_failures(at, *environments):
        for name in environments:
            ann.send(*calls(at, "2", bad=60, environment=name))
        with clock.at(minute(at + 2)):
            scheduler.check_due()
        return [refund.within(name).read()["stable_version"] for name in names]

    assert stable_after_failures(2, "production", "staging") == ["1", "2", "2", "2"]
    assert "2 is still live in cn-north, eu." in messages[0]
    assert stable_after_failures(5, "cn-north") == ["1", "1", "2", "2"]
    assert stable_after_failures(DAY, "eu") == ["1", "1", "2", "2"]  # the watch ends when production's would


@pytest.mark.parametrize("later", [10, 3 * DAY // 2], ids=["while watched", "after the watch"])
def test_promote_carries_the_version_and_its_evidence_to_the_approver(refund, staging, ann, bob, later):
    with clock.at(minute(0)):
        staging.do("rollout", version="2", stage="full")
    ann.send(*calls(1, "2", good=30, environment="staging"), *calls(1, "2", bad=5))
    assert "Promote 2…" in ann.page("rollouts/refund", environment="staging")
    terms = {"stage": "whitelist", "whitelist": ["u1"], "plan": [TO_HALF], "limits": {"cost": 2}}

    with clock.at(minute(later)):
        change = refund.ask("promote", **{"from": "Staging"}, **terms)

    request = bob.get(f"changes/{change}")
    evidence = request["promotion"]
    assert request["summary"] == "Promote refund 2 from staging to the whitelist"
    assert (evidence["from"], evidence["seconds"], evidence["stage"]) == ("staging", later * 60, "full")
    assert (evidence["guard"]["candidate"]["calls"], evidence["guard"]["candidate"]["success_rate"]) == (
        30,
        1,
    )
    assert "Evidence from staging" in bob.page(f"changes/{change}")
    assert bob.post(f"changes/{change}/approve").status_code == 200
    assert [refund.version_of(user) for user in ("u1", "u2")] == ["2", "1"]
    assert (refund.read()["limits"]["cost"], len(refund.read()["plan"])) == (2, 1)
    assert ann.get("skills/refund/history")["results"][0]["details"]["promotion"] == evidence
    assert "promoted from" in ann.page("settings/audit")


def test_promote_works_while_clickhouse_is_down(refund, staging, bob, settings):
    staging.do("rollout", version="2", stage="internal")
    settings.CLICKHOUSE_URL = ""

    answer = refund.post("promote", **{"from": "staging", "stage": "internal"}).json()

    assert "evidence is missing" in answer["detail"]
    assert bob.get(f"changes/{answer['change_id']}")["promotion"]["guard"] is None
    assert "evidence is missing" in bob.page(f"changes/{answer['change_id']}")


def test_promote_says_why_it_has_nothing_to_take(refund, staging):
    def refusal(source="staging", **body):
        response = refund.post("promote", **{"from": source, "stage": "internal"}, **body)
        return f"{response.status_code} {response.json()['detail']}"

    assert refusal("prod").startswith("400 Promote from another environment")
    assert refusal("a\tb").startswith("400 An environment's name")
    assert refusal().startswith("409 staging has no release of refund")
    staging.do("whitelist", whitelist=["u1"])
    assert refusal().startswith("409 No version of refund has been rolled out in staging")
    staging.do("rollout", version="2", stage="full")
    staging.do("rollout", version="3", stage="internal")
    staging.do("rollback")
    assert refusal().startswith("409 refund 3 was rolled back in staging")
    assert refusal(version="3").startswith("409 refund 3 has not been rolled out in staging")
    assert refusal(version="2").startswith("202")


def test_pages_show_environments_only_where_there_are_several(refund, staging, ann):
    assert all("tabs environments" not in ann.page(path) for path in ("rollouts", "rollouts/refund"))

    staging.do("rollout", version="2", stage="whitelist")

    for path in ("rollouts", "rollouts/refund"):
        assert "tabs environments" in ann.page(path)
        assert 'name="environment"' not in ann.page(path)
        page = ann.page(path, environment="staging")
        # A form without the field would change production.
        assert page.count('data-api="/api/v1/skills/') == page.count('name="environment" value="staging"') > 0
    assert "/skills/refund/promote" in ann.page("rollouts/refund", version="2", promote="staging")
