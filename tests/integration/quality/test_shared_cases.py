"""A case that several verdicts, editors or users have contributed to."""

import html
import json
import re

import pytest

from tests.support.cases import add, upload
from tests.support.retention import fast_clickhouse_cleanup, finish, in_process  # noqa: F401
from tests.support.review import Reviewer

REQUEST = "我的快递到哪了"


@pytest.fixture
def ann(admin):
    """A reviewer whose queue has one request from three users, each routed to `orders`.

    Each trace is named after its user.
    """
    ann = Reviewer(admin)
    choice_fields = {"request": REQUEST, "suggested_skill": "parcel"}
    ann.scan(*({"trace_id": user, "user_id": user, **choice_fields} for user in ("u1", "u2", "u3")))
    return ann


def judge(ann, user, expected="parcel", **body):
    """Judge the user's call to be a mis-route, and make a case whose expected params name that user."""
    return ann.wrong(user, expected, make_case=True, **{"expected_params": {"id": user}} | body)


def edit(member, case_id, **body):
    return member.post(f"cases/{case_id}", body, "patch")


def case_values(member, *fields):
    """These fields of each case, as the API lists them."""
    return [tuple(case[name] for name in fields) for case in member.get("cases")["results"]]


def erase(admin, user_id):
    job = admin.post("erasures", {"user_id": user_id}).json()
    finish(admin.project)
    return admin.get(f"erasures/{job['id']}")


@pytest.mark.parametrize(("undone_user", "kept_user"), [("u1", "u2"), ("u2", "u1")])
def test_a_case_lasts_until_the_last_of_its_verdicts_is_undone(ann, admin, undone_user, kept_user):
    verdict_by_user = {user: judge(ann, user, note=user) for user in ("u1", "u2")}
    assert verdict_by_user["u1"]["case_id"] == verdict_by_user["u2"]["case_id"]
    ann.undo(verdict_by_user[undone_user])
    assert case_values(admin, "user_id", "expected_params", "note") == [
        (kept_user, {"id": kept_user}, kept_user)
    ]
    ann.undo(verdict_by_user[kept_user])
    assert case_values(admin) == []


@pytest.mark.parametrize(
    "contribute",
    [
        lambda bob, case: edit(bob, case, note="keep"),
        lambda bob, case: edit(bob, case, request="查快递"),
        lambda bob, case: add(bob, REQUEST, "parcel", negative_for="orders", expected_params={"id": "u1"}),
        lambda bob, case: upload(bob, bob.api.get("/api/v1/cases.csv").content),
    ],
)
def test_undo_keeps_a_case_that_someone_edited_or_also_made(ann, member, contribute):
    verdict, bob = judge(ann, "u1"), member("editor")
    contribute(bob, verdict["case_id"])
    before = case_values(bob, "request", "expected_skill", "note")
    assert ann.undo(verdict) == 204
    assert case_values(bob, "request", "expected_skill", "note") == before != []
    assert case_values(bob, "expected_params", "negative_for") == [({"id": "u1"}, "orders")]


def test_undo_restores_the_answer_beside_an_edited_note_but_not_over_an_edited_answer(ann, admin):
    case = add(admin, REQUEST, "orders", expected_params={"id": 0})["id"]
    verdict = judge(ann, "u1")
    edit(admin, case, note="mine")
    ann.undo(verdict)
    assert case_values(admin, "expected_skill", "expected_params", "note") == [("orders", {"id": 0}, "mine")]
    verdict = judge(ann, "u1")
    edit(admin, case, expected_params={"id": 5})
    ann.undo(verdict)
    assert case_values(admin, "expected_skill", "expected_params") == [("parcel", {"id": 5})]


def test_undo_takes_back_the_similar_cases_of_the_reviewer_but_not_of_a_colleague(admin, member):
    ann = Reviewer(admin)
    admin.send(*(ann.call(word, request=f"my parcel {word}") for word in ("one", "two", "three")))
    verdict = ann.judge("one", "no_skill", make_case=True)
    for editor, trace in ((admin, "two"), (member("editor"), "three")):
        editor.post(f"cases/{verdict['case_id']}/similar", {"calls": [{"trace_id": trace, "span_id": "s1"}]})
    assert admin.get(f"verdicts/{verdict['batch']}")["case_id"] == verdict["case_id"]
    ann.undo(verdict)
    assert case_values(admin, "request") == [("my parcel three",)]


