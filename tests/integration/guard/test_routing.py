"""The guard on routing: a candidate of `orders` that takes requests from `parcel`, or loses its own."""

import itertools

import pytest
from django.test import override_settings

from skillops import clock
from skillops.alerts import outbox
from skillops.guard.routing import checks, queries
from skillops.quality.evals import runs
from skillops.quality.evals.models import Outcome, Run
from skillops.registry import assignment
from tests.support.guard import DAY, HEALTHY, ROLLED_BACK, GuardedSkill, minute
from tests.support.members import event

SHIFT = ("needs_review", "routing_shift")
REQUESTS = {
    "orders": "show my order",
    "parcel": "where is my parcel",
    "weather": "will it rain",
    "": "thanks",
}
STEALS = {"parcel": "orders"}
_numbers = itertools.count()


def users(count, low=0, high=100):
    """Users whom the hash puts between these percentages."""
    ids = (f"u{number}" for number in itertools.count())
    return list(
        itertools.islice((u for u in ids if low <= assignment.bucket("orders", u) / 100 < high), count)
    )


INSIDE, OUTSIDE = users(60, high=50), users(60, low=50)


def traffic(at, user_ids, version="1", moves=None, intents=("orders", "parcel", "weather"), **fields):
    """One request from each user for each intent. `moves` sends an intent to another skill, or to ""."""
    events = []
    for user_id, intent in itertools.product(user_ids, intents):
        number, skill = next(_numbers), (moves or {}).get(intent, intent)
        common = {"trace_id": f"{intent}-{number}", "at": at * 60 + 1, "caller": {"user_id": user_id}}
        common |= {"context": f"{REQUESTS[intent]} {number}", **fields}
        stamp = {"version": version} if skill == "orders" else {}
        events.append(event(skill=skill, **common, **stamp) if skill else event(kind="agent", **common))
    return events


@pytest.fixture
def orders(admin):
    return GuardedSkill(admin, "orders")


def canary(orders, moves=STEALS, inside=INSIDE[:25], outside=OUTSIDE[:25], **plan):
    """Roll version 2 out to half of the users, and send both halves' requests. Returns them by half."""
    orders.roll_out(at=0, percent=50, **plan)
    halves = traffic(1, inside, "2", moves), traffic(1, outside)
    orders.member.send(*halves[0], *halves[1])
    return halves


def judge(member, events, intent, expected):
    calls = [{"trace_id": e["trace_id"], "span_id": "s1"} for e in events if e["trace_id"].startswith(intent)]
    answer = {"kind": "wrong_skill", "expected_skill": expected} if expected else {"kind": "correct"}
    response = member.post("verdicts", {"calls": calls, **answer})
    assert response.status_code == 201, response.content


def moves_of(report):
    return [[move["skill"] for move in report["routing"][side]] for side in ("gained", "lost")]


def status_of(orders, action, at=3, **body):
    with clock.at(minute(at)):
        return orders.post(action, **body).status_code


def test_a_description_that_steals_is_held_reviewed_and_rolled_back(orders, admin, monkeypatch):
    messages = []
    monkeypatch.setattr(outbox, "notify", lambda _project, title, *_, **__: messages.append(str(title)))
    canary(orders, inside=INSIDE, outside=OUTSIDE, plan=[{"stage": "full"}])
    assert orders.report(2)["cause"] == "routing_shift"  # held as soon as anyone can read of it
    assert status_of(orders, "advance", at=2) == 409
    assert orders.check(2) == orders.check(2.5) == SHIFT
    assert messages == ["Needs review: orders 2 changes which skills are chosen"]
    report = orders.report(3)
    assert report["routing"]["gained"] == [
        {"skill": "orders", "share": pytest.approx(2 / 3), "baseline_share": pytest.approx(1 / 3)}
    ]
    assert "parcel lost: 0% of their requests, against 33.3%." in report["reason"]
    assert status_of(orders, "advance") == status_of(orders, "rollout", stage="percent", percent=60) == 409

    with clock.at(minute(3)):
        items = admin.get("review/queue")["results"]
        details = admin.get(f"review/queue/{items[0]['key']}")
        page = admin.page("rollouts/orders", part="guard")
    assert [(item["source"], item["skill"], item["request"][:18]) for item in items] == [
        ("moved", "orders", REQUESTS["parcel"])
    ] * 20
    assert details["suggested"]["skill"] == "parcel"
    assert "Users who have orders 2 call a different mix" in details["reasons"][0]
    assert "Accept the shift" in page
    assert "Advance to" not in admin.page("rollouts/orders")
    assert "needs review" in admin.page("rollouts/orders", part="forecast", version="2", stage="full")

    moved = [call for item in items for call in item["calls"]]
    judge(admin, moved[:2], "parcel", "parcel")
    assert orders.check(4) == SHIFT
    judge(admin, moved[2:], "parcel", "parcel")
    assert orders.check(5) == ROLLED_BACK
    assert orders.versions() == ("1", "")
    assert orders.report(5)["reason"].startswith("Reviewers confirmed 20 mis-routes for 20 users")


