"""A name whose key arrives late is masked in the trace's copies and notes, and nothing else changes."""

import json
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from ingest.process import remasking
from skillops import clock
from skillops.masking.masks import MASK
from skillops.masking.models import Remasking
from skillops.quality.evals import worker
from skillops.quality.evals.models import Answer, Outcome
from skillops.quality.suspects import choices
from tests.support.members import event
from tests.support.retention import database, finish_remasking, ten_minutes_later
from tests.support.review import Reviewer

pytestmark = pytest.mark.slow

NAME = "Ottilie Brandt"
SAID = f"track the parcel for {NAME}"


@pytest.fixture
def reviewer(admin):
    reviewer = Reviewer(admin)
    reviewer.release("parcel", "1", "track a delivery")
    reviewer.release("refund", "1", "pays money back")
    return reviewer


@pytest.fixture
def send_name_with_key(admin):
    def send(*trace_ids):
        for trace_id in trace_ids:
            start = admin.calls(trace_id)["s1"]["start_time"]
            admin.send(event("key", "ship", trace_id=trace_id, params={"recipient": NAME}, start_time=start))

    return send


@pytest.fixture
def is_gone(monkeypatch):
    """Run the job, and say whether it has removed the name from the relational database."""

    def run():
        assert NAME in database()
        finish_remasking(monkeypatch)
        return NAME.lower() not in database().lower()

    return run


def shown(text):
    return MASK.sub("M", text)


def test_a_suspects_reason_loses_the_name_in_a_comment(admin, reviewer, send_name_with_key, is_gone):
    admin.send(reviewer.call("t"))
    reasons = [{"code": "feedback_comment", "comment": f"{NAME} here"}]
    reviewer.scan(choices.get(admin.project, "t", "s1") | {"reasons": reasons})
    send_name_with_key("t")
    assert is_gone()
    assert "“M here”" in shown(str(admin.get("suspects", week=reviewer.week)))


def test_a_runtimes_clock_may_be_ahead(admin, reviewer, send_name_with_key, is_gone):
    start = (clock.now() + timedelta(hours=3)).isoformat()
    admin.send(event("s1", "orders", trace_id="t", context=SAID, start_time=start))
    reviewer.wrong("t", make_case=True, note=NAME)
    quoting = {"code": "similar_requests", "other": "parcel", "example": SAID}
    reviewer.scan({"trace_id": "another", "reasons": [quoting]})
    send_name_with_key("t")
    assert is_gone()


def test_a_late_root_may_move_the_trace_to_an_earlier_hour(admin, reviewer, send_name_with_key, is_gone):
    admin.send(reviewer.call("t", request=SAID, parent_span_id="r"))
    reviewer.wrong("t", make_case=True)
    send_name_with_key("t")
    admin.send(event("r", kind="agent", trace_id="t", start_time=reviewer.day(0.99).isoformat()))
    assert is_gone()


@pytest.mark.parametrize("judged", ["t", "other t", "next"], ids=["own", "in a group", "next turn"])
@pytest.mark.parametrize("said", [SAID, "my delivery is lost"])
def test_a_note_loses_a_name_from_any_trace_that_it_is_about(
    admin, reviewer, send_name_with_key, is_gone, judged, said
):
    admin.send(
        reviewer.call("other", day=0.5),
        reviewer.call("t", request=said, session_id="s"),
        reviewer.call("next", request="hurry", day=1.01, session_id="s"),
    )
    reviewer.wrong(judged, make_case=True, note=f"{NAME} called us")
    Remasking.objects.all().delete()  # as if the note had been compared with its traces long ago
    send_name_with_key("t")
    assert is_gone()
    assert shown(admin.project.cases.get().note) == "M called us"


@pytest.mark.parametrize("sent", ["before the key", "after the job"])
def test_feedback_loses_a_name_from_an_earlier_turn(
    admin, reviewer, send_name_with_key, is_gone, monkeypatch, sent
):
    admin.send(
        reviewer.call("t", request=SAID, session_id="s"),
        reviewer.call("next", request="hurry", day=1.01, session_id="s"),
    )
    if sent == "after the job":
        send_name_with_key("t")
        finish_remasking(monkeypatch)
    admin.post("feedback", {"trace_id": "next", "score": -1, "comment": f"{NAME} is unhappy"})
    if sent == "before the key":
        Remasking.objects.all().delete()  # as if the comment had been compared with its traces long ago
        send_name_with_key("t")
    assert is_gone()
    assert shown(admin.project.feedback.get().comment) == "M is unhappy"


@pytest.mark.parametrize("how", ["verdict", "new case", "edit", "import"])
def test_a_note_that_is_typed_later_loses_the_name(admin, reviewer, send_name_with_key, monkeypatch, how):
    admin.send(reviewer.call("t"))
    send_name_with_key("t")
    case = {"request": "where is it", "expected_skill": "parcel", "trace_id": "t"}
    if how == "edit":
        with clock.at(clock.now() - timedelta(hours=1)):
            number = admin.post("cases", case).json()["id"]
    finish_remasking(monkeypatch)
    note = {"note": f"{NAME} called us"}
    if how == "verdict":
        reviewer.wrong("t", **note)
    elif how == "new case":
        admin.post("cases", case | note)
    elif how == "edit":
        admin.post(f"cases/{number}", note, "patch")
    else:
        file = SimpleUploadedFile("cases.jsonl", json.dumps(case | note).encode())
        admin.api.post("/api/v1/cases/import", {"file": file})
    assert NAME in database()
    finish_remasking(monkeypatch)
    assert "M called us" in shown(database()) and NAME not in database()


