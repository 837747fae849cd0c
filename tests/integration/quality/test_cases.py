"""Adding, importing, exporting and masking eval cases."""

import csv
import io
import json
import re
from datetime import date

import pytest

from skillops.masking.masks import MASK
from skillops.quality.evals import case_fields, cases
from tests.support.cases import add, upload
from tests.support.governance import GovernedSkill
from tests.support.members import event
from tests.support.workbooks import xlsx

HISTORY = [{"role": "user", "content": "我要退款"}, {"role": "assistant", "content": "确认退款吗？"}]


def listed_cases(member, **query):
    """Each case's request and expected skill, oldest first."""
    return [(row["request"], row["expected_skill"]) for row in member.get("cases", **query)["results"]][::-1]


def test_cases_are_added_once_edited_listed_by_skill_and_audited(admin):
    first = add(admin, "快递到哪了", "parcel", negative_for="order", expected_params={"id": 7})
    add(admin, "hello")
    assert add(admin, " 快递到哪了\r\n", "parcel", negative_for="order", expected_params='{"id":7}') == first
    assert admin.post("cases", {"request": "快递到哪了", "expected_skill": "order"}).status_code == 409
    add(admin, "快递到哪了", "refund", history=HISTORY)

    assert (
        listed_cases(admin, skill="order")
        == listed_cases(admin, kind="negative")
        == [("快递到哪了", "parcel")]
    )
    assert listed_cases(admin, kind="none") == listed_cases(admin, q="HELL") == [("hello", None)]
    sets = {row["skill"]: (row["positive"], row["negative"]) for row in admin.get("cases/sets")["results"]}
    assert sets == {"order": (0, 1), "parcel": (1, 0), "refund": (1, 0)}

    edited = admin.post(f"cases/{first['id']}", {"request": "my secret parcel"}, "patch").json()
    assert edited == first | {"request": "my secret parcel"}
    assert admin.post(f"cases/{first['id']}", method="delete").status_code == 204
    log = admin.get("audit", subject=f"case:{first['id']}")["results"]
    assert [entry["action"] for entry in log] == ["case.deleted", "case.changed", "case.added"]
    assert "secret" not in json.dumps(log)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"request": " "}, "request"),
        ({"request": "x" * 16_001}, "longer than 16000"),
        ({"expected_params": "[1]"}, "JSON object"),
        ({"expected_skill": None, "expected_params": {"a": 1}}, "need an expected skill"),
        ({"negative_for": "a"}, "both expected and kept away"),
        ({"candidates": ["b"]}, "not among the candidates"),
        ({"history": [{"role": "tool", "content": "x"}]}, "user or assistant"),
        ({"history": "[{"}, "not the JSON"),
    ],
)
def test_an_invalid_case_is_refused_with_the_reason(admin, fields, message):
    response = admin.post("cases", {"request": "r", "expected_skill": "a"} | fields)
    assert (response.status_code, message in response.json()["detail"]) == (400, True), response.content


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_an_export_reads_back_the_same_in_another_project(admin, member, make_project, extension):
    # `add` takes the request and the expected skill. This skill is really named "none".
    add(admin, '=SUM(A1), "quoted"\n第二行', "none", expected_params='{"n": 12345678901234567890.10}')
    add(admin, "好的", "退款", history=HISTORY, candidates=["退款", "b"], negative_for="b", user_id="007")
    add(admin, "'tis nothing", note="-")
    exported = admin.api.get(f"/api/v1/cases.{extension}").content
    outsider = member("editor", project=make_project())

    assert upload(outsider, exported).json()["added"] == 3
    assert upload(outsider, exported).json()["unchanged"] == 3
    second_export = outsider.api.get(f"/api/v1/cases.{extension}").content
    case_id = re.compile(rb'"c\d+-')  # starts each row's revision, and differs between projects
    assert case_id.sub(b"", second_export) == case_id.sub(b"", exported)
    stored = [list(user.project.cases.values_list(*case_fields.FIELDS)) for user in (admin, outsider)]
    assert stored[0] == stored[1]
    # A CSV file starts with a byte order mark, and escapes formulas.
    assert extension == "jsonl" or (exported.startswith(b"\xef\xbb\xbf") and b"\"'=SUM" in exported)


