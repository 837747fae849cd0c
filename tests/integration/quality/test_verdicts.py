"""The review queue, and giving and undoing verdicts.

A `Reviewer` names calls by their trace ids, separated by spaces. By default a call went to `orders`, a
suspect's request is its trace id, and `wrong` says that `parcel` was the right skill.
"""

from datetime import timedelta

import pytest

from skillops import clock
from skillops.accounts.roles import Actor
from skillops.quality.evals import cases, worker
from skillops.quality.review import queue, verdicts
from skillops.quality.suspects import scans
from tests.support.review import Reviewer


@pytest.fixture
def ann(member):
    """A reviewer whose queue has a group of three calls, a single call, and a turn with no call."""
    ann = Reviewer(member("editor", "ann"))
    ann.scan(
        *({"trace_id": trace, "group": "a", "suggested_skill": "parcel"} for trace in ("a1", "a2", "a3")),
        {"trace_id": "b"},
        {"trace_id": "none", "skill": ""},
    )
    return ann


@pytest.fixture
def bob(member):
    return Reviewer(member("editor", "bob"))


def active_verdicts(reviewer, **query):
    """The verdicts that have not been undone, by trace id."""
    return {row["trace_id"]: row for row in reviewer.member.get("verdicts", **query)["results"]}


def test_a_filtered_queue_holds_only_the_suspects_of_that_agent_or_server(bob):
    sales = {"agent": "sales", "group": "a"}
    bob.scan(
        {"trace_id": "old", "group": "a"},
        {"trace_id": "crm", "server": "crm", **sales},
        {"trace_id": "also-sampled", "agent": "sales", "sampled": True},
        {"trace_id": "only-sampled", "agent": "sales", "sampled": True, "rank": None},
    )

    def queued(**query):
        return [[call["trace_id"] for call in item["calls"]] for item in bob.queue(**query)["results"]]

    assert queued(agent="sales") == [["crm"], ["also-sampled"]]
    assert queued(agent="sales", server="crm") == [["crm"]] and queued(agent="(none)") == [["old"]]
    assert [row["trace_id"] for row in bob.member.get("suspects", server="crm")["results"]] == ["crm"]
    assert bob.lease(agent="sales") == "crm"
    page = bob.member.page(f"review?week={bob.week}&agent=sales")
    assert "0 of 2 judged" in page and "cover all agents and servers" in page


def test_each_kind_records_what_was_expected(ann):
    ann.judge("a1", "correct")
    ann.wrong("a2", cause="description", note="太宽泛")
    ann.judge("a3", "no_skill", cause="routing")
    ann.judge("b", "wrong_params", expected_params={"id": 7}, cause="label")
    ann.judge("none", "correct")
    by_trace = active_verdicts(ann)
    assert [(row["kind"], row["expected_skill"], row["cause"]) for row in by_trace.values()] == [
        ("correct", "orders", None),
        ("wrong_skill", "parcel", "description"),
        ("no_skill", None, "routing"),
        ("wrong_params", "orders", "label"),
        ("correct", None, None),
    ]
    assert (by_trace["a2"]["note"], by_trace["a2"]["by"], by_trace["b"]["expected_params"]) == (
        "太宽泛",
        "ann",
        {"id": 7},
    )
    assert active_verdicts(ann, week=ann.week.shifted(1)) == {}


def test_refusals_name_their_cause_and_record_nothing(ann):
    for traces, kind, body, status, message in [
        ("b", "wrong", {}, 400, "not a valid choice"),
        ("b", "correct", {"cause": "fate"}, 400, "not a valid choice"),
        ("b", "wrong_skill", {}, 400, "Name the skill"),
        ("b", "wrong_skill", {"expected_skill": "orders"}, 400, "is the skill that was called"),
        ("b", "wrong_skill", {"expected_skill": "parcle"}, 400, "Did you mean parcel?"),
        ("b", "wrong_skill", {"expected_skill": "zzz"}, 400, "Register it first"),
        ("b", "correct", {"expected_skill": "parcel"}, 400, "Only the verdict wrong_skill"),
        ("b", "no_skill", {"expected_params": {"id": 1}}, 400, "no params are either"),
        ("b", "wrong_params", {"expected_params": "[1]"}, 400, "must be a JSON object"),
        ("b", "wrong_params", {"expected_params": {"id": "7" * 17_000}}, 400, "longer than 16000"),
        ("b none", "no_skill", {}, 400, "No skill was called here"),
        ("none", "wrong_params", {}, 400, "No skill was called here"),
        ("b lost", "correct", {}, 404, "“lost” has no call"),
        ("", "correct", {"calls": []}, 400, "covers 1 to 1000 calls"),
        ("", "correct", {"trace_id": "b"}, 400, "in one way"),
        ("b", "correct", {"case_id": 1}, 400, "in one way"),
        ("", "correct", {"case_id": 1}, 404, "not failing"),
        ("", "correct", {"case_id": 10**30}, 400, "less than"),
    ]:
        response = ann.post(traces, kind, **body)
        assert (response.status_code, message in response.json()["detail"]) == (status, True), response.json()
    assert active_verdicts(ann) == {}