@pytest.mark.slow
def test_a_hold_needs_no_clickhouse_and_ends_when_a_person_accepts(orders, admin, member):
    canary(orders)
    assert orders.check(2) == SHIFT
    with override_settings(CLICKHOUSE_URL=""):
        assert moves_of(orders.report(3)) == [["orders"], ["parcel"]]
        assert status_of(orders, "rollout", stage="full") == 409
        assert status_of(orders, "rollout", stage="percent", percent=40) == 200
        assert status_of(orders, "guard/accept", reason=" ") == 400
        assert status_of(orders, "guard/accept", reason="Meant", version="3") == 409
        assert status_of(orders, "guard/accept", reason="Meant", environment="staging") == 409
        assert orders.by(member("viewer")).post("guard/accept", reason="Meant").status_code == 403
        assert status_of(orders, "guard/accept", reason="Meant") == 204
        assert status_of(orders, "guard/accept", reason="Meant") == 409
        assert status_of(orders, "rollout", stage="percent", percent=50) == 200
    assert admin.project.audit_entries.get(action="skill.shift_accepted").reason == "Meant"
    assert orders.check(4) == ("not_enough_data", "few_users")
    assert orders.report(4)["routing"]["status"] == "expected"

    # The acceptance covers only the skills that were named.
    admin.send(*traffic(5, INSIDE[25:], "2", STEALS | {"weather": "orders"}), *traffic(5, OUTSIDE[25:]))
    assert orders.check(6) == SHIFT
    assert "weather" in moves_of(orders.report(6))[1]