@pytest.mark.parametrize(
    "content",
    [
        "request,expected_skill\n查快递,parcel\n你好,\n",
        "\ufeffRequest;Expected Skill;\r\n查快递;parcel;\r\n;;\r\n你好;none;\r\n",
        "第 52 周用例\n\n问题\t期望技能\t负责组\n查快递\t parcel \t物流\n你好\t无\t\n",
        "请求,期望,不应调用\n查快递,parcel,\n你好,无技能,\n",
        '{"request": "查快递", "expected_skill": "parcel"}\r\n\r\n{"query": "你好", "skill": null}',
    ],
)
def test_files_as_people_save_them_give_the_same_cases(admin, content):
    assert upload(admin, content).json()["unregistered"] == ["parcel"]
    assert listed_cases(admin) == [("查快递", "parcel"), ("你好", None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("request,expected_skill\na,x\nb, or c,x\n", "Line 3: The row has 3 cells"),
        ("request,expected_skill\na,x\na,y\n", "Line 3, expected_skill: Line 2 has the same request"),
        ('request,expected_skill\na,x\n"b,x\n', "Line 3: Check the quotation marks"),
        ("request,expected_skill\n查快递,x\n".encode("gbk"), "not UTF-8"),
        ("text,label\na,x\n", "No header"),
        ('{"request": "a", "expected_skill": "x"}\n{"request": "b"}', "Line 2, expected_skill"),
        ('[{"request": "a", "expected_skill": "x"}]', "one object a line"),
        ("request,expected_skill\n", "no cases"),
        ('"Week 52\n\nrequest,expected_skill\na\n', "Line 4: The row has 1 cells"),
        (b"PK\x03\x04 cut off", "not a readable .xlsx"),
    ],
)
def test_a_file_with_an_error_names_it_and_changes_nothing(admin, content, message):
    assert message in upload(admin, content).json()["detail"]
    assert listed_cases(admin) == []


def test_a_workbook_is_read_as_it_is_shown(admin):
    content = xlsx(
        ["第 52 周用例"],
        [],
        [None, "问题", "用户ID", "期望技能", "备注", "Reviewed"],
        [None, "查快递_x000D_\n单号 7", 7, "parcel", 1.5, date(2026, 1, 2)],
        [None, "快递到哪了"],
        [None, 10086],
        formats={"C4": "000"},
        merged=["D4:D5"],
        other=["read me"],  # the only row of a second sheet
    )
    detail = upload(admin, content).json()["detail"]
    assert "Only the sheet Sheet was read." in detail and "Columns that were not read: Reviewed." in detail
    assert listed_cases(admin) == [("查快递\n单号 7", "parcel"), ("快递到哪了", "parcel"), ("10086", None)]
    assert admin.project.cases.values_list("user_id", "note").earliest("id") == ("007", "1.5")


def test_a_workbooks_headers_headings_numbering_and_remarks_are_not_cases(admin):
    content = xlsx(
        ["序号", "用户问题（必填）", "期望技能*", "其他"],
        [None, None, None, "备注"],
        [None, "物流类"],
        [1, "快递到哪了", "parcel", None, None, "待确认"],
        ["订单类"],
        [2, "付款了吗", "order"],
        [3],
        merged=["A1:A2", "B1:B2", "C1:C2", "B3:D3", "A5:D5"],
    )
    assert "Headings that were skipped: 2." in upload(admin, content).json()["detail"]
    assert listed_cases(admin) == [("快递到哪了", "parcel"), ("付款了吗", "order")]


def test_unused_numbered_rows_are_skipped_and_empty_skills_are_counted(admin):
    detail = upload(admin, "no.,request,expected_skill\n1,a,x\n2,b,\n3,c,none\n4,,\n").json()["detail"]
    assert "Rows with an empty expected skill, read as “no skill”: 1." in detail
    assert listed_cases(admin) == [("a", "x"), ("b", None), ("c", None)]


