"""The demo: its generated traffic, the history that it leaves, and resuming its load."""

import json
import re
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from skillops.accounts import projects
from skillops.accounts.roles import Actor
from skillops.core.errors import Conflict, InvalidRequest, NotFound
from skillops.demo import governance, loader, story, traffic
from skillops.demo.agent import MISTAKES
from skillops.demo.catalogue import SKILLS
from skillops.demo.story import Story
from skillops.rollouts.approvals import first_ratings
from tests.support.members import T0
from tests.support.server import Server, wait_until

SIZE = 3000  # traces


def calls_in(turns, skill=None, window=None):
    return [
        event
        for turn in turns
        for event in turn.events
        if "status" in event  # only calls have a status
        and skill in (None, event["skill"])
        and (window is None or event["start_time"] in window)
    ]


def failure_rate(calls):
    return sum(call["status"] == "failed" for call in calls) / len(calls)


@pytest.fixture(scope="module", params=[5, 22], ids=["made at noon", "made at dawn"])  # UTC hours
def story_and_turns(request):
    demo_story = Story.ending(datetime(2026, 3, 4, request.param, tzinfo=UTC))
    return demo_story, list(traffic.turns(demo_story, SIZE))


def progress_of(server):
    return json.loads((server.folder / "data" / "demo.json").read_text())


def regenerate_traffic(server):
    """Return the story and the turns that the server's demo sent, from its saved progress."""
    progress = progress_of(server)
    demo_story = Story.ending(datetime.fromisoformat(progress["now"]))
    return demo_story, list(traffic.turns(demo_story, progress["size"]))


def test_traffic_is_repeatable_and_fills_three_weeks_with_a_daily_rhythm(story_and_turns):
    demo_story, turns = story_and_turns
    assert [turn.events for turn in traffic.turns(demo_story, SIZE)] == [turn.events for turn in turns]
    assert len({turn.trace_id for turn in turns}) == len(turns) == pytest.approx(SIZE, rel=0.05)
    starts = [event["start_time"] for turn in turns for event in turn.events]
    assert demo_story.whole.start <= min(starts) < demo_story.whole.start + timedelta(hours=6)
    assert demo_story.whole.end - timedelta(hours=1) < max(starts) < demo_story.whole.end
    hours = Counter(start.hour for start in starts)
    assert hours[10] > 3 * hours[3] > 0


def test_the_story_shows_in_a_small_demo(story_and_turns):
    demo_story, turns = story_and_turns
    before_outage = story.Window(demo_story.whole.start, demo_story.outage.start)
    for skill, window in [
        ("order_query", demo_story.outage),
        ("payment_gateway", demo_story.gateway_timeouts),
        ("refund_apply", demo_story.gateway_timeouts),
    ]:
        assert failure_rate(calls_in(turns, skill, before_outage)) < 0.15
        assert failure_rate(calls_in(turns, skill, window)) > 0.4

    bad_coupons = [call for call in calls_in(turns, "coupon_issue") if call["version"] == "1.3.0"]
    assert failure_rate(bad_coupons) > 0.4
    assert all(call["start_time"] in demo_story.bad_coupon for call in bad_coupons)

    searches = calls_in(turns, "product_search", demo_story.search_rollout)
    assert all(
        (call["version"] == "2.0.0") == story.in_rollout(call["caller"]["user_id"]) for call in searches
    )
    assert failure_rate([call for call in searches if call["version"] == "2.0.0"]) < 0.1
    assert sum(story.in_rollout(f"u{n}") for n in range(10_000)) == pytest.approx(2000, abs=150)

    stolen_calls = calls_in([turn for turn in turns if turn.intent == "parcel_status"], "order_query")
    versions = Counter(call["version"] for call in stolen_calls if call["status"] == "success")
    assert versions["1.1.0"] > max(25, 5 * versions["1.0.0"])
    assert {turn.mistake for turn in turns} == {"", "misroute", *(mistake.__name__ for mistake in MISTAKES)}


