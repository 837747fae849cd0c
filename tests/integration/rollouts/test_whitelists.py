"""Parsing lists of user ids from text and files, and previewing what saving one would do."""

import io
import json
import zipfile
from datetime import date

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given, settings
from hypothesis import strategies as st

from skillops.accounts.models import AuditEntry
from skillops.core.errors import InvalidRequest, TooLarge
from skillops.rollouts.whitelists import id_lists
from skillops.rollouts.whitelists.cells import MAX_IDS
from tests.support.governance import GovernedSkill
from tests.support.members import event
from tests.support.workbooks import xlsx

IDS = ["007", "u2", "张三"]


def ids_in(source, **options):
    return id_lists.parse(source, **options).ids


def upload(content, name="ids.csv"):
    return SimpleUploadedFile(name, content.encode() if isinstance(content, str) else content)


def workbook(*rows, **options):
    """An uploaded .xlsx. `formats` has number formats by cell, and `other` is a row on a second sheet."""
    return upload(xlsx(*rows, **options), "ids.xlsx")


def with_xml_replaced(file, old, new):
    """Edit a workbook's XML. `<v />` is a formula's result, empty until a spreadsheet computes it."""
    saved = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return upload(saved.getvalue(), "ids.xlsx")


@pytest.mark.parametrize(
    "text",
    [
        "007,u2,张三",
        "007，u2、张三；",
        " 007 ;\tu2\u3000张三\u00a0",
        "007 u2\n张三",
        "007\r\nu2\r\n\r\n张三\r\n007",
        "007\ru2\r张三",
        "007,\nu2,\n张三,",
        "\ufeff007\u200b\n\u200eu2\n张\u200d三",
        "\"007\", 'u2', “张三”",
        '="007"\n"=""u2"""\n\'张三',
        "user_id\n007\nu2\n张三\nuser_id\n007",
        "User ID\n007\nu2\n张三",
        "用户ＩＤ：\n007，u2，张三",
        "Beta users, May\n\nuid\n007\nu2\n张三",
        'id,name,user_id\n1,"Lee, Ann",007\n2,"two\nlines",u2\n3,,\n4,Zhang,张三\n,,',
        "sep=;\nname;User ID\nLee, Ann;007\nBob;u2\nZhang;张三",
        '白名单\n姓名\t用户ID\nAnn "Big"\t007\n\tu2\n张\t张三',
        '["007", "u2", "张三"]',
        "['007', 'u2', '张三']",
        "('007','u2',\n'张三');",
        "007、u2、张三。",
        "Row Labels\n007\nu2\n张三\nGrand Total",
        "行标签\n007\nu2\n张三\n总计",
        "007\nu2\n张三\n3 rows selected.",
        '["007 ", "\u200bu2", "张三\u3000"]',
    ],
)
def test_pasted_text_in_many_forms_gives_the_same_ids(text):
    assert ids_in(text) == IDS
    assert ids_in(upload(text, "ids.txt")) == IDS


