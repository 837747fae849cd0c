"""A value that is masked under its key is masked everywhere in its trace, however the spans arrive.

In the tests' names, "the key" is the span in which the value has a key that gets it masked, like `password`.
`event(span_id, skill)` is in the trace t1 unless it names another, and its span id is s1 by default.
"""

import json
import random
from itertools import permutations
from urllib.parse import quote_plus

import pytest

from ingest import tasks
from ingest.common import masking
from ingest.process import remasking
from skillops.core.periodic import PERIODS_S
from skillops.masking import fingerprints
from skillops.masking.masker import Masker
from skillops.masking.masks import MASK
from skillops.masking.models import Remasking
from skillops.masking.rules import MaskingRules
from skillops.quality.evals import case_fields
from skillops.quality.evals.models import Contribution
from skillops.quality.suspects import choices
from skillops.quality.suspects.models import Suspect
from skillops.storage import queue
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse import tables as clickhouse_tables
from skillops.telemetry.spans import Span
from tests.support.governance import GovernedSkill
from tests.support.members import event
from tests.support.retention import finish_remasking, on_every_node
from tests.support.review import Reviewer

PRIVATE_VALUES = ("tr0ub4dor", "欧阳娜娜", "朝阳区建国路88号", "京A12345")
PRIVATE_REQUEST = "我是欧阳娜娜，住朝阳区建国路88号，车是京A12345，用tr0ub4dor登录"
PARAMS = dict(zip(("password", "recipient", "address", "plate"), PRIVATE_VALUES, strict=True))
SPANS = {
    "model": event(
        "m",
        kind="llm",
        parent_span_id="r",
        at=1,
        context=PRIVATE_REQUEST,
        attributes={"in": json.dumps([PRIVATE_REQUEST])},
    ),
    "lookup": event(
        "l",
        "find",
        parent_span_id="r",
        at=2,
        params={"q": PRIVATE_REQUEST},
        status="failed",
        error=PRIVATE_REQUEST,
    ),
    "tool": event("t", "ship", parent_span_id="r", at=3, params=PARAMS, result={"text": PRIVATE_REQUEST}),
    "root": event("r", kind="agent", context=PRIVATE_REQUEST, next_decision=f"好的。{PRIVATE_REQUEST}"),
}


def unmasked_values_in(text, values=PRIVATE_VALUES):
    return [
        value for value in values if value in text or json.dumps(value)[1:-1] in text.replace("\\\\", "\\")
    ]


def every_row(project):
    """The project's rows in ClickHouse as text, including replaced rows that no merge has dropped yet."""
    tables = (*clickhouse_tables.TRACE_TABLES, *clickhouse_tables.ROLLUP_TABLES)
    rows = [
        client.select(project.id, f"SELECT * FROM {table} WHERE project = %(project)s") for table in tables
    ]
    return repr(rows).replace("\\\\", "\\")


@pytest.fixture
def plate_is_masked(admin):
    assert admin.post("masking", {"keys": ["plate"]}, "patch").status_code == 200


def masked_reply(project, params, text, **rules):
    """How the reply `text` is stored when its trace has a call with `params`. Each mask is shown as M.

    The project also masks the key `own`.
    """
    spans = [
        Span("t", "a", 1, params=json.dumps(params)),
        Span("t", "b", 1, kind="agent", next_text=text),
        Span("another", "b", 1, kind="agent", next_text=text),
    ]
    _, reply, unrelated = masking.mask_all(
        project.id, Masker(b"k", MaskingRules(keys=("own",), **rules)), spans
    )
    assert unrelated.fingerprints == ""
    assert len(MASK.findall(unrelated.next_text)) <= text.count("13800138000")
    return MASK.sub("M", reply.next_text)