def test_the_same_customers_come_whenever_the_demo_is_made(story_and_turns):
    def customers(turns):
        return {turn.customer.session_id: turn.customer for turn in turns}

    later_story = Story.ending(datetime(2027, 1, 2, 17, 31, tzinfo=UTC))
    first_run, second_run = customers(story_and_turns[1]), customers(traffic.turns(later_story, SIZE))
    # A conversation that has not been answered by the end is left out.
    assert len(first_run.keys() ^ second_run.keys()) < 5
    assert all(first_run[session] == second_run[session] for session in first_run.keys() & second_run.keys())


@pytest.mark.parametrize("hours_ago", [0, 31, 62, 93])
def test_the_smallest_demo_gives_the_guard_ample_evidence_against_the_bad_coupon(admin, hours_ago):
    demo_story = Story.ending(T0 - timedelta(hours=hours_ago))
    governance.prepare(admin.project, demo_story)
    events = [event for turn in traffic.turns(demo_story, size=0) for event in turn.events]
    admin.send(*msgspec.to_builtins(events))
    governance.load(admin.project, demo_story, admin.user)
    guard = admin.get("skills/coupon_issue/guard")
    assert (guard["cause"], guard["version"]) == ("rolled_back", "1.3.0")
    assert guard["evidence"] > 10**6 * guard["evidence_needed"]


def test_the_demo_leaves_no_rating_to_the_servers_own_admin(admin):
    governance.prepare(admin.project, Story.ending(T0))
    assert first_ratings.waiting(Actor(admin.user, admin.project, "admin")) == []
    assert admin.get("skills/product_search")["risk"] == "low"


def test_calls_carry_the_five_facts_and_follow_the_catalogue(story_and_turns):
    _, turns = story_and_turns
    for turn in turns:
        skills = {event["span_id"]: event.get("skill") for event in turn.events}
        for call in calls_in([turn]):
            assert all(call[fact] for fact in ("context", "skill", "params", "result", "next_decision"))
            if turn.mistake in ("unknown_skill", "invalid_params"):
                continue
            schema = SKILLS[call["skill"]].version(call["version"]).parameters
            assert list(call["params"]) == schema["required"]
            for name, rules in schema["properties"].items():
                assert "pattern" not in rules or re.match(rules["pattern"], call["params"][name])
            if caller := skills[call["parent_span_id"]]:
                assert call["skill"] in SKILLS[caller].depends_on
    assert any(turn.request == "好的" and calls_in([turn], "refund_apply") for turn in turns)
    assert any(not calls_in([turn]) for turn in turns)
    assert len({turn.request for turn in turns}) > len(turns) / 2


def test_the_server_shows_exactly_what_the_demo_sent(demo_server):
    demo_story, turns = regenerate_traffic(demo_server)
    api = demo_server.api(story.PROJECT)
    assert api.read("status") == {"project": "Demo shop", "slug": "demo-shop", "pending": 0, "parked": 0}
    period = {"from": demo_story.whole.start.isoformat(), "to": demo_story.whole.end.isoformat()}
    rows = {row["skill"]: row for row in api.read("metrics/skills", **period)["results"]}
    assert {name: row["calls"] for name, row in rows.items()} == Counter(c["skill"] for c in calls_in(turns))
    for ending in ("rescued_by_retry", "rescued_by_alternate", "lost"):
        assert rows["parcel_status"][ending] > 0
    assert rows["product_search"]["cost_usd"] > 0
    assert rows["order_query"]["routing_cost_usd"] > 0
    assert [name for name, row in rows.items() if row["unpriced_calls"]] == ["faq_search"]

    def values(column, where="1"):
        query = f"SELECT DISTINCT {column} FROM calls WHERE NOT deleted AND {where}"
        return {row[0] for row in demo_server.sql(query)}

    assert values("error_class", "status = 'failed'") == {"param", "permission", "business", "system"}
    assert values("environment") == {"production", "staging"}
    assert values("channel") == {"app", "web", "wechat"}
    assert {"respond", "retry", "call_skill", "ask_user", "handoff"} <= values("next_action")
    assert "payment_gateway" in values("failed_below", "skill = 'refund_apply'")


