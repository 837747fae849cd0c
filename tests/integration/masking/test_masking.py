"""Masking through intake, searches, settings and pages. `event()` is the span s1 of the trace t1."""

import json

import pytest
from playwright.sync_api import expect

from skillops.masking.masks import MASK
from skillops.masking.models import Policy
from skillops.storage import queue
from skillops.telemetry import stored_spans
from skillops.telemetry.queries import sessions, traces
from tests.support.members import event

PHONE, EMAIL = "13800138000", "li.lei@example.com"


def change_policy(admin, **body):
    response = admin.post("masking", body, "patch")
    assert response.status_code == 200, response.content
    return response.json()


def matching_traces(member, q="", **query):
    return sorted(row["trace_id"] for row in member.get("calls", q=q, **query)["results"])


def test_nothing_personal_reaches_the_queue_or_the_spans(admin, project):
    private_event = event(
        context=f"电话{PHONE}，用 tr0ub4dor 登录",
        params={"password": "tr0ub4dor", "order": "A12345678", "to": json.dumps({"n": int(PHONE)})},
        raw_params=f"{{phone: {PHONE}",
        result={"recipient": {"name": "李雷", "address": "建国路88号"}, "error": "tr0ub4dor is wrong"},
        status="failed",
        error_message=f"tr0ub4dor is wrong for {EMAIL}",
        candidates=["weather", EMAIL],
        next_decision=f"已发到{EMAIL}",
        attributes={
            "http.request.header.authorization": "Basic dXNlcjpwdw==",
            "otel.events": [{"exception.message": json.dumps(["tr0ub4dor", "refused:\ntr0ub4dor"])}],
        },
    )
    assert (
        admin.post("events", [private_event, event("s2", kind="other", name=f"GET /u/{PHONE}")]).status_code
        == 202
    )
    owner = {"key": "owner", "value": {"stringValue": EMAIL}}
    otel_span = {
        "traceId": "ab" * 16,
        "spanId": "cd" * 8,
        "name": "x",
        "startTimeUnixNano": "1790000000000000000",
    }
    export = {
        "resourceSpans": [{"resource": {"attributes": [owner]}, "scopeSpans": [{"spans": [otel_span]}]}]
    }
    assert (
        admin.api.post("/v1/traces", json.dumps(export), content_type="application/json").status_code == 200
    )

    queued = []
    queue.get().rewrite(project.id, lambda payload: queued.append(payload))  # only reads the payloads
    admin.wait_until_stored()
    trace_hours = [
        (trace, hour) for trace in ("t1", "ab" * 16) for hour in traces.stored_hours(project.id, trace)
    ]
    spans = stored_spans.read_spans(project.id, trace_hours)
    assert (len(queued), len(spans)) == (2, 3)
    all_text = b"".join(queued).decode(errors="ignore") + repr(spans) + admin.page("traces/t1")
    personal_values = (PHONE, EMAIL, "tr0ub4dor", "李雷", "建国路", "dXNlcjpwdw")
    assert [value for value in personal_values if value in all_text] == []
    assert admin.calls()["s1"]["params"]["order"] == "A12345678"


def test_a_search_finds_masked_calls_and_those_stored_unmasked(admin):
    change_policy(admin, enabled=False)
    admin.send(event(trace_id="before", context=f"请打{PHONE}", params={"first_name": "Mia"}))
    change_policy(admin, enabled=True)
    admin.send(
        event(trace_id="context", context="请打 +86 138-0013-8000 找我"),
        event(trace_id="params", params={"phone": int(PHONE), "first_name": "Mia"}),
        event(trace_id="result", result={"to": EMAIL, "address": "建国路88号"}, attributes={"tel": PHONE}),
        event(trace_id="other", context="请打13800138001", params={"fax": "(415) 555-2671"}),
    )
    for enabled in (True, False):
        change_policy(admin, enabled=enabled)
        for query_text in (PHONE, "138 0013 8000", "＋８６１３８００１３８０００"):
            assert matching_traces(admin, query_text) == ["before", "context", "params", "result"]
    assert matching_traces(admin, f"{PHONE} 找我") == ["context"]
    assert matching_traces(admin, "mia") == ["before", "params"]
    assert matching_traces(admin, EMAIL.upper()) == matching_traces(admin, "建国路88号") == ["result"]
    assert matching_traces(admin, attribute=f"tel={PHONE}") == ["result"]
    assert matching_traces(admin, "14155552671") == matching_traces(admin, "4155552671") == ["other"]
    assert matching_traces(admin, admin.calls("params")["s1"]["params"]["phone"]) == [
        "context",
        "params",
        "result",
    ]
    assert matching_traces(admin, "13900139000") == []
    assert "traces/result" in admin.page("find", q=EMAIL)