@pytest.mark.parametrize(
    ("params", "text", "expected"),
    [
        ({"name": "张三"}, "已通知张三13800138000", "已通知MM"),
        (
            {"first_name": "Mia", "last_name": "Li"},
            "Hi Mia! mia li, LI MIA; Miami, Li",
            "Hi M! M, M; Miami, Li",
        ),
        (
            {"first_name": "Will", "last_name": "Brown"},
            "Will Brown: Will a brown one do?",
            "M: Will a brown one do?",
        ),
        ({"last_name": "张", "first_name": "伟"}, "张伟买了一张票", "M买了一张票"),
        ({"full_name": "José Müller"}, "JOSÉ MÜLLER, José Müllerová", "M, José Müllerová"),
        (
            {"address": "12 Elm Street, Leeds"},
            "to 12 Elm Street (Leeds), not 112 Elm Street",
            "to M (Leeds), not 112 Elm Street",
        ),
        ({"address": "建国路88号 13800138000"}, "寄到建国路88号 13800138000", "寄到M M"),
        ({"password": "!p@ss w0rd"}, f"?x={quote_plus('!p@ss w0rd')} !p@ss w0rd", "?x=M M"),
        ({"password": 'a"b\\c123'}, json.dumps({"x": 'bad a"b\\c123'}), '{"x": "bad M"}'),
        ({"password": "swordfish"}, "swordfish, Swordfish, swordfishes", "M, Swordfish, swordfishes"),
        (
            {"secret": "client_secret", "token": "my_token"},
            "f(client_secret, my_token)",
            "f(client_secret, M)",
        ),
        ({"token": "a1" * 400}, f"bad {'a1' * 400}", "bad M"),
        ({"argv": ["app", "--password", "hunter2"]}, "hunter2 refused", "M refused"),
        ({"certNo": "E1234-5678"}, "e1234-5678 E12345678", "M M"),
        (
            {"own": 12345678},
            '{"a": 12345678, "b": 0.12345678, "c": 123456789}',
            '{"a": "M", "b": 0.12345678, "c": 123456789}',
        ),
        ({"own": "欧阳娜娜"}, '{"欧阳娜娜": 1}', '{"M": 1}'),
        ({"own": [f"VIP-{n:04}" for n in range(500)]}, "VIP-0499 VIP-0500", "M VIP-0500"),
    ],
)
def test_a_value_is_found_again_however_it_is_written(project, params, text, expected):
    assert masked_reply(project, params, text) == expected


def test_masking_repeats_keeps_json_valid_and_agrees_with_the_consumer(project):
    """Intake has the values in the clear, and the consumer only their fingerprints."""
    rng, masker = random.Random(3), Masker(b"k", MaskingRules(keys=("own",)))
    values = ["张三丰", "Mia Li", "12345678", 'a","b12', "u5f20abc", "x\\ny123", "name12"]
    pieces = [*values, " ", ",", "\n", "\\", '"', "张abc", "D:\\", "%20", "的"]

    def value(depth):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        if depth == 0:
            return rng.choice([text, text, 12345678])
        inner = [{text: value(depth - 1)}, [value(depth - 1), "a", "b12"]]
        return rng.choice([*inner, json.dumps(inner[0], ensure_ascii=rng.random() < 0.5)])

    span_with_key = Span("t", "key", 1, params=json.dumps({"own": values}))
    other_spans = [
        Span("t", f"s{n}", 1, kind="llm", result=json.dumps(value(2), ensure_ascii=n % 2 == 0))
        for n in range(500)
    ]
    masked_key_span, *masked_at_intake = masking.mask_all(project.id, masker, [span_with_key, *other_spans])
    fingerprints_by_trace = {"t": fingerprints.decode([masked_key_span.fingerprints])}
    masked_by_consumer = masking.mask_repeats(
        project.id, masker, masking.mask_all(project.id, masker, other_spans), fingerprints_by_trace
    )
    assert [json.loads(span.result) for span in masked_at_intake] == [
        json.loads(span.result) for span in masked_by_consumer
    ]
    assert [span.result for span in masked_at_intake if unmasked_values_in(span.result, ["张三丰"])] == []