@pytest.mark.parametrize(
    ("text", "column", "ids"),
    [
        ("a,b\nc,d", "*", ["a", "b", "c", "d"]),
        ("a,b\nc,d", "2", ["b", "d"]),
        ("id,login\n1,ann\n2,bob", "Login", ["ann", "bob"]),
        ("id,login\n1,ann\n2,bob", "2", ["ann", "bob"]),
        ("login\nann\nbob", "login", ["ann", "bob"]),
        ("user_id\nAnn Lee\nBob Ray", "", ["Ann Lee", "Bob Ray"]),
        ('"Ann Lee"\nO\'Brien\n1e5', "", ["Ann Lee", "O'Brien", "1e5"]),
        ("auth0|a1\nauth0|b2", "", ["auth0|a1", "auth0|b2"]),
        ("001,002，003\n004", "", ["001", "002", "003", "004"]),
        ('="123456789012345000"', "", ["123456789012345000"]),
        ("123456789012345000\n123456789012345678", "", ["123456789012345000", "123456789012345678"]),
        (" \n", "", []),
    ],
)
def test_the_column_and_quotes_decide_which_values_are_ids(text, column, ids):
    assert ids_in(text, column=column) == ids


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("login,city\nann,Oslo", r"1 \(login\), 2 \(city\).*\*"),
        ("u1 u2\nu3 u4", "may be a table"),
        ("name,user_id\n", "no rows below"),
        ("user_id,uid\n1,2", "may be a table"),
        ("u1\n\n1.23E+17", "Line 3.*'1.23E.17'.*as text"),
        ("name;user_id\nAnn;1,23457E+17", "Line 2.*spreadsheet"),
        ("u1\n123456789012345000\n223456789012345000", "Line 2.*digits may be lost"),
        ("1042.0", "spreadsheet"),
        ("u1\n#N/A", "Line 2.*missing value"),
        ("u1\n(blank)", "Line 2.*missing value"),
        ("u1\nu2\n...", "Line 3.*missing value"),
        ("００７", "full-width"),
        ("Ann Lee\nbob", "Line 1.*space"),
        ("138 0013 8000", "space"),
        ('"u1,u2"', "quote"),
        ('user_id,name\nu1,"Ann\nu2,Bob', "Line 2.*quote"),
        ("name,user_id\nLee, Ann,u1", "Line 2 has more values"),
        ("ann\nuser\nbob", "above a header"),
        ("张三\n李四\n用户ID\n王五", "above a header"),
        ("Ann Lee\nuser\nbob", "above a header"),
        ("用户ID：001，002", "label"),
        ("Kunde\n1001\n1002", "Line 1.*may be a header"),
        ("收件箱\nann@a.cn\nbob@b.cn", "Line 1.*may be a header"),
        ("Name,Email\nAnn,ann@a.cn", r"1 \(Name\), 2 \(Email\)"),
        ("| Name | Email |\n|---|---|\n| Ann | ann@a.cn |", r"1 \(Name\), 2 \(Email\)"),
        ("u1`\nu2", "stray quote"),
        ([" \u200b"], "Item 1"),
        ("x" * 129, "128"),
        ("u\x001", "unreadable"),
        ('[{"id": 1}]', "Item 1"),
        ("[1.5e17]", "Item 1"),
        (["u1", True], "Item 2"),
        ([""], "Item 1"),
        ({"u1": 1}, "as a list"),
        (upload("用户".encode("gbk")), "UTF-8"),
        (upload(b""), "no user ids"),
        (upload("u1\nu2,VIP\nu3"), "may be a table"),
        (upload(b"PK\x03\x04 cut off"), "not a readable"),
        (workbook(["uid"], [123456789012345678]), "Line 2.*digits may be lost"),
        (workbook([date(2026, 1, 2)]), "a date"),
        (workbook(["u1"], ["=A1"]), "Line 2.*formula"),
        (workbook([7], formats={"A1": '"U"0000'}), "number format"),
        (workbook(["ann", "Oslo"], ["bob"]), "may be a table"),
        (workbook(["u1"], other=["u2"]), "Several sheets"),
    ],
)
def test_what_is_damaged_or_ambiguous_is_refused(source, message):
    with pytest.raises(InvalidRequest, match=message) as refusal:
        ids_in(source)
    assert refusal.value.field in ("whitelist", "column")


@pytest.mark.parametrize(
    ("text", "expected_note"),
    [
        *(
            (f"{header}\n007\nu2\n张三", header)
            for header in (
                *(
                    "Email",
                    "email",
                    "E-mail Address",
                    "Username",
                    "Phone number",
                    "Customer",
                    "Login (required)",
                ),
                *("邮箱", "手机号", "手机号码", "用户名", "客户邮箱", "姓名", "内测名单", "Test users"),
            )
        ),
        *(
            (f"007\nu2\n张三\n{total}", "Line 4: left out")
            for total in (
                *(
                    "Total",
                    "TOTAL:",
                    "Total: 3",
                    "Total 3",
                    "Total\t3",
                    "Total,3",
                    "Grand Total",
                    "**Total**",
                ),
                *(
                    "Total: 3 users",
                    "Count: 3",
                    "(3 rows)",
                    "合计",
                    "合计：3",
                    "合计\t3",
                    "总计 3 人",
                    "共3人",
                ),
            )
        ),
        ("Email, 007, u2, 张三, Total", "Total"),
        ("email,007,u2,张三", "email"),
        ("Beta users\nEmail\n007\nu2\n张三", "above the header"),
        ("Email\n007\nPhone\nu2\n张三", "Phone"),
        ('"Email"\n"007"\n"u2"\n"张三"\n"Total"', "Total"),
        ("Email,\n007,\nu2,\n张三,\nTotal,3", "Total 3"),
        ('name,uid,spent\nAnn,007,1\nBob,u2,2\nZhang,张三,3\nTotal,3,"$1,006.50"', "Total 3"),
        ("姓名\t用户ID\n安\t007\n小计\t1\n鲍\tu2\n张\t张三\n合计\t3人", "小计 1"),
        ("```\n007\nu2\n张三\n```", "code block"),
        ("```007,u2,张三```", "code block"),
        ("~~~text\n007\nu2\n张三\n~~~", "code block"),
        ('```json\n["007", "u2", "张三"]\n```', "code block"),
        ("Sure, here are the users:\n```csv\n007\nu2\n张三\n```", "here are the users"),
        ("Here you go.\n\n```csv\nuid,name\n007,A\nu2,B\n张三,C\n```\n\nAnything else?", "Anything else?"),
        ("Sure\n```ini\n007\n```\nand\n```python3\nu2\n张三\n```\nThanks", "Sure … ini … and … Thanks"),
        ("> ```\n> 007\n> u2\n> 张三\n> ```", "code block"),
        ('"```csv",\nuid,name\n007,A\nu2,B\n张三,C\n"```",', "code block"),
        ("007\n```u2\n张三\n```", "code block"),
        ("## Wave 2\n- `007`\n- u2\n* **张三**", "Wave 2"),
        ("请添加以下用户：\n1. 007\n2. u2\n3) 张三", "list numbers"),
        ("| Kunde |\n|:--|\n| 007 |\n| `u2` |\n| 张三 |", "Kunde"),
        (
            "| Name | User ID |\n|---|---|\n| A \\| B | 007 |\n| | u2 |\n| Z | 张三 |\n| **Total** | 3 |",
            "Total 3",
        ),
        ("+-----+\n| uid |\n+-----+\n| 007 |\n| u2 |\n| 张三 |\n+-----+\n3 rows in set (0.00 sec)", "3 rows"),
        (" n | user_id\n---+---------\n 1 | 007\n 2 | u2\n 3 | 张三\n(3 rows)", "(3 rows)"),
        (" user_id\n---------\n 007\n u2\n 张三\n(3 rows)", "(3 rows)"),
    ],
)
def test_headers_totals_and_markup_are_skipped_with_a_note(text, expected_note):
    for form in (text, upload(text, "ids.txt"), upload(text.replace("\n", "\r\n"), "ids.csv")):
        id_list = id_lists.parse(form)
        assert id_list.ids == IDS
        assert expected_note in " ".join(id_list.notes)