def test_an_export_that_is_saved_as_a_workbook_changes_nothing(admin):
    add(admin, "=SUM(A1)", "none", expected_params={"n": 1}, history=HISTORY, user_id="007")
    exported = admin.api.get("/api/v1/cases.csv").content.decode("utf-8-sig")
    result = upload(admin, xlsx(*csv.reader(io.StringIO(exported)))).json()
    assert (result["added"], result["changed"], result["unchanged"]) == (0, 0, 1)
    assert 'accept=".xlsx,' in admin.page("cases")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([["a", "x", 123456789012345678]], {}, "Line 2, user_id"),
        ([["a", "x"], [date(2026, 3, 4), "x"]], {}, "Line 3, request"),
        ([["a", "=A1"]], {}, "Line 2, expected_skill: '=A1'"),
        ([["a", "x"]], {"other": ["request", "expected_skill"]}, "Several sheets"),
        ([], {}, "no cases"),
    ],
)
def test_a_workbook_with_an_error_names_it_and_changes_nothing(admin, rows, options, message):
    response = upload(admin, xlsx(["request", "expected_skill", "user_id"], *rows, **options))
    assert (response.status_code, message in response.json()["detail"]) == (400, True), response.content
    assert listed_cases(admin) == []


def test_an_import_updates_only_its_columns_and_respects_the_limit(admin, monkeypatch):
    case = add(admin, "a", "x", note="keep me")
    assert upload(admin, "request,expected_skill\na,y\n").json()["changed"] == 1
    assert admin.get(f"cases/{case['id']}") == case | {"expected_skill": "y"}
    monkeypatch.setattr(cases, "MAX_CASES", 2)
    assert upload(admin, "request,expected_skill\nb,y\nc,y\n").status_code == 413


def test_a_team_labels_a_sample_and_is_offered_similar_requests(admin, member):
    GovernedSkill(admin, "parcel").register("1", "low")
    requests = [
        "where is my parcel today",
        "where is my parcel now",
        "where is my parcel now",
        "pay the bill",
    ]
    requests += ["Hi, where is my parcel today? Thanks"]
    # Unrelated requests, so that there are more than the sample of 100.
    requests += [f"topic {a}{b}" for a in "abcdefghijk" for b in "abcdefghij"]
    admin.send(
        *(event("s", "order", trace_id=f"t{n}", at=n, context=text) for n, text in enumerate(requests))
    )
    assert "Label 100 real requests" in admin.page("cases")
    sample = admin.get("cases/sample")["results"]
    assert len({row["request"] for row in sample}) == 100

    admin.post("cases/sample", sample[0] | {"expected_skill": None})
    assert admin.get("cases/sample")["results"] == sample[1:]
    assert sample[1]["request"] in admin.page("cases/sample")
    admin.project.cases.all().delete()

    label = {"trace_id": "t0", "span_id": "s", "expected_skill": "parcle"}
    assert "Did you mean parcel?" in admin.post("cases/sample", label).json()["detail"]
    case = admin.post("cases/sample", label | {"expected_skill": "parcel"}).json()
    similar = admin.get(f"cases/{case['id']}/similar")["results"]
    assert [row["request"] for row in similar] == ["where is my parcel now"]
    assert "where is my parcel now" in member("viewer").page("cases", case=case["id"])
    [added] = admin.post(f"cases/{case['id']}/similar", {"calls": similar}).json()["results"]
    assert (added["expected_skill"], added["negative_for"]) == ("parcel", "order")
    assert admin.get(f"cases/{case['id']}/similar")["results"] == []


def test_a_case_needs_no_trace_and_its_text_is_escaped_on_the_page(admin):
    case = add(admin, "<img src=x>", "a", trace_id="expired", note="</textarea><b>")
    html = admin.page("cases", case=case["id"])
    assert "&lt;img src=x&gt;" in html
    assert "<img src=x>" not in html
    assert "</textarea><b>" not in html
    for query in ({"case": "x"}, {"kind": "odd"}, {"q": "\0"}):
        assert admin.browser.get(admin.url("cases"), query).status_code == 400


