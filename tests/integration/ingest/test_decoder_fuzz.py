"""Fuzzing the decoders. Valid input is corrupted in only a few places, so that it gets deep into the code."""

import gzip
import io
import json
import re
from contextlib import suppress

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ingest.common import json_text
from ingest.importer import chat_logs, files, senders
from ingest.importer.chat_events import DEFAULT_ERROR_PATTERN, ChatConverter
from ingest.importer.trace_downloads import from_tempo
from ingest.receive import limits
from skillops.core.errors import InvalidRequest
from skillops.definitions import yaml_json
from skillops.quality.suspects import scans
from tests.support import otel, oversized_bodies
from tests.support.fuzzing import (
    AWKWARD,
    FUZZ_MULTIPLIER,
    NUMBERS,
    TEXTS,
    container_key_pairs,
    examples,
    unshrunk,
)
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event, model_call
from tests.support.paths import CAPTURES

pytestmark = pytest.mark.slow

SYNTAX_BYTES = [
    *(bytes([byte]) for byte in b"\"'\\,:[]{}\n\r\t\0\xff&*!|#-%"),
    b"\\ud83d",
    b"\xef\xbb\xbf",
    b"1e9999",
]
SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": "string", "pattern": "^A", "maxLength": 9, "description": "订单号"},
        "n": {"type": "number", "minimum": 0, "multipleOf": 0.5, "default": 1},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}},
    },
    "$defs": {"tag": {"anyOf": [{"enum": ["a", "b"]}, {"type": "null"}]}},
}
EVENTS = [
    event("a", kind="agent", context="退款", caller={"user_id": "u1", "session_id": "c1", "channel": "app"}),
    model_call(
        "m",
        input_tokens=10,
        output_tokens=2,
        parent_span_id="a",
        requested=[{"call_id": "c", "skill": "refund"}],
    ),
    event("r", kind="route", confidence=0.5, candidates=["refund", "pay"], next_decision={"skill": "refund"}),
    event(
        *("s1", "refund"),
        **{
            "at": 1,
            "parent_span_id": "a",
            "call_id": "c",
            "version": "1",
            "duration_ms": 5,
            "external_ms": 2,
        },
        params={"id": "A1", "n": 1.5, "tags": ["a"], "phone": "13800138000"},
        result={"result": "failed", "error": {"code": "TIMEOUT", "message": "slow", "retryable": True}},
        attributes={"tool.json_schema": SCHEMA, "tool.description": "Refunds"},
    ),
    event("s2", "refund", at=2, fallback="retry", fallback_of="s1", raw_params="{id: 1}", confirmed=False),
    event("s3", "pay", at=3, parent_span_id="s2", error_class="param", environment="test", result="已退款"),
    event("e", kind="llm", at=4, usage={"cost_usd": 1, "cached_input_tokens": 1}, next_decision="已为您退款"),
]
CHAT = {
    "id": "c1",
    "timestamp": T0.isoformat(),
    "model": "gpt-4o-mini",
    "tools": [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}],
    "messages": [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "退款"}], "created": T0.timestamp()},
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "function": {"name": "refund", "arguments": '{"id": "A1"}'}}],
            "usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 1}},
        },
        {"role": "tool", "tool_call_id": "c", "content": "Error: no"},
        {"role": "assistant", "content": "Done", "reasoning_content": "hm"},
    ],
}
MANIFEST = {
    "name": "refund",
    "version": "2",
    "description": "Refunds",
    "risk": "low",
    "api": {
        "endpoint": "orders.refund",
        "method": "post",
        "parameters": [
            {"name": "id", "type": "string", "required": True, "enum": ["a"], "aliases": {"A": "a"}}
        ],
    },
    "result_schema": SCHEMA,
    "timeout": 3000,
    "retry_on_timeout": False,
    "depends_on": ["pay"],
    "owner": "team",
    "systems": ["erp"],
    "launch_date": "2026-01-01",
    "metadata": {"version": "2"},
}
TOOLS = {
    "tools": [
        {"name": "a", "inputSchema": SCHEMA, "outputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
        {"name": "b", "description": "B", "input_schema": SCHEMA},
        {"type": "function", "function": {"name": "c", "parameters": SCHEMA, "strict": True}},
    ]
}
CASE = {
    "request": "退款",
    "expected_skill": "refund",
    "expected_params": {"id": 1.10},
    "history": [{"role": "user", "content": "hi"}],
    "candidates": ["refund"],
    "trace_id": 7,
}
CSV_TABLE = (
    'request,expected_skill,params,history,user_id\n"a, b",refund,"{""id"": 1}",[],="007"\nc,none,,,u2\n'
)

# A true random generator: in a run this short, Hypothesis would pick only the first few items of each list.
randoms = st.randoms(use_true_random=True)


def with_bad_values(document, random):
    """Return a copy in which up to three values are deleted, swapped, nested or replaced by awkward ones."""
    document = json.loads(json.dumps(document))
    for _ in range(random.randint(1, 3)):
        if not (slots := list(container_key_pairs(document))):
            break
        (owner, key), (source, source_key) = random.choice(slots), random.choice(slots)
        roll = random.random()
        if roll < 0.1:
            del owner[key]
        elif roll < 0.2:
            owner[key] = json.loads(json.dumps(source[source_key]))
        elif roll < 0.3:
            owner[key] = json.dumps(owner[key])
        elif roll < 0.35:
            depth = random.choice([60, 190])
            owner[key] = json.loads("[" * depth + "]" * depth)
        elif roll < 0.45 and isinstance(owner, dict):
            owner[random.choice(TEXTS)] = owner.pop(key)
        else:
            same_type_values = TEXTS if isinstance(owner[key], str) else NUMBERS
            owner[key] = json.loads(json.dumps(random.choice(random.choice([same_type_values, AWKWARD]))))
    return document


def with_bad_bytes(data, random, chance=0.25):
    while random.random() < chance:
        at = random.randrange(len(data) + 1)
        data = (
            data[:at]
            + random.choice([b"", *SYNTAX_BYTES])
            + data[at + random.choice([0, 0, 1, 1, 9, 10**6]) :]
        )
    return data


def as_json(document, random):
    return json.dumps(document, ensure_ascii=random.random() < 0.7).encode(errors="surrogatepass")


def with_bad_text(text, random):
    """Corrupt the JSON inside a string, where formats keep most of their structure, or replace the string."""
    with suppress(ValueError):
        if isinstance(inner := json.loads(text), dict | list) and random.random() < 0.8:
            return json.dumps(with_bad_values(inner, random))
    return random.choice(TEXTS).encode(errors="replace").decode()


def upload(member, path, file_field, content, filename="a.csv", **fields):
    return member.api.post(f"/api/v1/{path}", {file_field: SimpleUploadedFile(filename, content), **fields})


@pytest.fixture
def fuzzing_admin(admin):
    """An admin. After the test, whatever it sent must be stored, assembled, scanned and shown."""
    GovernedSkill(admin).register("1", "high", parameters=SCHEMA, result_schema=SCHEMA)
    yield admin
    admin.wait_until_stored()
    assert admin.post("suspects/scan", {"from": "2000-01-01"}).status_code == 202
    scans.run_due()
    assert admin.project.scans.get().error == ""
    calls = admin.get("calls", limit=min(1000, 2 + 5 * FUZZ_MULTIPLIER), **{"from": "2000-01-01"})["results"]
    assert calls
    for trace_id in {call["trace_id"] for call in calls}:
        admin.page("traces", id=trace_id)


def test_events(fuzzing_admin):
    @unshrunk(count=50)
    @given(randoms)
    def run(random):
        trace = {"trace_id": str(random.random())}
        events = with_bad_values([item | trace for item in EVENTS], random)
        lines = b"\n".join(as_json(item, random) for item in events)
        body = random.choice([lines, as_json(events, random), as_json({"events": events}, random)])
        assert fuzzing_admin.post("events", with_bad_bytes(body, random)).status_code in (202, 400)

    run()


def test_otlp_from_real_frameworks(fuzzing_admin):
    captures = [path.read_bytes() for path in sorted(CAPTURES.glob("*/*.pb"))]
    tool_span = otel.tool(
        attributes={f"skillops.{name}": "1" for name in ("version", "duration_ms", "candidates")}
    )

    @unshrunk(count=25)
    @given(randoms)
    def run(random):
        export, trace_id = ExportTraceServiceRequest.FromString(random.choice(captures)), random.randbytes(16)
        spans = [
            span for group in export.resource_spans for scope in group.scope_spans for span in scope.spans
        ]
        for span in spans:
            span.trace_id = trace_id
            if random.random() < 0.1:
                span.parent_span_id = random.choice(spans).span_id
                span.end_time_unix_nano = random.choice([0, 2**63, 2**64 - 1])
            for pair in random.sample(list(span.attributes), min(2, len(span.attributes))):
                if (roll := random.random()) < 0.7:
                    pair.value.string_value = with_bad_text(pair.value.string_value, random)
                elif roll < 0.85:
                    pair.value.int_value = random.choice([-1, 2**32 - 1, 2**32, 2**63 - 1])
                else:
                    pair.value.double_value = float(random.choice(["nan", "-inf", "1e308", "0.5"]))
        intact_body = export.SerializeToString()
        limits._check_counts(intact_body, limits._LAYOUTS[export.DESCRIPTOR.full_name])  # it is valid
        body = with_bad_bytes(intact_body, random)
        response = fuzzing_admin.api.post("/v1/traces", body, otel.PROTOBUF)
        assert response.status_code in ((200,) if body == intact_body else (200, 400))

        spans = [
            tool_span,
            otel.chat(5, 1, {"a": {"b": [1.5, True]}}, id=2, events={"exception": {"a": "b"}}),
        ]
        spans = [span | {"traceId": random.randbytes(16).hex(), "status": {"code": 2}} for span in spans]
        body = as_json(with_bad_values(otel.request(*spans, resource={"service.name": "a"}), random), random)
        assert fuzzing_admin.api.post("/v1/traces", with_bad_bytes(body, random), otel.JSON).status_code in (
            200,
            400,
        )

    run()


def test_imported_files(fuzzing_admin):
    converter = ChatConverter(re.compile(DEFAULT_ERROR_PATTERN))

    def outgoing_spans(location, record):
        match files.format_of(record):
            case files.Format.CONVERSATION:
                return senders.event_spans(location, converter.events(chat_logs.read(record)))
            case files.Format.OTLP:
                assert all(
                    item.body.encode() for item in senders.OtlpSender.items(location, from_tempo(record))
                )
        return []

    @unshrunk(count=30)
    @given(randoms)
    def run(random):
        logs = [
            with_bad_values(CHAT | {"id": str(random.random())}, random),
            with_bad_values(otel.request(otel.tool()), random),
        ]
        lines = b"\n".join(as_json(log, random) for log in logs)
        data, name = (
            with_bad_bytes(random.choice([lines, json.dumps(logs, indent=1).encode()]), random),
            "a.json",
        )
        if random.random() < 0.2:
            data, name = with_bad_bytes(gzip.compress(data, mtime=0), random), "a.json.gz"
        for value in files.read_values(io.BytesIO(data), name):
            for location, record in files.split_records(value, name):
                with suppress(InvalidRequest):
                    body = f"[{','.join(item.body for item in outgoing_spans(location, record))}]"
                    assert fuzzing_admin.post("events", body).status_code in (202, 400)

    run()


def test_definitions(admin):
    GovernedSkill(admin).register("1", "low", parameters=SCHEMA)
    statuses = set()
    for name, document in (("skill.json", MANIFEST), ("tools.json", TOOLS)):
        response = upload(admin, "registry/push", "files", json.dumps(document).encode(), name, dry_run=True)
        assert response.status_code == 200, response.json()["detail"]

    @unshrunk(count=25)
    @given(randoms)
    def run(random):
        name = random.choice(["skill.yaml", "skill.json", "SKILL.md", "tools.json"])
        document = with_bad_values(
            TOOLS if name == "tools.json" else MANIFEST | {"version": str(random.random())}, random
        )
        content = as_json(document, random)
        if not name.endswith(".json"):
            with suppress(UnicodeError):
                content = yaml_json.to_yaml(document).encode()
            content = b"---\n" + content + b"---\nSteps" if name == "SKILL.md" else content
        response = upload(admin, "registry/push", "files", with_bad_bytes(content, random), name)
        statuses.add(response.status_code)
        for pushed in response.json().get("results", [])[:1]:
            admin.get(f"skills/{pushed['name']}/diff", to=pushed["version"])
            version = admin.project.skills.get(name=pushed["name"]).versions.latest("id")
            assert version.behaviour.digest == version.digest

    run()
    assert {200, 400} <= statuses <= {200, 400, 409}


def test_whitelists_and_case_files(admin):
    plain_workbook = oversized_bodies.workbook_with(
        oversized_bodies.SHEET, after=b"</row>", unit=b"", count=0
    )
    statuses = set()

    @unshrunk(count=40)
    @given(randoms)
    def run(random):
        cell = random.choice(TEXTS).encode(errors="surrogatepass")
        table = CSV_TABLE.encode().replace(random.choice([b"u2", b"none", b"[]", b"params"]), cell)
        xml = b'<row><c t="%s"><v>%s</v></c></row>' % (random.choice([b"n", b"s", b"d", b"b", b"str"]), cell)
        workbook = (
            oversized_bodies.workbook_with(oversized_bodies.SHEET, after=b"</row>", unit=xml, count=1)
            if random.random() < 0.2
            else plain_workbook
        )
        ids = random.choice([table, as_json(with_bad_values(["u1", 2], random), random), workbook])
        column = random.choice(["", "", "*", "2", "²", "9" * 200, "user_id"])
        cases = random.choice([table, as_json(with_bad_values(CASE, random), random), workbook])
        for response in (
            upload(
                admin,
                "whitelists/preview",
                "members",
                with_bad_bytes(ids, random, chance=0.5),
                group="a",
                column=column,
            ),
            upload(admin, "cases/import", "file", with_bad_bytes(cases, random, chance=0.5)),
        ):
            statuses.add(response.status_code)

    run()
    assert {200, 400} <= statuses <= {200, 400, 413}
    if (exported := admin.api.get("/api/v1/cases.csv").content).count(b"\n") > 1:
        reimport = upload(admin, "cases/import", "file", exported).json()
        assert (reimport["added"], reimport["changed"]) == (0, 0)


@examples(100)
@given(
    st.lists(st.sampled_from(["\\\\", "\\ud83d", "\\uDE00", "ud83d", "ude00", "\\n", "a"])), st.integers(1, 9)
)
def test_only_lone_surrogates_are_replaced_wherever_the_text_is_cut(parts, piece_length):
    text = f'"{"".join(parts)}"'
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "SAFE_LENGTH", piece_length)
        assert json_text.loads(text) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(text))


TRACE_SHAPES = {
    "spread over many partitions": lambda: [
        event(n, start_time=f"{2001 + n // 12}-{n % 12 + 1:02}-01T00:00:00Z")
        for n in range(120 if FUZZ_MULTIPLIER else 3)
    ],
    "a chain deeper than Python's stack": lambda: [event(n, parent_span_id=n + 1) for n in range(1200)],
    "a ring of parents and fallbacks": lambda: [
        event(n, parent_span_id=(n + 1) % 50, fallback="retry", fallback_of=(n + 1) % 50) for n in range(50)
    ],
    "the largest figures, summed": lambda: [
        event(n, duration_ms=366 * 86_400_000, usage={"input_tokens": 2**32 - 1, "cost_usd": 1e9})
        for n in range(50)
    ],
}


@pytest.mark.parametrize("shape", TRACE_SHAPES)
def test_a_trace_of_an_extreme_shape_is_not_parked(admin, shape):
    events = TRACE_SHAPES[shape]()
    admin.send(*events)
    assert admin.trace()["span_count"] == len(events)