@pytest.mark.parametrize(
    "params",
    [
        {"password": "1234"},
        {"password": "password"},
        {"own": ["yes", "active", "正常", 42, "A1"]},
        {"recipient": "客服", "first_name": "May", "nickname": "Admin"},
        {"address": {"label": "home", "zip": "10001", "district": "朝阳区"}},
    ],
)
def test_short_and_common_values_are_masked_only_under_their_key(project, params):
    text = "May the Admin reset password 1234? yes: active, 正常, 42 A1 at home, 10001. 朝阳区请找客服"
    assert masked_reply(project, params, text) == text


def test_exemptions_hold_for_repeats(project):
    text = '{"store": "张三", "other": "张三 李四"}'
    params = [{"name": "张三"}, {"name": "李四"}]
    masked = masked_reply(project, params, text, exempt_keys=("store",), exempt_values=("李四",))
    assert masked == '{"store": "张三", "other": "M 李四"}'


@pytest.mark.usefixtures("plate_is_masked")
def test_within_one_request_nothing_reaches_the_queue(admin, project):
    assert admin.post("events", list(SPANS.values())).status_code == 202
    queued = []
    queue.get().rewrite(project.id, queued.append)  # only reads the payloads
    assert unmasked_values_in(b"".join(queued).decode(errors="ignore")) == []
    admin.wait_until_stored()
    assert unmasked_values_in(every_row(project)) == []


@pytest.mark.usefixtures("plate_is_masked")
@pytest.mark.parametrize("same_round", [True, False])  # whether the consumer takes all the batches at once
def test_spans_that_follow_the_key_are_masked_before_they_are_stored(admin, project, same_round):
    for name in ("tool", "model", "lookup", "root"):
        assert admin.post("events", SPANS[name]).status_code == 202
        if not same_round:
            admin.wait_until_stored()
    admin.wait_until_stored()
    assert unmasked_values_in(every_row(project)) == []
    assert not Remasking.objects.exists()


@pytest.mark.slow
@pytest.mark.usefixtures("plate_is_masked")
def test_every_order_of_arrival_gives_the_same_trace(admin):
    orders = list(permutations(SPANS))
    for step in range(len(SPANS)):
        admin.send(*(SPANS[order[step]] | {"trace_id": f"t{n}"} for n, order in enumerate(orders)))
    admin.send(*(span | {"trace_id": "whole"} for span in SPANS.values()))
    admin.send(SPANS["model"] | {"trace_id": "t0"})  # an exporter sends it again

    def stored(trace_id):
        responses = [admin.trace(trace_id), admin.get(f"spans/{trace_id}")]
        return json.dumps(responses, ensure_ascii=False).replace(f'"{trace_id}"', "")

    expected_trace = stored("whole")
    assert unmasked_values_in(expected_trace) == []
    assert [order for n, order in enumerate(orders) if stored(f"t{n}") != expected_trace] == []
    assert unmasked_values_in(admin.page("traces/t0", view="replay") + admin.page("skills/find")) == []
    assert len(admin.get("calls", q="欧阳娜娜", skill="find")["results"]) == len(orders) + 1


@pytest.mark.slow
@pytest.mark.usefixtures("plate_is_masked")
def test_what_was_stored_before_the_key_came_is_deleted(admin, project, monkeypatch):
    tables = (*clickhouse_tables.TRACE_TABLES, "error_hours")
    for table in tables:  # stop the merges, which would drop the replaced rows by themselves
        on_every_node(f"ALTER TABLE {table} MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1")
    try:
        for span in SPANS.values():
            admin.send(span)
        admin.send(event(trace_id="other", context="hello"))
        before = admin.trace(), admin.trace("other"), admin.skills()
        remasking.purge_unmasked()  # too early: nothing is due yet
        assert unmasked_values_in(every_row(project)) == list(PRIVATE_VALUES)

        finish_remasking(monkeypatch)
    finally:
        for table in tables:
            on_every_node(f"ALTER TABLE {table} RESET SETTING max_bytes_to_merge_at_max_space_in_pool")
    assert unmasked_values_in(every_row(project)) == []
    assert (admin.trace(), admin.trace("other"), admin.skills()) == before


