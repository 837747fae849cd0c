"""When rules fire and recover.

Unless a test says otherwise, calls are to the skill "weather", and `create_rule` makes a rule named "Failing"
that fires when a skill's success rate over 10 minutes, with at least 5 calls, is below 80%.
"""

import html
import itertools

import pytest
from playwright.sync_api import expect

from skillops.alerts import evaluation, thresholds
from skillops.alerts.models import Delivery, Rule
from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.telemetry.queries.indicators import INDICATORS
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event

RULE = {"name": "Failing", "metric": "success_rate", "direction": "below", "threshold": "80%"}
_trace_numbers = itertools.count()


def calls(minute, good=0, bad=0, skill="weather", error_class="system", **fields):
    """Events for `good` successful and `bad` failed calls, `minute` minutes after T0, a trace each."""
    failure = {"status": "failed", "error_class": error_class}
    return [
        event(skill=skill, trace_id=f"t{next(_trace_numbers)}", at=minute * 60, **outcome, **fields)
        for outcome in [{}] * good + [failure] * bad
    ]


@pytest.fixture
def create_rule(admin):
    # Messages are queued only for a destination. These tests read the outbox, and deliver nothing.
    admin.post("destinations", {"name": "Never worked", "url": "json://127.0.0.1"})

    def create(**fields):
        response = admin.post("alert-rules", {**RULE, "window_minutes": 10, "min_sample": 5, **fields})
        assert response.status_code == 201, response.content
        return Rule.objects.get(id=response.json()["id"])

    return create


def check_at(rule, minute):
    """Judge the rule's window that ends `minute` minutes after T0, which is two days ago."""
    evaluation.check(rule, times.to_us(T0) + minute * times.MINUTE)


def message_titles():
    return [delivery.title.partition("] ")[2] for delivery in Delivery.objects.order_by("id")]


def test_a_rule_watches_one_agent_or_server_or_leaves_out_built_in_tools(admin, create_rule):
    admin.send(
        *calls(minute=0, bad=5, agent="billing", server="payments"),
        *calls(minute=0, good=5, agent="billing", server="orders"),
        *calls(minute=0, good=90, agent="support", server="built-in"),
    )
    narrowings = [
        {},
        {"agent": "billing"},
        {"agent": "billing", "server": "payments"},
        {"hide_built_in": True},
    ]
    for number, narrowing in enumerate(narrowings):
        check_at(create_rule(name=f"r{number}", target="all", **narrowing), minute=10)

    alerts = {alert["name"]: alert for alert in admin.get("alerts")["results"]}
    assert {name: alert["value"] for name, alert in alerts.items()} == {"r1": 0.5, "r2": 0, "r3": 0.5}
    assert alerts["r2"]["link"].endswith("&agent=billing&server=payments")
    assert alerts["r3"]["link"].endswith("&hide_built_in=true")
    assert Delivery.objects.get(title__contains="r2").body.endswith(
        "the agent billing, on the server payments"
    )
    assert "Did you mean “billing”" in admin.post("alert-rules", RULE | {"agent": "biling"}).json()["detail"]
    never_together = admin.post("alert-rules", RULE | {"agent": "support", "server": "orders"})
    assert "“support, orders”" in never_together.json()["detail"]
    admin.post(f"alert-rules/{alerts['r1']['rule_id']}", {"agent": "support"}, "patch")
    assert {alert["name"] for alert in admin.get("alerts", firing=True)["results"]} == {"r2", "r3"}


def test_one_message_on_firing_and_one_on_recovery(admin, create_rule):
    rule = create_rule()
    admin.send(
        *calls(minute=0, good=3, bad=2),
        *calls(minute=10, good=1, bad=4),
        *calls(minute=20, good=4),
        *calls(minute=40, good=4, bad=1),
        *calls(minute=0, good=5, skill="fine"),
    )

    for minute in (10, 20, 30, 40):  # failing, failing, too small a sample, no calls
        check_at(rule, minute)
    (alert,) = admin.get("alerts", firing=True)["results"]
    assert (alert["skill"], alert["first_value"], alert["value"], alert["sample"]) == ("weather", 0.6, 0.2, 5)
    assert "as of" in admin.page("alerts")
    assert "/skills/weather?from=" in admin.page().partition('id="firing"')[2].partition("</section>")[0]

    check_at(rule, minute=45)
    check_at(rule, minute=50)
    assert message_titles() == ["Firing: Failing (weather)", "Recovered: Failing (weather)"]
    assert [alert["ending"] for alert in admin.get("alerts")["results"]] == ["recovered"]
    assert 'id="firing"' not in admin.page()


