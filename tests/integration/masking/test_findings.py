"""Masking never changes a finding."""

import json
import random
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from ingest.common import masking
from ingest.process import reprocessing
from ingest.process.assembly import AssemblyRules, assemble_all
from ingest.receive import events
from skillops.demo import governance, traffic
from skillops.demo.story import Story
from skillops.masking.masks import MASK
from tests.support.assembly import call, failure, llm, span
from tests.support.governance import GovernedSkill
from tests.support.members import event

PHONE = "13800138000"
SCHEMA = {
    "type": "object",
    "properties": {
        "phone": {"type": "string", "pattern": r"^1[3-9]\d{9}$"},
        "mobile": {"type": "integer"},
        "email": {"type": "string", "format": "email", "maxLength": 14},
        "to": {"enum": ["a@example.com", "b@example.com"]},
        "password": {"type": "string", "minLength": 8},
        "id_card": {"type": "string", "pattern": r"^\d{6}(19|20)\d{9}[\dX]$"},
        "count": {"type": "integer"},
    },
}
CASES = [
    ({"phone": PHONE}, True),
    ({"phone": "138-0013-8000"}, False),
    ({"phone": "+8613800138000"}, False),
    ({"phone": int(PHONE)}, False),
    ({"mobile": int(PHONE)}, True),
    ({"mobile": PHONE}, False),
    ({"email": "a@example.com"}, True),
    ({"email": "alice@example.com"}, False),
    ({"to": "b@example.com"}, True),
    ({"to": "c@example.com"}, False),
    ({"password": "hunter22"}, True),
    ({"password": "hunter2"}, False),
    ({"id_card": "11010519491231002X"}, True),
    ({"id_card": "11010519491231002x"}, False),
    ({"phone": PHONE, "count": "3"}, False),
    ({"count": {"password": "hunter22"}}, False),
]
RAW = ("0013", 'example.com" is', "alice", "hunter", "19491231")


def flagged(traces, rules):
    """Each finding with the figures that quote no text, and which calls share a side effect."""
    effects, rows = {}, []
    for row in assemble_all(traces, rules).findings:
        figures = [json.loads(one) for one in row.figures]
        kept = [
            {k: v for k, v in one.items() if k not in ("problem", "claim", "error", "claimed")}
            for one in figures
        ]
        shared = [effects.setdefault(digest, len(effects)) for digest in (row.effect, row.effect_key)]
        rows.append((row.trace_id, row.span_id, row.kinds, kept, shared))
    return rows


def compare(project, traces):
    """Returns the kinds that were found, and how many spans masking changed."""
    masked = [masking.masked(project.id, spans) for spans in traces]
    assert [masking.masked(project.id, spans) for spans in masked] == masked
    rules = AssemblyRules.load(project.id)
    plain = flagged(traces, rules)
    assert flagged(masked, rules) == plain
    changed = sum(a != b for pair in zip(traces, masked, strict=True) for a, b in zip(*pair, strict=True))
    return Counter(kind for row in plain for kind in row[2]), changed


@pytest.mark.parametrize("schema_comes", ["before", "with the calls", "in a later request", "after"])
def test_params_are_checked_as_they_were_sent(admin, schema_comes):
    calls = [event(f"s{n}", "notify", trace_id=f"t{n}", params=params) for n, (params, _) in enumerate(CASES)]
    tools = {"gen_ai.tool.definitions": [{"name": "notify", "parameters": SCHEMA}]}
    models = [event("m", kind="llm", trace_id=one["trace_id"], at=-1, attributes=tools) for one in calls]
    if schema_comes == "before":
        GovernedSkill(admin, "notify").register("1.0.0", "low", parameters=SCHEMA)
    admin.send(*calls, *(models if schema_comes == "with the calls" else ()))
    if schema_comes == "in a later request":
        admin.send(*models)
    if schema_comes == "after":
        GovernedSkill(admin, "notify").register("1.0.0", "low", parameters=SCHEMA)
        assert admin.post("resettlements", {"from": "2000-01-01T00:00:00Z"}).status_code < 300
        reprocessing.work()

    rows = admin.get("findings", kind="invalid_params")["results"]
    assert {row["span_id"] for row in rows} == {f"s{n}" for n, (_, valid) in enumerate(CASES) if not valid}
    messages = {row["span_id"]: row["message"] for row in rows}
    assert MASK.sub("M", messages["s1"]).endswith('phone: "M" does not match "^1[3-9]\\d{9}$"')
    assert [raw for raw in RAW for message in messages.values() if raw in MASK.sub("", message)] == []
    assert admin.calls("t0")["s0"]["attributes"] in (None, {})


