"""A name is masked in the copies and notes of its trace, and nothing else changes.

The name first arrives in free text. Only a later span shows it to be a name, under the key `recipient`.
`reviewer.call(trace_id)` is the span s1, a call to the skill "orders". `reviewer.wrong(trace_ids)` gives the
verdict that "parcel" was the right skill. `database()` is the whole relational database as text.
"""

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
REQUEST_WITH_NAME = f"track the parcel for {NAME}"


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
def remasking_removes_name(monkeypatch):
    """Finish the pending remasking, and return whether that removed the name from the relational database."""

    def run():
        assert NAME in database()
        finish_remasking(monkeypatch)
        return NAME.lower() not in database().lower()

    return run


def masks_as_m(text):
    return MASK.sub("M", text)


def test_a_suspects_reason_loses_the_name_in_a_comment(
    admin, reviewer, send_name_with_key, remasking_removes_name
):
    admin.send(reviewer.call("t"))
    reasons = [{"code": "feedback_comment", "comment": f"{NAME} here"}]
    reviewer.scan(choices.get(admin.project, "t", "s1") | {"reasons": reasons})
    send_name_with_key("t")
    assert remasking_removes_name()
    assert "“M here”" in masks_as_m(str(admin.get("suspects", week=reviewer.week)))


def test_a_runtimes_clock_may_be_ahead(admin, reviewer, send_name_with_key, remasking_removes_name):
    start = (clock.now() + timedelta(hours=3)).isoformat()
    admin.send(event("s1", "orders", trace_id="t", context=REQUEST_WITH_NAME, start_time=start))
    reviewer.wrong("t", make_case=True, note=NAME)
    quoting_reason = {"code": "similar_requests", "other": "parcel", "example": REQUEST_WITH_NAME}
    reviewer.scan({"trace_id": "another", "reasons": [quoting_reason]})
    send_name_with_key("t")
    assert remasking_removes_name()


def test_a_late_root_may_move_the_trace_to_an_earlier_hour(
    admin, reviewer, send_name_with_key, remasking_removes_name
):
    admin.send(reviewer.call("t", request=REQUEST_WITH_NAME, parent_span_id="r"))
    reviewer.wrong("t", make_case=True)
    send_name_with_key("t")
    admin.send(event("r", kind="agent", trace_id="t", start_time=reviewer.day(0.99).isoformat()))
    assert remasking_removes_name()


@pytest.mark.parametrize("judged_traces", ["t", "other t", "next"], ids=["own", "in a group", "next turn"])
@pytest.mark.parametrize("request_text", [REQUEST_WITH_NAME, "my delivery is lost"])
def test_a_note_loses_a_name_from_any_trace_that_it_is_about(
    admin, reviewer, send_name_with_key, remasking_removes_name, judged_traces, request_text
):
    admin.send(
        reviewer.call("other", day=0.5),
        reviewer.call("t", request=request_text, session_id="s"),
        reviewer.call("next", request="hurry", day=1.01, session_id="s"),
    )
    reviewer.wrong(judged_traces, make_case=True, note=f"{NAME} called us")
    Remasking.objects.all().delete()  # as if the note had been compared with its traces long ago
    send_name_with_key("t")
    assert remasking_removes_name()
    assert masks_as_m(admin.project.cases.get().note) == "M called us"


@pytest.mark.parametrize("feedback_time", ["before the key", "after the job"])
def test_feedback_loses_a_name_from_an_earlier_turn(
    admin, reviewer, send_name_with_key, remasking_removes_name, monkeypatch, feedback_time
):
    admin.send(
        reviewer.call("t", request=REQUEST_WITH_NAME, session_id="s"),
        reviewer.call("next", request="hurry", day=1.01, session_id="s"),
    )
    if feedback_time == "after the job":
        send_name_with_key("t")
        finish_remasking(monkeypatch)
    admin.post("feedback", {"trace_id": "next", "score": -1, "comment": f"{NAME} is unhappy"})
    if feedback_time == "before the key":
        Remasking.objects.all().delete()  # as if the comment had been compared with its traces long ago
        send_name_with_key("t")
    assert remasking_removes_name()
    assert masks_as_m(admin.project.feedback.get().comment) == "M is unhappy"


@pytest.mark.parametrize("note_source", ["verdict", "new case", "edit", "import"])
def test_a_note_that_is_typed_later_loses_the_name(
    admin, reviewer, send_name_with_key, monkeypatch, note_source
):
    admin.send(reviewer.call("t"))
    send_name_with_key("t")
    case = {"request": "where is it", "expected_skill": "parcel", "trace_id": "t"}
    if note_source == "edit":
        with clock.at(clock.now() - timedelta(hours=1)):
            case_id = admin.post("cases", case).json()["id"]
    finish_remasking(monkeypatch)
    note = {"note": f"{NAME} called us"}
    if note_source == "verdict":
        reviewer.wrong("t", **note)
    elif note_source == "new case":
        admin.post("cases", case | note)
    elif note_source == "edit":
        admin.post(f"cases/{case_id}", note, "patch")
    else:
        file = SimpleUploadedFile("cases.jsonl", json.dumps(case | note).encode())
        admin.api.post("/api/v1/cases/import", {"file": file})
    assert NAME in database()
    finish_remasking(monkeypatch)
    assert "M called us" in masks_as_m(database()) and NAME not in database()