@pytest.mark.slow
class TestWhatCounts:
    def test_a_pending_request_to_widen_cannot_be_approved(self, orders, ann):
        canary(orders)
        orders.act(1, "risk", risk="high")
        with clock.at(minute(1)):
            change = orders.ask("rollout", stage="full")
        assert orders.check(2) == SHIFT
        assert ann.post(f"changes/{change}/approve").status_code == 409
        assert orders.by(ann).post("guard/accept", reason="Meant").status_code == 204
        assert ann.post(f"changes/{change}/approve").status_code == 200

    def test_a_held_rollouts_group_may_shrink_but_not_grow(self, orders, admin, ann):
        assert admin.post("groups", {"name": "beta", "members": ["a", "b"]}).status_code < 300
        canary(orders, groups=["beta"])
        orders.act(1, "risk", risk="high")
        addition = {"name": "beta", "members": ["c"], "mode": "add"}
        change = admin.post("groups", addition).json()["change_id"]
        assert orders.check(2) == SHIFT
        assert admin.post("groups", addition).status_code == 409
        assert ann.post(f"changes/{change}/approve").status_code == 409
        assert admin.post("groups", {"name": "beta", "members": ["a"]}).status_code == 200
        assert admin.post("groups", {"name": "other", "members": ["c"]}).status_code < 300

    @pytest.mark.parametrize(
        ("moves", "intents", "verdict"),
        [
            (STEALS, ("orders", "parcel", "weather"), SHIFT),
            (None, ("orders", "orders", "weather"), HEALTHY),  # the same mix, from other tastes
            (None, ("orders", "parcel", "weather"), HEALTHY),
        ],
        ids=["steals", "other-tastes", "harmless"],
    )
    def test_listed_users_with_no_past_are_held_only_if_requests_moved(self, orders, moves, intents, verdict):
        orders.roll_out(at=0, stage="whitelist", whitelist=INSIDE)
        orders.member.send(*traffic(1, INSIDE, "2", moves, intents), *traffic(1, OUTSIDE))
        assert orders.check(2) == verdict

    @pytest.mark.parametrize(("version", "stable"), [("4", "1"), ("2", "2")], ids=["reworded", "same-tool"])
    def test_without_user_ids_a_reworded_tool_does_not_advance_by_itself(self, orders, version, stable):
        orders.register("4", risk="low", description="Orders and parcels")
        orders.roll_out(at=0, version=version, percent=50, min_users=50, plan=[{"stage": "full"}])
        orders.member.send(*traffic(1, INSIDE, version, STEALS, caller={}), *traffic(1, OUTSIDE, caller={}))
        orders.check(2)
        assert orders.versions()[0] == stable
        assert ("routing is not checked" in orders.report(2)["reason"]) == (version == "4")

    def test_requests_lost_to_no_skill_are_seen_without_any_call_to_the_candidate(self, orders, admin):
        inside, _outside = canary(orders, {"orders": ""})
        assert orders.check(2) == SHIFT
        assert moves_of(orders.report(2)) == [[None], ["orders"]]
        with clock.at(minute(3)):
            assert admin.get("review/queue")["results"][0]["request"].startswith(REQUESTS["orders"])
        judge(admin, inside, "orders", "orders")
        assert orders.check(3) == ROLLED_BACK

    def test_only_the_models_own_choices_in_production_count(self, orders, admin):
        inside, _outside = canary(orders, None, INSIDE, OUTSIDE)
        for fields in ({"trigger": "user"}, {"environment": "staging"}):
            admin.send(*traffic(1, INSIDE, intents=["weather"] * 3, **fields))
        admin.send(*traffic(1, INSIDE[:1], intents=["weather"] * 300))  # one heavy user
        for extra in ({"parent_span_id": "s1"}, {"fallback": "alternate", "fallback_of": "s1"}):
            follow = extra | {"span_id": f"s{len(extra) + 1}", "skill": "lookup"}
            admin.send(*(first | follow for first in inside))
        assert orders.check(2) == HEALTHY
        assert orders.report(2)["routing"]["status"] == "unchanged"

    def test_a_user_counts_on_the_side_that_they_were_on_at_the_time(self, orders, admin):
        early, late = users(30, high=10), users(30, 10, 50)
        orders.roll_out(at=0, percent=10)
        orders.act(2, "pause")
        orders.act(4, "resume")
        orders.roll_out(at=4, percent=50)
        admin.send(*traffic(1, early, "2"), *traffic(1, late), *traffic(5, early + late, "2"))
        admin.send(
            *traffic(3, early + late, intents=["weather"] * 2), *traffic(3, OUTSIDE), *traffic(5, OUTSIDE)
        )
        assert orders.check(6) == HEALTHY
        routing = orders.report(6)["routing"]
        assert (routing["users"], routing["baseline_users"]) == (60, 60)

    @pytest.mark.parametrize(
        ("moves", "intents", "status"),
        [(None, (), "unchanged"), (None, ("orders",) * 4, "unchanged"), (STEALS, (), "shifted")],
        ids=["differs-from-others", "tests-the-skill", "steals"],
    )
    def test_listed_users_are_compared_with_their_own_past(self, orders, admin, moves, intents, status):
        listed, habits = OUTSIDE[:25], ("orders", "parcel", "parcel", "weather")
        admin.send(*traffic(-DAY, listed, intents=habits), *traffic(-DAY, INSIDE[:25], intents=["weather"]))
        orders.roll_out(at=0, stage="whitelist", whitelist=listed)
        admin.send(
            *traffic(1, listed, "2", moves, habits + intents), *traffic(1, INSIDE[:25], intents=["weather"])
        )
        orders.roll_out(at=2, stage="whitelist", whitelist=[])  # who was listed then still counts
        orders.check(3)
        routing = orders.report(3)["routing"]
        assert (routing["status"], routing["compared_with"], routing["users"]) == (status, "own_past", 25)

    @pytest.mark.parametrize(
        ("source", "target", "moved", "verdict"),
        [("parcel", "orders", 8, HEALTHY), ("parcel", "orders", 1, SHIFT), ("orders", "parcel", 8, SHIFT)],
        ids=["as-predicted", "much-larger", "other-direction"],
    )
    def test_a_shift_that_the_eval_predicted_is_fine(self, orders, admin, source, target, moved, verdict):
        for number in range(10):
            assert (
                admin.post(
                    "cases", {"request": f"case {'abcdefghij'[number]}", "expected_skill": "orders"}
                ).status_code
                == 201
            )
        run = runs.request_version(orders.skill.versions.get(label="2"), by=None)
        Run.objects.filter(pk=run.pk).update(result="passed", cases=10)
        for number, case in enumerate(admin.project.cases.all()):
            after = target if number < moved else source
            replies = {"before": {"skill": source}, "after": {"skill": after}}
            Outcome.objects.create(run=run, case=case, kind="fixed", expected_skill="orders", **replies)
        canary(orders, inside=INSIDE, outside=OUTSIDE)
        assert orders.check(2) == verdict

    def test_misroutes_on_both_sides_or_from_looking_at_one_side_do_not_roll_back(self, orders, admin):
        inside, outside = canary(orders, None, INSIDE, OUTSIDE)
        judge(admin, inside[:36], "orders", "parcel")
        judge(admin, inside[36:], "orders", None)
        assert orders.check(2) == HEALTHY
        judge(admin, outside, "orders", "parcel")
        judge(admin, inside, "weather", "orders")
        assert orders.check(3) == HEALTHY
        assert orders.report(3)["routing"]["misroutes"] == {"candidate": 72, "stable": 60}

    def test_misroutes_roll_back_with_few_users(self, orders, admin):
        orders.roll_out(at=0, percent=50)
        intents = ("orders", "parcel") * 11
        inside = traffic(1, INSIDE[:6], "2", STEALS, intents)
        admin.send(*inside, *traffic(1, OUTSIDE[:6], intents=intents))
        assert orders.check(2) == SHIFT
        judge(admin, inside, "parcel", "parcel")
        assert orders.check(3) == ROLLED_BACK
        assert orders.report(3)["routing"]["misroutes"] == {"candidate": 66, "stable": 0}

    def test_after_full_a_change_in_the_mix_counts_only_with_verdicts(self, orders, admin):
        orders.register("4", risk="low", description="Orders and parcels")
        orders.roll_out(at=0, version="4", stage="full")
        admin.send(*traffic(-DAY, INSIDE), *(after := traffic(1, OUTSIDE, "4", STEALS)))
        assert orders.check(2) == ("healthy", "within_limit")
        judge(admin, after, "parcel", "parcel")
        assert orders.check(3) == ROLLED_BACK

    def test_a_large_project_is_sampled_by_side_and_read_less_often(self, orders, monkeypatch):
        monkeypatch.setattr(queries, "MAX_PER_GROUP", 90)
        monkeypatch.setattr(checks, "MANY_CALLS", 100)
        monkeypatch.setattr(checks, "_kept", {})
        monkeypatch.setattr(checks, "REUSE_US_PER_CALL", 200_000)
        canary(orders, inside=INSIDE[:25], outside=OUTSIDE)
        routing = orders.report(2.5)["routing"]
        assert (routing["status"], routing["users"], routing["baseline_users"]) == ("shifted", 25, 30)
        orders.member.send(*traffic(1, INSIDE[25:28], "2", STEALS))
        assert [orders.report(at)["routing"]["users"] for at in (2.9, 3.5)] == [25, 28]