def test_the_demos_findings_are_the_same(project):
    tale = Story.ending(datetime(2026, 6, 1, tzinfo=UTC))
    governance.prepare(project, tale)
    traces = [
        events.read(msgspec.json.encode(turn.events), ZoneInfo("UTC"))[0] for turn in traffic.turns(tale, 700)
    ]
    kinds, changed = compare(project, traces)
    assert len(kinds) >= 8
    assert changed > 20


def test_findings_of_random_traces_are_the_same(admin, project):
    GovernedSkill(admin, "send_sms").register("1.0.0", "low", parameters=SCHEMA, idempotency="key")
    assert admin.post("masking", {"keys": ["error"], "patterns": ["VIP-\\d+"]}, "patch").status_code == 200
    assert admin.post("findings/thresholds", {"max_result_bytes": 18}, "patch").status_code == 200
    rng = random.Random(6)
    users = [PHONE, "+86 13800138000", "Bob@example.com", "bob@example.com", "u1"]
    values = [*users, "张三", "VIP-1", 1, int(PHONE)]
    results = [
        {"name": "张三"},
        {"who": "张三"},
        {"error": 5},
        {"error": ""},
        {"error": "a@b.cn"},
        PHONE,
        "x" * 25,
    ]
    errors = ["no line to 408-555-2671", "timeout@example.com bounced", "timed out", "unknown tool", PHONE]
    replies = [
        f"已发送到{PHONE}",
        "I sent it to failed@example.com.",
        "Done, a.b@mail.com",
        "Sorry, it failed.",
    ]

    def params():
        if rng.random() < 0.3:
            return rng.choice(CASES)[0]
        keys = rng.sample(["user_id", "phone", "q", "first_name", "idempotency_key"], rng.randint(1, 2))
        return {key: rng.choice(values) for key in keys}

    def trace():
        usual, user = [params(), params(), {"phone": PHONE}, {"phone": "138 0013 8000"}], rng.choice(users)
        spans = [span("root", kind="agent", user_id=user, session_id="c", next_text=rng.choice(replies))]
        if rng.random() < 0.3:
            tools = json.dumps({"gen_ai.tool.definitions": [{"name": "lookup", "parameters": SCHEMA}]})
            spans.append(llm("m", "root", at=1, attributes=tools))
        in_turn = rng.random() < 0.4
        for n in range(rng.randint(1, 7)):
            fields = {
                "skill": ("send_sms", "lookup")[n % 2 if in_turn else rng.random() < 0.4],
                "at": 20 * n + 20,
                "params": msgspec.json.encode(params() if in_turn else rng.choice(usual)).decode(),
            }
            if rng.random() < 0.3:
                spans.append(
                    failure(f"s{n}", "root", error_message=rng.choice(errors), retryable=False, **fields)
                )
            else:
                result = msgspec.json.encode(rng.choice(results)).decode()
                spans.append(call(f"s{n}", "root", result=result, **fields))
        return spans

    kinds, changed = compare(project, [trace() for _ in range(400)])
    assert changed > 1000
    assert {kind for kind, count in kinds.items() if count >= 3} >= {
        *("invalid_params", "loop", "duplicate_side_effect", "futile_retry", "identity_mismatch"),
        *("false_success", "masked_error", "oversized_result", "unknown_skill"),
    }


def test_a_call_takes_the_note_of_the_span_that_its_params_came_from(project):
    tools = json.dumps({"gen_ai.tool.definitions": [{"name": "notify", "parameters": SCHEMA}]})
    traces = [
        [
            llm("m", attributes=tools),
            call("outer", skill="notify", at=20),
            call("inner", "outer", "notify", at=21, role="mcp_server", params=json.dumps(params)),
        ]
        for params, _ in CASES[:2]
    ]
    assert compare(project, traces)[0] == {"invalid_params": 1}


@pytest.mark.parametrize("note", [3, {"params": 1}, {"params": "x", "shapes": {"0" * 14: 10**12}}])
def test_a_note_that_the_sender_made_up_does_no_harm(admin, note):
    GovernedSkill(admin, "weather").register("1.0.0", "low", parameters=SCHEMA)
    admin.send(event(params={"count": f"[phone#{'0' * 14}]"}, attributes={"skillops.masked": note}))
    assert [row["kind"] for row in admin.trace()["findings"]] == ["invalid_params"]
