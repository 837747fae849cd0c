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
PARAMS_AND_VALIDITY = [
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
PRIVATE_FRAGMENTS = ("0013", 'example.com" is', "alice", "hunter", "19491231")


def comparable_findings(traces, rules):
    """Each finding's details (`figures`), without the quoted text.

    `effect` and `effect_key` are digests that identify a side effect. They become serial numbers.
    """
    number_by_digest, rows = {}, []
    for row in assemble_all(traces, rules).findings:
        figures = [json.loads(text) for text in row.figures]
        details = [
            {k: v for k, v in figure.items() if k not in ("problem", "claim", "error", "claimed")}
            for figure in figures
        ]
        effect_numbers = [
            number_by_digest.setdefault(digest, len(number_by_digest))
            for digest in (row.effect, row.effect_key)
        ]
        rows.append((row.trace_id, row.span_id, row.kinds, details, effect_numbers))
    return rows


def assert_masking_keeps_findings(project, traces):
    """Return the number of findings of each kind, and how many spans masking changed."""
    masked_traces = [masking.masked(project.id, spans) for spans in traces]
    assert [masking.masked(project.id, spans) for spans in masked_traces] == masked_traces
    rules = AssemblyRules.load(project.id)
    unmasked_findings = comparable_findings(traces, rules)
    assert comparable_findings(masked_traces, rules) == unmasked_findings
    changed_span_count = sum(
        before != after
        for pair in zip(traces, masked_traces, strict=True)
        for before, after in zip(*pair, strict=True)
    )
    return Counter(kind for row in unmasked_findings for kind in row[2]), changed_span_count


@pytest.mark.parametrize("schema_arrives", ["before", "with the calls", "in a later request", "after"])
def test_params_are_checked_as_they_were_sent(admin, schema_arrives):
    calls = [
        event(f"s{n}", "notify", trace_id=f"t{n}", params=params)
        for n, (params, _) in enumerate(PARAMS_AND_VALIDITY)
    ]
    tools = {"gen_ai.tool.definitions": [{"name": "notify", "parameters": SCHEMA}]}
    model_calls = [
        event("m", kind="llm", trace_id=call_event["trace_id"], at=-1, attributes=tools)
        for call_event in calls
    ]
    if schema_arrives == "before":
        GovernedSkill(admin, "notify").register("1.0.0", "low", parameters=SCHEMA)
    admin.send(*calls, *(model_calls if schema_arrives == "with the calls" else ()))
    if schema_arrives == "in a later request":
        admin.send(*model_calls)
    if schema_arrives == "after":
        GovernedSkill(admin, "notify").register("1.0.0", "low", parameters=SCHEMA)
        assert admin.post("resettlements", {"from": "2000-01-01T00:00:00Z"}).status_code < 300
        reprocessing.work()

    rows = admin.get("findings", kind="invalid_params")["results"]
    assert {row["span_id"] for row in rows} == {
        f"s{n}" for n, (_, valid) in enumerate(PARAMS_AND_VALIDITY) if not valid
    }
    messages = {row["span_id"]: row["message"] for row in rows}
    assert MASK.sub("M", messages["s1"]).endswith('phone: "M" does not match "^1[3-9]\\d{9}$"')
    assert [
        fragment
        for fragment in PRIVATE_FRAGMENTS
        for message in messages.values()
        if fragment in MASK.sub("", message)
    ] == []
    assert admin.calls("t0")["s0"]["attributes"] in (None, {})


def test_the_demos_findings_are_the_same(project):
    story = Story.ending(datetime(2026, 6, 1, tzinfo=UTC))
    governance.prepare(project, story)
    traces = [
        events.read(msgspec.json.encode(turn.events), ZoneInfo("UTC"))[0]
        for turn in traffic.turns(story, 700)
    ]
    kinds, changed_span_count = assert_masking_keeps_findings(project, traces)
    assert len(kinds) >= 8
    assert changed_span_count > 20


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
            return rng.choice(PARAMS_AND_VALIDITY)[0]
        keys = rng.sample(["user_id", "phone", "q", "first_name", "idempotency_key"], rng.randint(1, 2))
        return {key: rng.choice(values) for key in keys}

    def trace():
        common_params, user = (
            [params(), params(), {"phone": PHONE}, {"phone": "138 0013 8000"}],
            rng.choice(users),
        )
        spans = [span("root", kind="agent", user_id=user, session_id="c", next_text=rng.choice(replies))]
        if rng.random() < 0.3:
            tools = json.dumps({"gen_ai.tool.definitions": [{"name": "lookup", "parameters": SCHEMA}]})
            spans.append(llm("m", "root", at=1, attributes=tools))
        alternates_skills = rng.random() < 0.4
        for n in range(rng.randint(1, 7)):
            fields = {
                "skill": ("send_sms", "lookup")[n % 2 if alternates_skills else rng.random() < 0.4],
                "at": 20 * n + 20,
                "params": msgspec.json.encode(
                    params() if alternates_skills else rng.choice(common_params)
                ).decode(),
            }
            if rng.random() < 0.3:
                spans.append(
                    failure(f"s{n}", "root", error_message=rng.choice(errors), retryable=False, **fields)
                )
            else:
                result = msgspec.json.encode(rng.choice(results)).decode()
                spans.append(call(f"s{n}", "root", result=result, **fields))
        return spans

    kinds, changed_span_count = assert_masking_keeps_findings(project, [trace() for _ in range(400)])
    assert changed_span_count > 1000
    assert {kind for kind, count in kinds.items() if count >= 3} >= {
        *("invalid_params", "loop", "duplicate_side_effect", "futile_retry", "identity_mismatch"),
        *("false_success", "masked_error", "oversized_result", "unknown_skill"),
    }


def test_a_call_takes_the_masking_note_of_the_span_that_its_params_came_from(project):
    tools = json.dumps({"gen_ai.tool.definitions": [{"name": "notify", "parameters": SCHEMA}]})
    traces = [
        [
            llm("m", attributes=tools),
            call("outer", skill="notify", at=20),
            call("inner", "outer", "notify", at=21, role="mcp_server", params=json.dumps(params)),
        ]
        for params, _ in PARAMS_AND_VALIDITY[:2]
    ]
    assert assert_masking_keeps_findings(project, traces)[0] == {"invalid_params": 1}


@pytest.mark.parametrize("note", [3, {"params": 1}, {"params": "x", "shapes": {"0" * 14: 10**12}}])
def test_a_masking_note_that_the_sender_made_up_does_no_harm(admin, note):
    GovernedSkill(admin, "weather").register("1.0.0", "low", parameters=SCHEMA)
    params = {"password": f"[phone#{'0' * 14}]", "count": "three"}
    admin.send(event(skill="weather", params=params, attributes={"skillops.masked": note}))
    assert [row["kind"] for row in admin.trace()["findings"]] == ["invalid_params"]