def test_a_worker_with_an_old_window_or_an_old_rule_changes_nothing(admin, create_rule):
    rule, edited_rule = create_rule(), create_rule(name="Edited")
    admin.send(*calls(minute=0, bad=5), *calls(minute=10, good=5))
    admin.post(f"alert-rules/{edited_rule.id}", {"enabled": False}, "patch")

    for minute in (10, 10, 20, 20, 10):
        check_at(rule, minute)
    check_at(edited_rule, minute=10)

    assert message_titles() == ["Firing: Failing (weather)", "Recovered: Failing (weather)"]


def test_a_rule_counts_only_the_calls_that_its_fields_select(admin, create_rule):
    admin.send(
        *calls(minute=0, good=5, bad=5, skill="stock", error_class="business", environment="prod"),
        *calls(minute=0, bad=5, skill="pay", environment="live"),
    )
    on_failed_calls = {"metric": "failed", "direction": "above", "threshold": 5, "target": "all"}
    for rule in (
        create_rule(name="default"),
        create_rule(name="business", skill="stock", include_business=True),
        create_rule(name="prod", environment="prod"),
        create_rule(name="together", target="all"),
        create_rule(name="faults", **on_failed_calls),
        create_rule(name="failures", **on_failed_calls, include_business=True),
    ):
        check_at(rule, minute=10)

    values = {(a["name"], a["skill"]): a["value"] for a in admin.get("alerts")["results"]}
    assert values == {
        ("default", "pay"): 0,
        ("business", "stock"): 0.5,
        ("together", None): 0.5,
        ("failures", None): 10,
    }


@pytest.mark.parametrize("minute", [10, 120])  # read from the calls, and from the rollups
def test_other_environments_fire_only_the_rules_that_name_them(admin, create_rule, minute):
    admin.send(
        *calls(minute=0, good=5, environment="production"),
        *(
            call
            for name in ("staging", "Dev-2", "测试环境")
            for call in calls(minute=0, bad=5, environment=name)
        ),
        *calls(minute=0, good=5, skill="draft", environment="staging"),
    )
    for fields in (
        {"name": "each"},
        {"name": "one", "skill": "weather"},
        {"name": "all", "target": "all"},
        {"name": "staging", "environment": "staging"},
        {"name": "silent", "metric": "calls", "threshold": 1, "skill": "draft"},
    ):
        check_at(create_rule(**fields, window_minutes=minute), minute)

    assert message_titles() == ["Firing: staging (weather)", "Firing: silent (draft)"]


@pytest.mark.parametrize("code", ["FileNotFoundError", "404", "NoSuchMethodError", "CERT_HAS_EXPIRED"])
def test_an_exception_or_a_bare_status_fires_the_default_rule(admin, create_rule, code):
    admin.send(*(event(trace_id=f"t{n}", status="failed", error_code=code) for n in range(5)))

    check_at(create_rule(), minute=10)

    assert message_titles() == ["Firing: Failing (weather)"]


def test_cancelled_calls_neither_fire_nor_recover(admin, create_rule):
    rate_rule, count_rule = (
        create_rule(),
        create_rule(name="Failed", metric="failed", direction="above", threshold=10),
    )
    cancelled = {"good": 20, "status": "cancelled"}
    admin.send(
        *calls(minute=0, good=5),
        *calls(minute=0, **cancelled),
        *calls(minute=10, bad=5),
        *calls(minute=20, **cancelled),
    )

    check_at(rate_rule, minute=10)
    check_at(count_rule, minute=10)
    assert message_titles() == []
    check_at(rate_rule, minute=20)
    check_at(rate_rule, minute=30)
    assert message_titles() == ["Firing: Failing (weather)"]


def test_an_alert_ends_after_a_week_with_too_few_calls(admin, create_rule):
    rule, week = create_rule(), 7 * 24 * 60
    admin.send(*calls(minute=0, bad=5))

    endings = []
    for minute in (10, week, week + 10):
        check_at(rule, minute)
        endings += [alert["ending"] for alert in admin.get("alerts")["results"]]

    assert endings == [None, None, "too_few_calls"]
    assert message_titles() == ["Firing: Failing (weather)"]


def test_every_metric_fires_on_its_bad_side_unless_told_otherwise(admin):
    fires_below = {"calls", "success_rate", "success_rate_excluding_business"}
    for metric in INDICATORS:
        body = {"name": metric, "metric": metric, "threshold": 0.5}
        created = admin.post("alert-rules", body).json()
        patched = admin.post(
            f"alert-rules/{admin.post('alert-rules', RULE).json()['id']}", body, "patch"
        ).json()
        assert (
            created["direction"] == patched["direction"] == ("below" if metric in fires_below else "above")
        ), metric

    path = f"alert-rules/{admin.post('alert-rules', RULE).json()['id']}"
    assert "other direction" in admin.post(path, {"metric": "fallback_rate"}, "patch").json()["detail"]
    assert admin.post(path, RULE | {"metric": "fallback_rate"}, "patch").json()["direction"] == "below"