def test_cases_without_a_live_skill_are_not_evaluated_and_do_not_fail(admin):
    add(admin, "a", "unheard_of")
    run = admin.post("evals").json()
    assert (run["result"], admin.get("review/queue")["results"]) == ("not_evaluated", [])
    assert "No skill is live" in admin.page(f"evals/{run['id']}")


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_importing_an_old_export_keeps_later_edits_and_refuses_clashing_ones(admin, extension):
    parcel_case, refund_case = add(admin, "查快递", "order", note="first"), add(admin, "退款", "pay")
    exported = admin.api.get(f"/api/v1/cases.{extension}").content.decode()
    admin.post(f"cases/{parcel_case['id']}", {"expected_skill": "parcel"}, "patch")

    result = upload(admin, exported.replace('"first"', '"second"').replace('"pay"', '"refund"')).json()
    assert (result["changed"], result["kept"], "keep those edits" in result["detail"]) == (
        2,
        [parcel_case["id"]],
        True,
    )
    assert admin.get(f"cases/{parcel_case['id']}") == parcel_case | {
        "expected_skill": "parcel",
        "note": "second",
    }
    assert admin.get(f"cases/{refund_case['id']}")["expected_skill"] == "refund"

    clashing_export = exported.replace('"order"', '"track"')
    refusal = upload(admin, clashing_export)
    assert (refusal.status_code, 'now has "parcel"' in refusal.json()["detail"]) == (409, True)
    assert listed_cases(admin) == [("查快递", "parcel"), ("退款", "refund")]
    # With its revisions emptied, the file overwrites the later edits.
    assert upload(admin, re.sub(r'"c\d+-[^"]+"', '""', clashing_export)).status_code == 200
    assert listed_cases(admin) == [("查快递", "track"), ("退款", "pay")]


def test_a_typed_case_loses_api_keys_and_its_note_is_masked_but_other_values_stay(admin):
    key = "sk-proj-4f9Qx7Lm2Zr8Tb1Vc6Yd3Kp0"
    fields = {
        "request": f"用 {key} 给 13800138000 买 ETH",
        "expected_skill": "buy",
        "expected_params": {"auth": key, "phone": "13800138000", "token": "ETH"},
        "history": [{"role": "user", "content": key}],
        "note": "客户电话 13900139000",
    }
    case = admin.post("cases", fields).json()
    [mask] = MASK.findall(case["request"])
    assert case["request"] == f"用 {mask} 给 13800138000 买 ETH"
    assert case["expected_params"] == fields["expected_params"] | {"auth": mask}
    assert (case["history"][0]["content"], MASK.sub("M", case["note"])) == (mask, "客户电话 M")
    assert upload(admin, json.dumps(fields)).json()["unchanged"] == 1
    assert admin.post(f"cases/{case['id']}", fields, "patch").json() == case

    admin.post("masking", {"enabled": False}, "patch")
    assert admin.post("cases", fields).json()["request"] == fields["request"]


@pytest.mark.parametrize("api_keys_on", [True, False])
def test_a_typed_or_imported_case_is_masked_by_the_projects_patterns(admin, api_keys_on):
    admin.post("masking", {"patterns": [r"工号(\d+)"], "rules": {"api_keys": api_keys_on}}, "patch")
    fields = {
        "request": "查工号204817的 3 月考勤",
        "expected_skill": "attendance",
        "expected_params": {"staff": 204817, "query": "工号204817", "month": 3},
        "history": [{"role": "user", "content": "我是工号204817"}],
    }
    case = admin.post("cases", fields).json()
    [mask] = MASK.findall(case["request"])
    assert (case["request"], case["history"][0]["content"]) == (f"查工号{mask}的 3 月考勤", f"我是工号{mask}")
    assert case["expected_params"] == {"staff": mask, "query": f"工号{mask}", "month": 3}
    assert admin.post(f"cases/{case['id']}", fields, "patch").json() == case
    for escaped in (False, True):
        assert upload(admin, json.dumps(fields, ensure_ascii=escaped)).status_code == 200
        [imported] = admin.get("cases")["results"]
        assert all(imported[name] == case[name] for name in fields)


def test_a_verdict_gives_its_params_the_masks_of_its_request_and_masks_its_note(admin):
    admin.send(event("s", "order", trace_id="t", context="I am Mia, on 138-0013-8000"))
    params = {"to": 13800138000, "first_name": "Mia"}
    verdict = {"trace_id": "t", "span_id": "s", "kind": "wrong_params", "note": "call 13800138000"}
    stored_verdict = admin.post("verdicts", verdict | {"expected_params": params, "make_case": True}).json()
    case = admin.get(f"cases/{stored_verdict['case_id']}")
    [mask] = MASK.findall(case["request"])
    assert (stored_verdict["note"], case["expected_params"]) == (f"call {mask}", params | {"to": mask})
    assert "13800138000" not in repr(list(admin.project.verdicts.values()))