@pytest.mark.parametrize(
    "rows",
    [
        [["邮箱"], ["007"], ["u2"], ["张三"], ["合计", 3]],
        [["007"], ["u2"], ["张三"], ["Total", 3]],
        [["Name", "uid"], ["a", "007"], ["b", "u2"], ["c", "张三"], ["Total", "=COUNTA(B2:B4)"]],
        [["uid"], ["007"], ["u2"], ["张三"], ["=COUNTA(A2:A4)"]],
    ],
)
def test_a_workbooks_header_and_total_are_left_out(rows):
    id_list = id_lists.parse(with_xml_replaced(workbook(*rows), b"<v />", b"<v>3</v>"))
    assert id_list.ids == IDS
    assert "left out" in id_list.notes[-1]


@pytest.mark.parametrize(
    "ids",
    [
        ["admin", "1001", "1002"],
        ["test_user", "u1", "tester", "测试用户", "vip-customer"],
        ["total1", "sum_2", "count@a.cn", "email7", "totally"],
        ["张三", "李四", "王五"],
        ["Ann", "Bob", "Cy"],
        ["-5", "1.5", "a|b", "#42"],
    ],
)
def test_ids_that_resemble_labels_are_kept(ids):
    assert ids_in("\n".join(ids)) == ids


def test_a_label_can_be_an_id_and_a_chosen_column_loses_its_header():
    assert ids_in('u1\n"Total"') == ["u1", "Total"]
    assert ids_in("Email\nTotal", column="*") == ["Email", "Total"]
    assert ids_in("name,uid\nTotal,c102\nAcme,c103") == ["c102", "c103"]
    assert ids_in("Name,Email\nAnn,ann@a.cn\nTotal,1", column="2") == ["ann@a.cn"]


def test_notes_about_skipped_values_are_capped():
    notes = id_lists.parse("u1\nTotal\n" * 500).notes
    assert notes[10:] == ["More like those, left out: 490", "Duplicates, dropped: 499"]


def test_a_json_lists_values_are_all_taken_as_ids():
    ids = ["user_id", "Total", "a,b", "a\u200db", "1.23E+17", "x" * 128]
    assert ids_in([*ids, 2**64, str(2**64)]) == [*ids, "18446744073709551616"]


def test_a_workbook_reads_as_it_is_shown():
    rows = [
        ["Beta"],
        [],
        ["joined", "用户ID"],
        [date(2026, 1, 2), 7],
        [1.5, "123456789012345000"],
        [None, 42],
    ]
    file = workbook(*rows, [None, "=B6+1"], formats={"B4": "00000"}, other=["read me"])
    file = with_xml_replaced(file, old=b"<v />", new=b"<v>43</v>")
    file = with_xml_replaced(file, old=b'"A1:B7"', new=b'"A1"')  # the sheet understates its own size
    assert ids_in(file) == ["00007", "123456789012345000", "42", "43"]


def test_a_merged_cell_counts_once():
    id_list = id_lists.parse(workbook(["u1", "Ann"], [None, "Bob"], merged=["A1:A2"]), column="1")
    assert (id_list.ids, id_list.notes) == (["u1"], [])