def test_projects_have_masks_of_their_own_that_outlive_the_secret_key(admin, member, make_project, settings):
    other_admin = member("admin", "other", make_project())
    masks = []
    for project_admin in (admin, other_admin):
        project_admin.send(event(context=PHONE))
        masks.append(project_admin.calls()["s1"]["context"])
    assert masks[0] != masks[1]
    settings.SECRET_KEY = "another" * 8
    assert admin.post("masking/preview", {"text": PHONE}).json() == {"text": masks[0], "masks": 1}


@pytest.mark.parametrize("user", [PHONE, EMAIL])
def test_a_user_id_is_not_masked_so_whitelists_and_pages_find_it(admin, project, user):
    admin.send(event(user_id=user, params={"user_id": user}))
    assert MASK.fullmatch(admin.calls()["s1"]["params"]["user_id"])
    assert (admin.trace()["user_id"], admin.trace()["findings"]) == (user, [])
    assert sessions.seen_users(project.id, [user, "u1"]) == {user}
    assert admin.get(f"users/{user}")["user_id"] == user
    assert matching_traces(admin, user_id=user) == ["t1"]


def test_a_comment_is_masked(admin, project):
    response = admin.post("feedback", {"trace_id": "t1", "score": -1, "comment": f"回电{PHONE}"})
    assert MASK.sub("M", project.feedback.get().comment) == "回电M"
    assert PHONE not in response.content.decode()


def test_a_change_applies_at_once_and_is_audited_without_the_digest_key(admin, member):
    settings = change_policy(
        admin, rules={"phone": False}, keys=["plate"], patterns=[r"VIP-\d+"], reason="Callbacks"
    )
    assert settings == member("viewer").get("masking")
    assert [rule for rule, is_on in settings["rules"].items() if not is_on] == ["phone"]
    admin.send(event(params={"a": PHONE, "plate": "京A1"}), event("s2", context="VIP-7"))
    calls = admin.calls()
    assert MASK.sub("M", json.dumps([calls["s1"]["params"], calls["s2"]["context"]])) == (
        f'[{{"a": "{PHONE}", "plate": "M"}}, "M"]'
    )
    change_policy(admin, keys=["plate"])
    (entry,) = admin.get("audit", action="masking.changed")["results"]
    assert (entry["reason"], entry["details"]["rules_off"]) == ("Callbacks", {"from": [], "to": ["phone"]})
    visible_text = json.dumps([entry, settings]) + admin.page("settings/masking")
    assert Policy.objects.get().digest_key not in visible_text
    for path, method in (("masking", "patch"), ("masking/preview", "post")):
        assert member("approver").post(path, {"text": "x", "enabled": False}, method).status_code == 403


@pytest.mark.parametrize(
    ("body", "message_part"),
    [
        ({"patterns": ["(a"]}, "missing )"),
        ({"patterns": [r"(a)\1"]}, "back-references"),
        ({"patterns": ["a*"]}, "empty text"),
        ({"patterns": [r"\pL{900}"]}, "\\pL{900}"),
        ({"patterns": ["a"] * 21}, "20"),
        ({"keys": ["--"]}, "not the name of a key"),
        ({"rules": {"phones": False}}, "phones"),
    ],
)
def test_a_bad_setting_is_refused(admin, body, message_part):
    before = admin.get("masking")
    response = admin.post("masking", body, "patch")
    assert (response.status_code, message_part in response.json()["detail"]) == (400, True), response.content
    assert admin.get("masking") == before


def test_a_pattern_that_would_backtrack_for_ever_does_not_stall_intake(admin):
    change_policy(admin, patterns=["(a+)+b", "(?:x.*y|x)"])
    admin.send(event(context="a" * 100_000 + "x"))
    assert MASK.sub("M", admin.calls()["s1"]["context"]) == "a" * 100_000 + "M"


def test_the_page_tries_settings_before_they_are_saved(server, new_page):
    page = new_page()
    api = server.api(project="masking", user="masker")
    server.sign_in(page, "masker")
    page.goto(f"{server.url}/p/masking/settings/masking")
    output = page.locator("#trial output")
    expect(output.locator("mark")).to_have_count(5)  # the masks in the page's own sample text
    page.get_by_label("E-mail addresses").uncheck()
    page.get_by_label("More keys to mask").fill("order_id\n\nplate")
    expect(output).to_contain_text(EMAIL)
    expect(output).not_to_contain_text("202612250930001234")
    assert api.read("masking")["keys"] == []
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved, for traces")).to_be_visible()
    saved_policy = api.read("masking")
    assert (saved_policy["enabled"], saved_policy["keys"]) == (True, ["order_id", "plate"])
    assert [rule for rule, is_on in saved_policy["rules"].items() if not is_on] == ["email"]