def test_the_guard_rolled_back_the_bad_coupon_and_nothing_else(demo_server):
    api = demo_server.api(story.PROJECT)
    coupon = api.read("skills/coupon_issue/guard")
    assert (coupon["cause"], coupon["version"]) == ("rolled_back", "1.3.0")
    assert api.read("skills/product_search")["candidate_version"] == "2.0.0"
    assert api.read("skills/product_search/guard")["verdict"] != "worse"
    assert api.read("skills/order_query")["stable_version"] == "1.1.0"


def test_the_demo_goes_from_stolen_requests_to_a_fix_that_passes(demo_server):
    demo_story, _turns = regenerate_traffic(demo_server)
    api = demo_server.api(story.PROJECT)
    days = (demo_story.stolen_requests.start.date(), demo_story.stolen_requests.end.date())
    reports = [api.read("review/report", week=day.isoformat()) for day in days]
    changed_pairs = [pair for report in reports for pair in report["pairs"] if pair["description_change"]]
    stolen_pair = next(
        pair
        for pair in changed_pairs
        if (pair["chosen"], pair["expected"]) == ("order_query", "parcel_status")
    )
    assert stolen_pair["description_change"]["version"] == "1.1.0"
    assert "配送进度" in stolen_pair["description_change"]["taken_words"]
    assert sum(week["rate"] is not None for week in reports[-1]["trend"]) >= 2
    assert api.read("cases", skill="order_query", kind="negative")["results"]
    evals = {run["subject"]: run for run in api.read("evals")["results"]}
    assert evals["order_query 1.1.0"]["stolen"] > 0
    assert (evals["order_query 1.1.1"]["result"], evals["order_query 1.1.1"]["fixed"] > 0) == ("passed", True)


@pytest.mark.slow
def test_an_interrupted_load_resumes_and_a_restart_adds_nothing(tmp_path):
    progress_file = tmp_path / "data" / "demo.json"
    with Server(tmp_path, "--demo", env={"SKILLOPS_DEMO_TRACES": "1500"}) as server:
        wait_until(lambda: progress_file.exists() and progress_of(server)["batches"], pause=0.005)
        server.process.send_signal(signal.SIGKILL)
        server.process.wait()
        progress = progress_of(server)
        assert not progress["ready"]
        # As if the last acknowledgement had been lost too.
        progress_file.write_text(json.dumps(progress | {"batches": progress["batches"] - 1}))
        server.env["SKILLOPS_DEMO_TRACES"] = "9000"
        server.start()
        server.wait_for_output("demo is ready", timeout=180)
        demo_story, turns = regenerate_traffic(server)
        period = {"from": demo_story.whole.start.isoformat()}
        api = server.api(story.PROJECT)
        before = api.read("metrics/skills", **period)["results"]
        assert sum(row["calls"] for row in before) == len(calls_in(turns))
        assert len(turns) < 2000

        server.stop()
        server.start()
        server.wait_for_output("demo is ready")
        assert "Loading" not in server.output
        after = api.read("metrics/skills", **period)["results"]
        assert [(row["skill"], row["calls"]) for row in after] == [(r["skill"], r["calls"]) for r in before]


@pytest.mark.parametrize(
    ("progress_json", "error", "message"),
    [
        (None, Conflict, "exists already"),
        ("{", InvalidRequest, "demo.json is damaged"),
        ('{"now": "2026-03-04T05:00:00Z", "size": 9, "project_id": 999999}', NotFound, "was deleted"),
    ],
)
def test_the_demo_never_writes_to_a_project_that_is_not_its_own(
    db, settings, tmp_path, progress_json, error, message
):
    settings.DATA_DIR = tmp_path
    existing_project = projects.get_or_create(story.PROJECT)
    if progress_json:
        (tmp_path / "demo.json").write_text(progress_json)
    with pytest.raises(error, match=message):
        loader.load("")
    assert not existing_project.memberships.exists()