@pytest.mark.parametrize(
    ("field", "typed_text", "suggestion"),
    [
        ("skill", "wether", "weather"),
        ("skill", "WEATHER", "weather"),
        ("skill", "退款申清", "退款申请"),
        ("skill", "refnud", "refund"),
        ("environment", "stagign", "staging"),
        ("environment", "prod", "production"),
    ],
)
def test_a_misspelt_name_is_refused_unless_unseen_names_are_allowed(
    admin, create_rule, field, typed_text, suggestion
):
    admin.send(
        *calls(minute=0, good=1, environment="production"),
        *calls(minute=0, good=1, skill="退款申请", environment="staging"),
    )
    GovernedSkill(admin, "refund").register("1")

    for path, method in (("alert-rules", "post"), (f"alert-rules/{create_rule().id}", "patch")):
        refusal = admin.post(path, RULE | {field: typed_text}, method)
        assert (refusal.status_code, refusal.json()["field"]) == (400, field)
        assert f"Did you mean “{suggestion}”?" in refusal.json()["detail"]

    rule = create_rule(**{field: typed_text}, allow_unseen=True)
    assert (
        admin.post(f"alert-rules/{rule.id}", {"name": "Renamed", field: typed_text}, "patch").status_code
        == 200
    )


def test_a_rule_that_no_call_has_matched_says_so_until_one_does(admin):
    admin.send(*calls(minute=0, good=1, environment="dev"))
    assert "only from: dev" in admin.post("alert-rules", RULE).json()["detail"]
    saved_rule = admin.post("alert-rules", RULE | {"skill": "launch"}).json()
    assert "“launch” has had no call yet" in saved_rule["detail"]

    check_at(Rule.objects.get(id=saved_rule["id"]), minute=10)
    assert "No matching call yet" in admin.page("alerts")

    admin.send(*calls(minute=0, good=1, skill="launch"))
    check_at(Rule.objects.get(id=saved_rule["id"]), minute=40)
    assert admin.get(f"alert-rules/{saved_rule['id']}")["hindrance"] == "sample"  # too few calls to judge
    assert admin.post("alert-rules", RULE | {"skill": "launch"}).json()["detail"] is None


def test_the_form_follows_the_metric_and_questions_a_misspelt_skill(server, new_page):
    api = server.api(project="rule-form", user="rule-writer")
    api.post("/api/v1/events", json=calls(minute=0, good=1)).raise_for_status()
    api.wait_until_stored()
    page = server.sign_in(new_page(), "rule-writer")
    page.goto(f"{server.url}/p/rule-form/alerts?rule=new")
    allow_checkbox = page.get_by_label("Allow names that have had no calls")

    for metric, direction in (("fallback_rate", "above"), ("calls", "below"), ("p95_ms", "above")):
        page.select_option("[name=metric]", metric)
        expect(page.locator("[name=direction]")).to_have_value(direction)
        expect(page.locator("[name=threshold]")).to_have_value("")
        page.fill("[name=threshold]", "1")
    page.select_option("[name=target]", "skill")
    expect(allow_checkbox).to_be_hidden()
    page.fill("[name=skill]", "weather2")
    page.fill("[name=name]", "Slow")
    allow_checkbox.check()
    page.get_by_role("button", name="Save").click()

    expect(page.locator("#toast")).to_contain_text("“weather2” has had no call yet")
    expect(page.locator("#rules")).to_contain_text("p95 latency above 1 ms")


def test_every_indicator_can_fire(admin, create_rule):
    usage = {"input_tokens": 5, "output_tokens": 5, "cost_usd": 0.1}
    admin.send(*calls(minute=0, good=4, bad=1, duration_ms=5, result="ok", usage=usage))

    for name, indicator in INDICATORS.items():
        check_at(
            create_rule(
                name=name, metric=name, skill="weather", threshold=0.9 if indicator.unit == "rate" else 1000
            ),
            minute=10,
        )

    assert {alert["metric"] for alert in admin.get("alerts")["results"]} == set(INDICATORS)
    assert admin.page("alerts").count("/skills/weather?") == 2 * len(INDICATORS)


@pytest.mark.parametrize("fields", [{"skill": "weather"}, {"target": "each"}, {"target": "all"}])
def test_calls_falling_to_zero(admin, create_rule, fields):
    rule = create_rule(metric="calls", threshold=1, **fields)
    admin.send(*calls(minute=0, good=5), *calls(minute=0, good=1, skill="rare"), *calls(minute=30, good=1))

    counts = []
    for minute in (10, 20, 30, 40):
        check_at(rule, minute)
        counts.append(len(message_titles()))

    assert counts == [0, 1, 1, 2]


