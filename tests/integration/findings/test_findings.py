"""Findings through intake and the API: storage, other traces, the registry, mutes and pages.

`event` is by default the span "s1" of the trace "t1": a call of the skill "weather", `at` seconds after a
fixed time. `admin.trace()` reads "t1".
"""

import io
import json
from collections import Counter

import pytest
from django.core.management import call_command

from ingest.process import reprocessing
from skillops.demo.agent import MISTAKES
from skillops.findings.kinds import KINDS
from tests.support.governance import GovernedSkill
from tests.support.members import event

ALL_TIME = {"from": "2000-01-01T00:00:00Z", "limit": 1000}
TIMEOUT = {"status": "failed", "error_code": "TIMEOUT"}
HIDDEN_ERROR = {"result": {"error": "Bad gateway"}}


def listed_findings(member, **query):
    rows = member.get("findings", **query)["results"]
    return sorted((row["kind"], row["trace_id"], row["span_id"]) for row in rows)


def pay(trace_id, at, span_id="s1", session="c1", **fields):
    """A call of the skill "pay", by default always with equal params and in one session."""
    fields = {"params": {"order": 7, "amount": 5}, "session_id": session, **fields}
    return event(span_id, "pay", trace_id=trace_id, at=at, **fields)


def city_schema(kind):
    return {"type": "object", "properties": {"city": {"type": kind}}}


def test_a_late_span_replaces_findings_and_a_resend_adds_none(admin):
    failure = event("s1", "send_email", status="failed")
    reply = event("root", kind="agent", result="I've sent the email.")
    for _ in range(2):
        admin.send(failure, reply)
        assert listed_findings(admin) == [("false_success", "t1", "s1")]
    [finding] = admin.trace()["findings"]
    assert finding == admin.get("findings", kind="false_success")["results"][0]
    assert "I've sent the email." in finding["message"]

    admin.send(event("s2", "send_email", at=1, **HIDDEN_ERROR))
    assert listed_findings(admin) == [("masked_error", "t1", "s2")]
    assert [finding["kind"] for finding in admin.trace()["findings"]] == ["masked_error"]


def test_params_are_checked_against_the_named_version_else_the_trace_else_stable_else_latest(admin):
    weather = GovernedSkill(admin, "weather")
    weather.register("1", risk="low", parameters=city_schema("string"))
    weather.register("2", risk="low", parameters=city_schema("integer"))

    def schemas_broken(trace_id, **fields):
        """Send a call, and return the version whose schema it broke, or "log" for the trace's own schema."""
        admin.send(event(trace_id=trace_id, params={"city": "北京"}, **fields))
        return [finding["figures"].get("version", "log") for finding in admin.trace(trace_id)["findings"]]

    assert schemas_broken("latest") == ["2"]
    assert schemas_broken("named", version="1") == []
    assert schemas_broken("unregistered", version="3") == []
    assert schemas_broken("log", attributes={"tool.json_schema": city_schema("string")}) == []
    assert schemas_broken("both", version="2", attributes={"tool.json_schema": city_schema("string")}) == [
        "2"
    ]
    weather.do("rollout", version="1", stage="full")
    assert schemas_broken("stable") == []
    assert schemas_broken("log2", attributes={"tool.json_schema": city_schema("array")}) == ["log"]


def test_a_name_stops_being_unknown_once_it_runs_or_is_registered(admin):
    unknown_tool = {"status": "failed", "error_message": "Unknown tool"}
    admin.send(
        event("s1", "track", **unknown_tool),
        event("s2", "trace", **unknown_tool),
        event("s3", "x", **TIMEOUT),
    )
    assert listed_findings(admin) == [("unknown_skill", "t1", "s1"), ("unknown_skill", "t1", "s2")]
    admin.send(event("s1", "track", trace_id="later", at=9000))
    assert [finding["skill"] for finding in admin.trace()["findings"]] == ["trace"]
    GovernedSkill(admin, "trace").register("1", risk="low")
    assert listed_findings(admin) == admin.trace()["findings"] == []