@pytest.mark.slow
def test_oversized_lists_are_refused():
    ids = [f"u{number}" for number in range(MAX_IDS + 1)]
    assert ids_in("\n".join(ids[:-1])) == ids[:-1]
    inflated = with_xml_replaced(workbook(["u1"]), b"<sheetData>", b"<sheetData>" + b" " * 2**25)
    bars = "|" * 3_000_000
    for oversized in (
        bars,
        ids,
        ",".join(ids),
        "a\n" * 300_000,
        "a," * 3_000_000,
        upload(b"a" * (2**24 + 1)),
        inflated,
    ):
        with pytest.raises(TooLarge):
            ids_in(oversized)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"u0,，;\t\n\r \"'=[]\u200b\0²", "id", "user_id", "sep="]), max_size=12),
    st.sampled_from(["", "*", "1", "2", "id"]),
)
def test_any_text_gives_storable_ids_or_a_refusal(pieces, column):
    try:
        ids = ids_in("".join(pieces), column=column)
    except InvalidRequest:
        return
    assert ids_in(json.dumps(ids)) == ids


@pytest.fixture
def refund(member):
    """A high-risk skill whose version 1 is rolled out to the whitelist of "007" and "old"."""
    skill = GovernedSkill(member("editor", "ann"))
    skill.register("1")
    skill.approved(member("approver"), "rollout", version="1", stage="whitelist", whitelist=["007", "old"])
    return skill


def test_a_form_sends_text_or_a_file(refund):
    def save(*parts):
        return refund.member.api.post("/api/v1/skills/refund/whitelist", {"whitelist": parts})

    def saved_ids():
        return refund.member.get("skills/refund/whitelist")["whitelist"]

    assert "empty the text box" in save("old", upload("007")).json()["detail"]
    assert "as a file" in save("u" * 3_000_000).json()["detail"]
    assert save("", workbook(["uid"], [7], formats={"A2": "000"})).status_code == 200
    assert saved_ids() == ["007"]
    assert refund.member.api.post("/api/v1/skills/refund/whitelist", {"reason": "x"}).status_code == 200
    assert saved_ids() == ["007"]
    assert save("", "").status_code == 200
    assert saved_ids() == []


def test_saving_text_says_what_was_left_out(refund):
    answer = refund.do("whitelist", whitelist="007\nTotal: 1")
    assert answer["notes"] == ["Line 2: left out “Total: 1”, which is a header, a title or a total."]


def test_the_decision_box_ignores_padding(refund):
    for typed in ("007 ", "\u3000007\u200b"):
        assert "007 → 1" in refund.member.page("rollouts/refund", part="decision", user_id=typed)


def test_a_preview_tells_what_saving_would_do(refund, member, make_project):
    ann = refund.member
    ann.send(event(caller={"user_id": "007"}), event("s2", caller={"user_id": 8}))
    member("editor", project=make_project()).send(event(caller={"user_id": "7"}))
    entry_count = AuditEntry.objects.count()
    assert ann.post("whitelists/preview", {"skill": "refund", "whitelist": "uid\n007\n8\n7\n8"}).json() == {
        "ids": ["007", "8", "7"],
        "added": ["8", "7"],
        "removed": ["old"],
        "never_seen": ["7"],
        "notes": ["Line 1 is a header. The ids are those under uid.", "Duplicates, dropped: 1"],
        "needs_approval": True,
        "revision": refund.read()["revision"],
    }
    unseen_ids = [f"u{number}" for number in range(MAX_IDS - 1)]
    assert (
        ann.post("whitelists/preview", {"group": "new", "members": [*unseen_ids, 8]}).json()["never_seen"]
        == unseen_ids
    )
    assert (AuditEntry.objects.count(), ann.get("groups")["results"]) == (entry_count, [])
    for body, status in [
        ({"whitelist": ""}, 400),
        ({"skill": "refund"}, 400),
        ({"skill": "x", "members": ""}, 404),
    ]:
        assert ann.post("whitelists/preview", body).status_code == status


@pytest.mark.parametrize(
    ("target", "ids", "needs_approval"),
    [
        ("skill", "007", False),
        ("skill", "u1", True),
        ("internal", "u1", True),
        ("internal", "", False),
        ("new", "u1", False),
    ],
)
def test_a_preview_says_whether_saving_needs_approval(refund, target, ids, needs_approval):
    ann, target_field = refund.member, {"skill": "refund"} if target == "skill" else {"group": target}
    assert (
        ann.post("whitelists/preview", {**target_field, "whitelist": ids}).json()["needs_approval"]
        is needs_approval
    )
    response = (
        refund.post("whitelist", whitelist=ids)
        if target == "skill"
        else ann.post("groups", {"name": target, "members": ids})
    )
    assert response.status_code == (202 if needs_approval else 200)