def test_a_lagging_queue_is_neither_a_recovery_nor_silence(admin, create_rule):
    failure_rule, silence_rule = (
        create_rule(window_minutes=5000),
        create_rule(name="Silent", metric="calls", threshold=1, target="all"),
    )
    admin.send(*calls(minute=0, bad=5))
    check_at(failure_rule, minute=10)
    admin.send(*calls(minute=20, good=30))
    admin.post("events", calls(minute=30, good=1))

    for rule in (failure_rule, silence_rule):
        evaluation.check(rule, times.now_us())
    assert message_titles() == ["Firing: Failing (weather)"]
    assert {rule["hindrance"] for rule in admin.get("alert-rules")["results"]} == {"queue"}

    admin.wait_until_stored()
    evaluation.check(failure_rule, times.now_us())
    assert message_titles()[1:] == ["Recovered: Failing (weather)"]


def test_clickhouse_being_down_is_not_a_recovery(admin, create_rule, clickhouse):
    rule = create_rule(metric="failed", direction="above", threshold=1, window_minutes=5000)
    admin.send(*calls(minute=0, bad=5))
    check_at(rule, minute=10)

    clickhouse.stop()
    try:
        evaluation.check_due()
        page = admin.page("alerts", rule="new")
    finally:
        clickhouse.start_and_wait()

    assert "Cannot read the metrics" in page
    evaluation.check_due()
    assert admin.get(f"alert-rules/{rule.id}")["hindrance"] is None
    assert message_titles() == ["Firing: Failing (weather)"]


@pytest.mark.parametrize(
    ("method", "body", "ending"),
    [
        ("patch", {"name": "Renamed", "threshold": 0.8}, None),
        ("patch", {"threshold": 0.5}, "changed"),
        ("patch", {"enabled": False}, "switched_off"),
        ("delete", {}, "deleted"),
    ],
)
def test_changing_a_firing_rule(admin, create_rule, method, body, ending):
    rule, skill = create_rule(), "<b>退款/a</b>"
    admin.send(*calls(minute=0, bad=5, skill=skill))
    check_at(rule, minute=10)

    assert admin.post(f"alert-rules/{rule.id}", body, method).status_code < 300

    (alert,) = admin.get("alerts")["results"]
    assert (alert["ending"], alert["threshold"], len(message_titles())) == (ending, 0.8, 1)
    page = admin.page("alerts")
    assert html.escape(skill) in page
    assert skill not in page


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"threshold": 95}, "write 95% or 0.95"),
        ({"threshold": 0}, "Nothing is below 0"),
        ({"threshold": 1, "direction": "above"}, "No rate is above"),
        ({"metric": "speed"}, "p95_ms"),
        ({"target": "skill"}, "Name the skill"),
        ({"target": "all", "skill": "a"}, "Only a rule for one skill"),
        ({"window_minutes": 0}, "window_minutes"),
    ],
)
def test_a_bad_rule_is_refused_with_its_reason(admin, fields, reason):
    response = admin.post("alert-rules", RULE | fields)

    assert response.status_code == 400
    assert reason in response.json()["detail"]


@pytest.mark.parametrize(
    ("typed_text", "unit", "value"),
    [("7%", "rate", 0.07), ("９９.５ ％", "rate", 0.995), ("1.5 S", "ms", 1500), (1e-07, "usd", 1e-07)],
)
def test_thresholds_as_people_type_them(typed_text, unit, value):
    assert thresholds.parse(typed_text, unit) == value
    assert thresholds.parse(thresholds.to_text(value, unit), unit) == value


@pytest.mark.parametrize("typed_text", ["1,500", "nan", "-1", "5%", "", True, [1]])
def test_unreadable_thresholds(typed_text):
    with pytest.raises(InvalidRequest, match="1500 ms"):
        thresholds.parse(typed_text, "ms")


def test_another_project_sees_and_changes_nothing(admin, create_rule, member, make_project):
    rule, outsider = create_rule(), member("admin", "outsider", make_project())
    admin.send(*calls(minute=0, bad=5))
    check_at(rule, minute=10)

    for path in ("alerts", "alert-rules", "destinations", "deliveries"):
        assert admin.get(path)["results"]
        assert outsider.get(path)["results"] == []
    for path in ("alert-rules", "destinations"):
        our_id = admin.get(path)["results"][0]["id"]
        assert outsider.post(f"{path}/{our_id}", method="delete").status_code == 404