def test_a_verdict_takes_any_spelling_of_a_trace_id_and_a_skill_known_only_from_traffic(ann):
    uuid = "0AF76519-16CD-43DD-8448-EB211C80319C"
    ann.member.send(ann.call(uuid), ann.call("other", "weather"))
    assert ann.wrong(f"{uuid} {uuid.lower()}", "weather")["calls"] == 1
    assert ann.post(uuid, "correct").status_code == 409
    [row] = active_verdicts(ann, trace_id=uuid).values()
    assert row["request"] == "where is my parcel"  # the default of `Reviewer.call`


def test_a_verdict_covers_a_group_or_part_of_it_and_the_item_keeps_its_place(ann):
    assert ann.wrong("a1 a3")["calls"] == 2
    group = ann.queue()["results"][0]
    assert (group["done"], group["request"], len(group["calls"])) == (False, "a2", 1)
    ann.judge("a2", "correct")
    review_queue = ann.queue()
    assert [item["done"] for item in review_queue["results"]] == [True, False, False]
    assert [verdict["kind"] for verdict in review_queue["results"][0]["verdicts"]] == [
        "wrong_skill",
        "correct",
    ]
    # `more` counts the groups that the queue leaves out.
    assert (review_queue["done"], review_queue["more"], ann.queue(groups=1)["more"]) == (1, 0, 2)


def test_the_second_reviewer_is_told_who_was_first_and_may_undo_it(ann, bob):
    first = ann.wrong("a1 a2")
    refusal = bob.post("a3 a2", "correct")
    assert refusal.status_code == 409
    assert refusal.json()["detail"].startswith("ann judged this first: Should have been parcel.")
    assert list(active_verdicts(ann)) == ["a1", "a2"]

    assert (bob.undo(first), bob.undo(first)) == (204, 404)
    assert bob.judge("a1 a2 a3", "correct")["calls"] == 3
    entry = ann.project.audit_entries.get(action="verdict.undone")
    assert entry.details == {"kind": "wrong_skill", "given_by": "ann", "calls": 2}


def test_a_lease_keeps_an_item_from_others_until_its_holder_moves_on_or_goes_away(ann, bob):
    assert (ann.lease(), bob.lease(), ann.lease()) == ("a1", "b", "a1")
    items = bob.queue()["results"]
    assert [item["held_by"] for item in items] == ["ann", None, None]
    assert (ann.lease(start=items[1]["key"]), bob.lease()) == ("none", "a1")
    bob.judge("a1 a2 a3 b", "correct")
    assert bob.lease() is None
    with clock.at(clock.now() + queue.LEASE_DURATION):
        assert bob.lease() == "none"


def test_undo_takes_back_the_case_that_a_verdict_made_or_corrected(ann):
    verdict = ann.wrong("a1 a2", expected_params='{"id":1}', make_case=True)
    assert list(ann.project.cases.values_list("pk", "request", "expected_params", "negative_for")) == [
        (verdict["case_id"], "a1", '{"id": 1}', "orders")
    ]
    ann.undo(verdict)
    assert not ann.project.cases.exists()

    case = cases.add(
        actor=Actor(ann.member.user, ann.project, "editor"), request="b", expected_skill="orders"
    )
    verdict = ann.wrong("b")
    assert verdict["case_id"] is None
    for _again in range(2):
        assert ann.member.post(f"verdicts/{verdict['batch']}/case").json()["case_id"] == case.pk
    assert ann.project.cases.get().expected_skill == "parcel"
    ann.undo(verdict)
    assert ann.project.cases.get().expected_skill == "orders"