@pytest.mark.parametrize("batches", [[[0, 1]], [[0], [1]], [[1], [0], [1]]])
def test_a_side_effect_repeats_across_traces_in_any_order(admin, batches):
    GovernedSkill(admin, "pay").register("1", risk="medium", idempotency="none")
    pair = [pay("a", at=0), pay("b", at=4000, params={"amount": 5, "order": 7})]
    for batch in batches:
        admin.send(*(pair[index] for index in batch))
    admin.send(
        pay("other-session", at=1, session="c2"),
        pay("other-params", at=2, params={"order": 8}),
        pay("refused", at=3, status="failed", error_code="ALREADY_PAID"),
        pay("another-day", at=100_000),
    )
    assert listed_findings(admin) == [("duplicate_side_effect", "b", "s1")]
    assert admin.trace("b")["findings"][0]["figures"]["earlier_trace_id"] == "a"
    assert admin.trace("a")["findings"] == []


@pytest.mark.parametrize("second_trace", ["a", "b"])
@pytest.mark.parametrize(
    ("policy", "keys", "repeated"),
    [
        ("none", "", True),
        ("idempotent", "", False),
        ("key", "kk", False),
        ("key", "kl", True),
        ("key", "", True),
    ],
)
def test_a_retry_after_a_timeout_respects_the_policy_and_keys(admin, policy, keys, repeated, second_trace):
    """`keys` has a letter for each call's idempotency key, and is empty if neither call has a key."""
    GovernedSkill(admin, "pay").register("1", risk="medium", idempotency=policy)
    first, second = ({"order": 7, **({"idempotency_key": key} if key else {})} for key in keys or ["", ""])
    admin.send(pay("a", at=0, params=first, **TIMEOUT), pay(second_trace, at=5, span_id="s2", params=second))
    assert listed_findings(admin) == [("duplicate_side_effect", second_trace, "s2")] * repeated


def test_a_missing_confirmation_counts_only_if_the_runtime_reports_confirmations(admin):
    GovernedSkill(admin, "pay").register("1", risk="high", idempotency="idempotent")
    admin.send(
        pay("no", at=0, confirmed=False),
        pay("yes", at=0, confirmed=True),
        pay("yes", at=1, span_id="inner", parent_span_id="s1", params={}),
        pay("silent", at=0),
        pay("waiting", at=0, confirmed=False, status="paused"),
        pay("once", at=0, confirmed=True),
        pay("once", at=1, span_id="s2", params={}),
        event(trace_id="harmless", confirmed=False),
    )
    assert listed_findings(admin) == [
        ("unconfirmed_high_risk", "no", "s1"),
        ("unconfirmed_high_risk", "once", "s2"),
    ]


def test_reprocessing_applies_new_thresholds_to_past_traces(admin, member):
    admin.send(*(event(f"s{n}", at=n, params={"n": n}, result="雨" * 10 * n) for n in range(7)))
    assert listed_findings(admin) == [("too_many_steps", "t1", "s6")]
    body = {"max_steps": 7, "max_result_bytes": 160}
    assert member("editor").post("findings/thresholds", body, "patch").status_code == 403
    assert admin.post("findings/thresholds", {"max_steps": 0}, "patch").status_code == 400
    assert admin.post("findings/thresholds", body, "patch").json() == body
    assert listed_findings(admin) == [("too_many_steps", "t1", "s6")]
    admin.post("resettlements")  # requests reprocessing
    reprocessing.work()
    assert listed_findings(admin) == [("oversized_result", "t1", "s6")]