def test_two_edits_merge_unless_they_clash(admin, member):
    bob, opened_case = member("editor"), add(admin, "track 7", "orders", expected_params={"id": 7})
    form = {name: opened_case[name] for name in ("request", "expected_skill", "expected_params", "note")}

    def save(editor, **changes):
        return edit(editor, opened_case["id"], **form | changes, base=opened_case)

    assert save(bob, expected_skill="parcel").status_code == 200
    assert save(admin, note="第一行\r\n第二行").status_code == 200
    for clash in ({"expected_skill": "refund"}, {"expected_params": {"id": 8}}):
        refusal = save(admin, request="lost", **clash)
        assert refusal.status_code == 409 and 'expected_skill: "parcel"' in refusal.json()["detail"]
    assert save(admin, expected_skill="parcel").status_code == 200
    assert admin.post(f"cases/{opened_case['id']}", {"base": opened_case}, "delete").status_code == 409
    assert case_values(admin, "request", "expected_skill", "note") == [
        ("track 7", "parcel", "第一行\n第二行")
    ]
    assert edit(admin, opened_case["id"], base=[1]).status_code == 400


def test_the_form_sends_the_case_as_it_was_opened(admin):
    case = add(
        admin, 'a "b"\n<c>', "orders", history=[{"role": "user", "content": "你好"}], candidates=["orders"]
    )
    base = html.unescape(re.search('name="base" value="(.*?)"', admin.page("cases", case=case["id"]))[1])
    edit(admin, case["id"], request="theirs", history=[])
    form = {"request": 'a "b"\r\n<c>', "history": json.dumps(case["history"]), "note": "mine", "base": base}
    assert edit(admin, case["id"], **form).status_code == 200
    assert case_values(admin, "request", "history", "note") == [("theirs", [], "mine")]


def test_what_an_editor_removes_is_not_kept_and_params_are_not_logged(admin):
    case = add(admin, "a", "orders", expected_params={"tel": "secret"}, note="secret")
    edit(admin, case["id"], expected_params={"tel": "other"}, note="")
    assert "secret" not in str(list(admin.project.cases.get().contributions.values()))
    assert admin.get("audit", action="case.changed")["results"][0]["details"] == {
        "edited": ["note", "expected_params"]
    }


@pytest.mark.usefixtures("in_process")
class TestErasure:
    def test_the_case_is_deleted_when_its_last_user_is_erased(self, ann, admin):
        for user in ("u1", "u2", "u3"):
            judge(ann, user)
        job = erase(admin, "u3")
        # No case is deleted, and one loses the user's part.
        assert (job["cases"], job["redacted"]) == (0, 1)
        assert case_values(admin, "user_id", "expected_params") == [("u1", {"id": "u2"})]
        erase(admin, "u1")
        assert case_values(admin, "user_id", "expected_params") == [("u2", {"id": "u2"})]
        assert (erase(admin, "u2")["cases"], case_values(admin)) == (1, [])

    def test_the_teams_own_case_stays_without_the_users_params(self, ann, admin):
        case = add(admin, REQUEST, "parcel", expected_params={"id": 0}, note="ours")
        judge(ann, "u1")
        erase(admin, "u1")
        assert admin.get(f"cases/{case['id']}") == case

    def test_no_edit_undo_or_import_hides_a_case_from_its_users_erasure(self, ann, admin):
        verdict = judge(ann, "u1")
        edit(admin, verdict["case_id"], user_id="", trace_id="")
        upload(admin, f"request,expected_skill\n{REQUEST},parcel\n")
        ann.undo(verdict)
        edit(admin, add(admin, "named later", "parcel")["id"], user_id="u1")
        add(admin, "named by a file", "parcel")
        upload(admin, "request,expected_skill,user_id\nnamed by a file,parcel,u1\npasted,parcel,u1\u200b\n")
        assert (erase(admin, "u1")["cases"], case_values(admin)) == (4, [])

    def test_params_that_an_edit_or_an_export_copied_are_erased_too(self, ann, admin):
        case = judge(ann, "u1")["case_id"]
        judge(ann, "u2")
        upload(admin, admin.api.get("/api/v1/cases.csv").content)
        edit(admin, case, negative_for="refund", note="u2 says so")
        erase(admin, "u2")
        assert case_values(admin, "expected_params", "negative_for", "note") == [({"id": "u1"}, "refund", "")]

    def test_rows_of_a_file_may_name_several_users_for_one_request(self, admin):
        upload(admin, "request,expected_skill,user_id,note\nhi,,u1,first\nhi,,u2,second\n")
        erase(admin, "u1")
        assert case_values(admin, "user_id", "note") == [("u2", "second")]