def test_an_evals_results_lose_only_the_name(admin, reviewer, send_name_with_key, is_gone, model):
    admin.post("router", {"kind": "openai", "url": model.url, "model": "m"}, "patch")
    admin.send(reviewer.call("t", request=SAID))
    reviewer.wrong("t", make_case=True, expected_params={"carrier": "DHL", "to": NAME})
    admin.post("cases", {"request": "pays late", "expected_skill": "refund"})
    for answer in ((400, {}, f"too long: {SAID}"), None):
        model.always = answer
        admin.post("evals")
        worker.run_due()
    case = admin.project.cases.get(trace_id="t")
    reviewer.judge("", "wrong_skill", expected_skill="refund", case_id=case.pk, note=f"T-77, from {NAME}")
    send_name_with_key("t")
    assert is_gone()
    assert shown(admin.project.case_verdicts.get().note) == "T-77, from M"
    assert {shown(one.expected_params) for one in case.outcomes.all()} == {'{"carrier": "DHL", "to": "M"}'}
    errors = [one.after["error"] for one in Outcome.objects.filter(kind="error")]
    assert [shown(one) for one in errors] == ['HTTP 400: "too long: track the parcel for M"'] * 2


@pytest.mark.parametrize(("undone", "left"), [(0, ("refund", "second")), (1, ("parcel", "first"))])
def test_cases_that_become_equal_keep_both_answers(
    admin, reviewer, send_name_with_key, is_gone, undone, left
):
    admin.send(reviewer.call("a", request=SAID), reviewer.call("b", request=SAID.replace(NAME, NAME.upper())))
    verdicts = [
        reviewer.wrong("a", "parcel", make_case=True, note="first"),
        reviewer.wrong("b", "refund", make_case=True, note="second", expected_params={"reason": "late"}),
    ]
    send_name_with_key("a", "b")
    assert is_gone()
    case = admin.project.cases.get()
    assert (case.expected_skill, case.expected_params, case.note) == ("refund", '{"reason": "late"}', "first")
    logged = admin.project.audit_entries.filter(actor="(server)", subject__startswith="case:")
    assert sorted(logged.values_list("action", flat=True)) == ["case.changed", "case.deleted"]
    reviewer.undo(verdicts[undone])
    assert admin.project.cases.values_list("expected_skill", "note").get() == left


def test_an_old_export_joins_the_case_whose_history_was_masked(admin, reviewer, send_name_with_key, is_gone):
    admin.send(
        reviewer.call("t", request=SAID, session_id="s"),
        reviewer.call("next", request="hurry", day=1.01, session_id="s"),
    )
    reviewer.wrong("next", make_case=True)
    fields = admin.project.cases.values("request", "history", "expected_skill", "trace_id").get()
    send_name_with_key("t")
    assert is_gone()
    file = SimpleUploadedFile("cases.jsonl", json.dumps(fields).encode())
    admin.api.post("/api/v1/cases/import", {"file": file})
    assert is_gone()
    assert admin.project.cases.count() == 1


def test_what_a_router_said_about_a_deleted_case_loses_the_name(
    admin, reviewer, send_name_with_key, is_gone, model
):
    admin.post("router", {"kind": "http", "url": model.url}, "patch")
    admin.send(reviewer.call("t", request=SAID))
    verdict = reviewer.wrong("t", make_case=True)
    for answer in ((400, {}, SAID), (200, {}, {"skill": "parcel", "params": {"q": SAID}})):
        model.always = answer
        admin.post("evals")
        worker.run_due()
    assert NAME in Answer.objects.get().params
    reviewer.undo(verdict)
    send_name_with_key("t")
    assert is_gone()


@pytest.mark.parametrize("quoted", [SAID, f"a box for {NAME}"], ids=["as drafted", "reworded"])
def test_an_evaluated_draft_loses_the_name(admin, reviewer, send_name_with_key, is_gone, quoted):
    admin.send(reviewer.call("t", request=SAID))
    reviewer.wrong("t")
    draft = admin.get("descriptions/parcel")["draft"].replace(SAID, quoted)
    assert quoted in draft
    run = admin.post("descriptions/parcel/evaluate", {"description": draft}).json()["id"]
    worker.run_due()
    send_name_with_key("t")
    assert is_gone()
    kept = admin.project.eval_runs.get(pk=run).new.tools["parcel"]["description"]
    assert shown(kept) == draft.replace(NAME, "M")


def test_the_job_waits_for_a_scan_that_may_have_read_the_name(
    admin, reviewer, send_name_with_key, is_gone, monkeypatch
):
    admin.send(reviewer.call("t", request="my delivery is lost"))
    period = {"start_us": reviewer.week.start_us, "end_us": reviewer.week.end_us}
    scan = admin.project.scans.create(**period, automatic=True)
    send_name_with_key("t")
    ten_minutes_later(monkeypatch)
    remasking.purge_unmasked()
    scan.delete()
    reviewer.scan({"trace_id": "t", "reasons": [{"code": "feedback_comment", "comment": NAME}]})
    assert is_gone()