def test_an_evals_results_lose_only_the_name(
    admin, reviewer, send_name_with_key, remasking_removes_name, model
):
    admin.post("router", {"kind": "openai", "url": model.url, "model": "m"}, "patch")
    admin.send(reviewer.call("t", request=REQUEST_WITH_NAME))
    reviewer.wrong("t", make_case=True, expected_params={"carrier": "DHL", "to": NAME})
    admin.post("cases", {"request": "pays late", "expected_skill": "refund"})
    for answer in ((400, {}, f"too long: {REQUEST_WITH_NAME}"), None):  # None restores normal answers
        model.always = answer
        admin.post("evals")
        worker.run_due()
    case = admin.project.cases.get(trace_id="t")
    reviewer.judge("", "wrong_skill", expected_skill="refund", case_id=case.pk, note=f"T-77, from {NAME}")
    send_name_with_key("t")
    assert remasking_removes_name()
    assert masks_as_m(admin.project.case_verdicts.get().note) == "T-77, from M"
    assert {masks_as_m(item.expected_params) for item in case.outcomes.all()} == {
        '{"carrier": "DHL", "to": "M"}'
    }
    errors = [item.after["error"] for item in Outcome.objects.filter(kind="error")]
    assert [masks_as_m(item) for item in errors] == ['HTTP 400: "too long: track the parcel for M"'] * 2


@pytest.mark.parametrize(
    ("undone_index", "remaining_case"), [(0, ("refund", "second")), (1, ("parcel", "first"))]
)
def test_cases_that_become_equal_keep_both_answers(
    admin, reviewer, send_name_with_key, remasking_removes_name, undone_index, remaining_case
):
    admin.send(
        reviewer.call("a", request=REQUEST_WITH_NAME),
        reviewer.call("b", request=REQUEST_WITH_NAME.replace(NAME, NAME.upper())),
    )
    verdicts = [
        reviewer.wrong("a", "parcel", make_case=True, note="first"),
        reviewer.wrong("b", "refund", make_case=True, note="second", expected_params={"reason": "late"}),
    ]
    send_name_with_key("a", "b")
    assert remasking_removes_name()
    case = admin.project.cases.get()
    assert (case.expected_skill, case.expected_params, case.note) == ("refund", '{"reason": "late"}', "first")
    audit_entries = admin.project.audit_entries.filter(actor="(server)", subject__startswith="case:")
    assert sorted(audit_entries.values_list("action", flat=True)) == ["case.changed", "case.deleted"]
    reviewer.undo(verdicts[undone_index])
    assert admin.project.cases.values_list("expected_skill", "note").get() == remaining_case


def test_an_old_export_joins_the_case_whose_history_was_masked(
    admin, reviewer, send_name_with_key, remasking_removes_name
):
    admin.send(
        reviewer.call("t", request=REQUEST_WITH_NAME, session_id="s"),
        reviewer.call("next", request="hurry", day=1.01, session_id="s"),
    )
    reviewer.wrong("next", make_case=True)
    fields = admin.project.cases.values("request", "history", "expected_skill", "trace_id").get()
    send_name_with_key("t")
    assert remasking_removes_name()
    file = SimpleUploadedFile("cases.jsonl", json.dumps(fields).encode())
    admin.api.post("/api/v1/cases/import", {"file": file})
    assert remasking_removes_name()
    assert admin.project.cases.count() == 1


def test_what_a_router_said_about_a_deleted_case_loses_the_name(
    admin, reviewer, send_name_with_key, remasking_removes_name, model
):
    admin.post("router", {"kind": "http", "url": model.url}, "patch")
    admin.send(reviewer.call("t", request=REQUEST_WITH_NAME))
    verdict = reviewer.wrong("t", make_case=True)
    for answer in (
        (400, {}, REQUEST_WITH_NAME),
        (200, {}, {"skill": "parcel", "params": {"q": REQUEST_WITH_NAME}}),
    ):
        model.always = answer
        admin.post("evals")
        worker.run_due()
    assert NAME in Answer.objects.get().params
    reviewer.undo(verdict)
    send_name_with_key("t")
    assert remasking_removes_name()


@pytest.mark.parametrize(
    "quoted_request", [REQUEST_WITH_NAME, f"a box for {NAME}"], ids=["as drafted", "reworded"]
)
def test_an_evaluated_draft_loses_the_name(
    admin, reviewer, send_name_with_key, remasking_removes_name, quoted_request
):
    admin.send(reviewer.call("t", request=REQUEST_WITH_NAME))
    reviewer.wrong("t")
    draft = admin.get("descriptions/parcel")["draft"].replace(REQUEST_WITH_NAME, quoted_request)
    assert quoted_request in draft
    run = admin.post("descriptions/parcel/evaluate", {"description": draft}).json()["id"]
    worker.run_due()
    send_name_with_key("t")
    assert remasking_removes_name()
    stored_description = admin.project.eval_runs.get(pk=run).new.tools["parcel"]["description"]
    assert masks_as_m(stored_description) == draft.replace(NAME, "M")


def test_the_job_waits_for_a_scan_that_may_have_read_the_name(
    admin, reviewer, send_name_with_key, remasking_removes_name, monkeypatch
):
    admin.send(reviewer.call("t", request="my delivery is lost"))
    period = {"start_us": reviewer.week.start_us, "end_us": reviewer.week.end_us}
    scan = admin.project.scans.create(**period, automatic=True)
    send_name_with_key("t")
    ten_minutes_later(monkeypatch)
    remasking.purge_unmasked()
    scan.delete()
    reviewer.scan({"trace_id": "t", "reasons": [{"code": "feedback_comment", "comment": NAME}]})
    assert remasking_removes_name()