def test_the_purge_is_scheduled():
    assert tasks.purge_unmasked.name in PERIODS_S


def test_a_trace_that_came_whole_is_not_searched_again(admin, project, monkeypatch):
    spans = masking.masked(project.id, [Span("t", "a", 1, params=json.dumps(PARAMS)), Span("t", "b", 1)])
    monkeypatch.setattr(masking, "mask_repeats", lambda *_: pytest.fail("searched again"))
    assert remasking.mask_incoming(project.id, spans) == spans


def test_a_side_effect_is_repeated_though_only_one_of_its_traces_masks_it(admin):
    GovernedSkill(admin, "pay").register("1.0.0", "low", idempotency="none")
    payment = event("p", "pay", session_id="c", params={"memo": "张三丰"})
    admin.send(payment, event("key", "ship", session_id="c", params={"recipient": "张三丰"}))
    admin.send(event("p", "pay", trace_id="t2", at=5, session_id="c", params={"memo": "张三丰"}))
    assert [("张三丰" in str(admin.trace(trace_id))) for trace_id in ("t1", "t2")] == [False, True]
    assert [row["kind"] for row in admin.trace("t2")["findings"]] == ["duplicate_side_effect"]


def test_escapes_are_stored_as_sent_and_hide_nothing(admin):
    harmless_text = r"D:\data\u2024\report.csv [\u4e00-\u9fa5] token = await f()"
    escaped = "".join(f"\\u{ord(character):04x}" for character in "电话13800138000 密码：hunter2")
    sent_text = f"{harmless_text} {escaped}"
    admin.send(
        event(context=sent_text, params={"text": sent_text}, result={"body": f'{{"note": "{escaped}"}}'})
    )
    call, masked = admin.calls()["s1"], r"\u7535\u8bddM\u0020\u5bc6\u7801\uff1aM"
    assert (
        MASK.sub("M", call["context"]) == MASK.sub("M", call["params"]["text"]) == f"{harmless_text} {masked}"
    )
    assert MASK.sub("M", call["result"]["body"]) == f'{{"note": "{masked}"}}'
    assert len(admin.get("calls", q="13800138000")["results"]) == 1


def test_a_loop_is_still_found_when_its_params_are_masked_later(admin):
    calls = [event(f"s{n}", "find", at=n, params={"q": "张三丰", "phone": "13800138000"}) for n in range(4)]
    admin.send(*calls[:2])
    admin.send(event("key", "ship", at=-1, params={"recipient": "张三丰"}))
    admin.send(*calls[2:])
    admin.send(*(call | {"trace_id": "plain"} for call in calls))
    assert "张三丰" not in str(admin.trace())
    findings = [
        [(row["span_id"], row["kind"]) for row in admin.trace(trace_id)["findings"]]
        for trace_id in ("t1", "plain")
    ]
    assert findings[0] == findings[1] != []


def test_a_conversation_that_arrives_together_is_masked_in_every_turn(admin, plate_is_masked):
    admin.send(
        event("r", kind="agent", trace_id="before", session_id="c", context=PRIVATE_REQUEST),
        event("r", kind="agent", trace_id="keyed", session_id="c"),
        event("t", "ship", trace_id="keyed", parent_span_id="r", params=PARAMS),
        event("r", kind="agent", trace_id="after", session_id="c", next_decision=PRIVATE_REQUEST),
        event("r", kind="agent", trace_id="stranger", session_id="d", context="欧阳娜娜的新歌"),
    )
    for trace_id in ("before", "keyed", "after"):
        assert unmasked_values_in(json.dumps(admin.get(f"spans/{trace_id}"))) == []
    assert unmasked_values_in(json.dumps(admin.get("spans/stranger"))) == ["欧阳娜娜"]


def test_feedback_loses_the_values_of_a_trace_that_arrives_after_it(admin, plate_is_masked):
    for trace_id in ("t", "other"):
        assert (
            admin.post(
                "feedback", {"trace_id": trace_id, "score": -1, "comment": PRIVATE_REQUEST}
            ).status_code
            < 300
        )
    admin.send(event("t", "ship", trace_id="t", params=PARAMS))
    comments = dict(admin.project.feedback.values_list("trace_id", "comment"))
    assert (MASK.sub("M", comments["t"]), comments["other"]) == (
        "我是M，住M，车是M，用M登录",
        PRIVATE_REQUEST,
    )