@pytest.fixture
def failing_case(bob):
    """A case that expects `orders` but that the offline router sends to `parcel`, beside one that passes."""
    bob.release("orders", "1", "Look up the payment of an order")
    bob.release("parcel", "1", "Track a parcel delivery")
    actor = Actor(bob.member.user, bob.project, "editor")
    cases.add(actor=actor, request="payment of my order", expected_skill="orders")
    case = cases.add(actor=actor, request="track parcel delivery", expected_skill="orders")
    assert bob.member.post("evals").status_code == 202
    worker.run_due()
    return case


def test_a_failing_case_joins_the_queue_and_returns_a_week_after_it_is_confirmed(bob, failing_case):
    [item] = bob.queue()["results"]
    assert (item["source"], item["case_id"], item["skill"]) == ("case", failing_case.pk, "parcel")
    assert bob.member.get(f"review/queue/{item['key']}", week=bob.week)["suggested"]["skill"] == "orders"
    assert "The case is right" in bob.member.page("review", week=bob.week)
    bob.wrong("", "orders", case_id=failing_case.pk)
    assert bob.post("", "correct", case_id=failing_case.pk).status_code == 409
    assert "Should have been orders" in bob.member.page("review", week=bob.week, item=item["key"])
    assert bob.queue()["done"] == 1
    with clock.at(clock.now() + verdicts.CASE_REVIEW_INTERVAL + timedelta(seconds=1)):
        assert bob.lease() == "track parcel delivery"


def test_a_verdict_corrects_a_failing_cases_label_until_it_is_undone(bob, failing_case):
    verdict = bob.judge("", "wrong_params", case_id=failing_case.pk, expected_params='{"id":"8"}')
    failing_case.refresh_from_db()
    assert (verdict["cause"], failing_case.expected_skill, failing_case.expected_params) == (
        "label",
        "parcel",
        '{"id": "8"}',
    )
    assert bob.member.get("review/report")["cases_corrected"] == 1
    bob.undo(verdict)
    failing_case.refresh_from_db()
    assert (failing_case.expected_skill, failing_case.expected_params, bob.queue()["done"]) == (
        "orders",
        "",
        0,
    )


def test_a_suspect_shows_the_descriptions_live_at_its_time_and_a_sampled_call_shows_no_suggestion(bob):
    bob.release("orders", "1", "Look up the payment of an order")
    bob.release("parcel", "1", "Track a parcel delivery")
    bob.release("parcel", "2", "Track a parcel delivery abroad", day=3)
    bob.member.send(*(bob.call(f"t{n}", request="track my parcel delivery") for n in range(32)))
    bob.member.post("suspects/scan", {"week": str(bob.week)})
    scans.run_due()
    items = bob.queue()["results"]
    # Of the 32 calls, 30 are the random sample. The other 2 form one group of suspects.
    assert [(item["source"], len(item["calls"])) for item in items] == [("suspect", 2)] + [("sample", 1)] * 30
    suspect, sample = (bob.member.get(f"review/queue/{item['key']}", week=bob.week) for item in items[:2])
    assert suspect["reasons"] and suspect["chosen"]["description"] == "Look up the payment of an order"
    assert list(suspect["suggested"].values()) == ["parcel", "1", "Track a parcel delivery", "low"]
    assert (sample["suggested"], sample["reasons"]) == (None, [])


def test_viewers_only_read_and_other_projects_see_nothing(ann, member, make_project):
    verdict, viewer = ann.wrong("a1"), Reviewer(member("viewer"))
    assert len(viewer.queue()["results"]) == 3 and viewer.report()["judged"] == 1
    assert viewer.post("b", "correct").status_code == viewer.undo(verdict) == 403
    for path in ("review/lease", "review/report/send", f"verdicts/{verdict['batch']}/case"):
        assert viewer.member.post(path).status_code == 403
    stranger = Reviewer(member("editor", "eve", make_project()))
    assert stranger.post("b", "correct").status_code == stranger.undo(verdict) == 404
    assert active_verdicts(stranger) == {}


def test_a_turn_with_no_call_shows_what_the_agent_said_instead(admin):
    ann = Reviewer(admin)
    reply = {"action": "respond", "text": "It should come soon."}
    turn = ann.call("t1", kind="agent", next_decision=reply)
    admin.send(turn)
    ann.scan({"trace_id": "t1", "skill": ""}, {"trace_id": "expired", "skill": ""})
    keys = [item["key"] for item in ann.queue()["results"]]
    replies = [admin.get(f"review/queue/{key}", week=ann.week)["reply"] for key in keys]
    assert replies == ["It should come soon.", None]
    assert "It should come soon." in admin.page("review", week=ann.week)