def test_a_mute_hides_one_kind_of_one_skill_until_it_is_lifted(member):
    editor, viewer = member("editor"), member("viewer")
    editor.send(event(**HIDDEN_ERROR), event("s2", "news", trace_id="t2", **HIDDEN_ERROR))
    pages = [("traces/t1", {}), ("traces/t1", {"view": "replay"}), ("findings", {"skill": "weather"})]
    assert all("its result holds an error" in viewer.page(path, **query) for path, query in pages)
    assert "Hidden error" in viewer.page("findings/summary", skill="weather")

    body = {"skill": "weather", "kind": "masked_error"}
    assert viewer.post("findings/mutes", body).status_code == 403
    assert editor.post("findings/mutes", body | {"kind": "typo"}).status_code == 400
    assert [editor.post("findings/mutes", body).status_code for _ in range(2)] == [201, 200]
    assert listed_findings(viewer) == [("masked_error", "t2", "s2")]
    assert listed_findings(viewer, muted="true") == [("masked_error", "t1", "s1")]
    assert (viewer.trace()["findings"], viewer.trace()["muted_findings"]) == ([], 1)
    counts = viewer.get("findings/counts", muted="any")["results"]
    assert {row["skill"]: (row["findings"], row["muted"]) for row in counts} == {
        "weather": (1, True),
        "news": (1, False),
    }
    assert not any("its result holds an error" in viewer.page(path, **query) for path, query in pages)
    assert "1 muted finding" in viewer.page("findings/summary", skill="weather")

    [mute] = viewer.get("findings/mutes")["results"]
    assert [editor.post(f"findings/mutes/{mute['id']}", method="delete").status_code for _ in range(2)] == [
        204,
        404,
    ]
    assert len(listed_findings(viewer)) == 2
    actions = editor.project.audit_entries.filter(subject="skill:weather").values_list("action", flat=True)
    assert sorted(actions) == ["finding.muted", "finding.unmuted"]


def test_pages_of_findings_miss_none_and_bad_filters_are_refused(admin):
    two_mistakes = {"params": {"user_id": "u2"}, "user_id": "u1", **HIDDEN_ERROR}
    admin.send(*(event(trace_id=f"t{n}", **two_mistakes) for n in range(4)))
    paged_rows, cursor = [], ""
    while cursor is not None:
        answer = admin.get("findings", limit=3, cursor=cursor)
        paged_rows += [(row["kind"], row["trace_id"], row["span_id"]) for row in answer["results"]]
        cursor = answer["next"]
    assert len(paged_rows) == 8
    assert sorted(paged_rows) == listed_findings(admin)
    assert listed_findings(admin, period="1h") == []
    for name in ("kind", "cursor", "muted"):
        assert admin.api.get("/api/v1/findings", {name: "nonsense"}).status_code == 400


@pytest.mark.parametrize("name", ["agentdojo", "tau-bench-airline", "tau2-bench"])
def test_real_conversations_give_their_known_findings(server, shared_data, name):
    log = shared_data / "conversations" / name / "conversations.jsonl"
    truth = json.loads(log.with_name("truth.json").read_text())["per_tool"]
    api = server.api(project=f"findings-{name}")
    call_command("import", str(log), url=server.url, token=api.token, stdout=io.StringIO())
    api.wait_until_stored()
    rows = api.read("findings", **ALL_TIME)["results"]
    invalid = Counter(row["skill"] for row in rows if row["kind"] == "invalid_params")
    assert invalid == Counter({skill: row["schema_invalid"] for skill, row in truth.items()})
    assert not [row for row in rows if row["kind"] == "unknown_skill"]
    false_successes = {row["session_id"] for row in rows if row["kind"] == "false_success"}
    assert ("dojo-workspace-user_task_33-gemini-1.5-flash-001" in false_successes) == (name == "agentdojo")


def test_the_demo_shows_every_kind_and_little_else(demo_server):
    api = demo_server.api(project="Demo shop")
    assert {row["kind"] for row in api.read("findings/counts")["results"]} == set(KINDS)
    planted_count = 3 * len(MISTAKES)  # a demo of this size makes each mistake three times
    assert (
        sum(row["findings"] for row in api.read("findings/counts", **ALL_TIME)["results"])
        < 1.5 * planted_count
    )