@pytest.mark.slow
def test_feedback_taken_while_clickhouse_is_down_is_masked_afterwards(
    admin, plate_is_masked, clickhouse, monkeypatch
):
    admin.send(event("t", "ship", trace_id="t", params=PARAMS))
    clickhouse.stop()
    try:
        assert (
            admin.post("feedback", {"trace_id": "t", "score": -1, "comment": PRIVATE_REQUEST}).status_code
            < 300
        )
    finally:
        clickhouse.start_and_wait()
    assert admin.project.feedback.get().comment == PRIVATE_REQUEST
    finish_remasking(monkeypatch)
    assert MASK.sub("M", admin.project.feedback.get().comment) == "我是M，住M，车是M，用M登录"


@pytest.mark.slow
@pytest.mark.usefixtures("plate_is_masked")
def test_what_was_copied_before_the_key_came_is_masked(admin, project, monkeypatch):
    ann = Reviewer(admin)
    request_by_trace = {"one": PRIVATE_REQUEST, "twin": PRIVATE_REQUEST, "unrelated": f"{PRIVATE_REQUEST}吗"}
    admin.send(
        *(
            ann.call(trace_id, request=text, params={"q": text})
            for trace_id, text in request_by_trace.items()
        ),
        ann.call("first", request=PRIVATE_REQUEST, session_id="s"),
        ann.call("second", request="快点", day=1.01, session_id="s"),
    )
    quoting_reason = {"code": "similar_requests", "other": "parcel", "example": PRIVATE_REQUEST}
    ann.scan(choices.get(project, "one", "s1") | {"reasons": [quoting_reason]})
    for trace_id in ("one", "second", "unrelated"):
        ann.judge(
            trace_id,
            "wrong_params",
            expected_params={"to": "欧阳娜娜"} if trace_id != "second" else {"a": 1},
            make_case=True,
        )

    def send_name_with_key(trace_id):
        admin.send(event("key", "ship", trace_id=trace_id, params=PARAMS, start_time=ann.day(1).isoformat()))

    # This trace is masked before it gets a verdict, so its case is what the case of "one" will become.
    send_name_with_key("twin")
    ann.judge("twin", "correct", make_case=True)
    send_name_with_key("one")
    send_name_with_key("first")

    def unmasked_copies():
        managers = (Suspect.objects, project.verdicts, project.cases, Contribution.objects)
        return {
            (manager.model.__name__, row["trace_id"])
            for manager in managers
            for row in manager.values()
            if unmasked_values_in(repr(row))
        }

    unrelated_copies = {(model, "unrelated") for model in ("Verdict", "Case", "Contribution")}
    assert unmasked_copies() > unrelated_copies | {
        ("Suspect", "one"),
        ("Verdict", "second"),
        ("Case", "second"),
    }
    finish_remasking(monkeypatch)
    assert unmasked_copies() == unrelated_copies
    cases = {case.trace_id: case for case in project.cases.all()}
    assert cases.keys() == {"twin", "second", "unrelated"}
    assert {contribution.trace_id for contribution in cases["twin"].contributions.all()} == {"one", "twin"}
    assert MASK.sub("M", cases["second"].history[0]["content"]) == "我是M，住M，车是M，用M登录"
    assert all(case.digest == case_fields.digest(vars(case)) for case in cases.values())


def test_feedback_loses_the_values_that_its_trace_has_masked(admin, plate_is_masked):
    admin.send(event("t", "ship", trace_id="t", params=PARAMS))
    assert (
        admin.post("feedback", {"trace_id": "t", "score": -1, "comment": PRIVATE_REQUEST}).status_code < 300
    )
    assert MASK.sub("M", admin.project.feedback.get().comment) == "我是M，住M，车是M，用M登录"
