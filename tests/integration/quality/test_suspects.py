"""Scans, and the suspects that they rank."""

import itertools
import time
from datetime import timedelta

import pytest

from ingest.process.consumer import consume
from skillops import clock
from skillops.core import times
from skillops.core.errors import NotFound, Unavailable
from skillops.quality.review.models import Verdict
from skillops.quality.suspects import choices, queries, scans, training_data
from skillops.quality.suspects.models import Scan, Suspect
from skillops.quality.suspects.weeks import Week
from skillops.quality.text import follow_ups
from tests.support.members import T0, event
from tests.support.server import is_running, wait_until

CITIES = ["Paris", "Oslo", "Lima", "Cairo", "Tokyo", "Quito", "Perth", "Delhi"]
GOODS = ["耳机", "台灯", "水杯", "书包", "雨伞", "键盘", "外套", "手表"]
# For each skill, templates of its requests and the words that fill them.
PHRASES = {
    "weather": (["will it rain in {}", "weather forecast for {}", "is it cold in {} tomorrow"], CITIES),
    "flights": (
        ["book a flight to {}", "cheap plane tickets to {}", "when does the flight to {} leave"],
        CITIES,
    ),
    "refund": (["{}坏了我要退款", "{}不想要了，帮我退款", "申请退掉{}的钱"], GOODS),
}
WHOLE_PERIOD = times.to_us(T0) - times.DAY, times.to_us(T0) + times.DAY


def call(trace_id, skill, request, span_id="s1", **fields):
    return event(span_id, skill, trace_id=trace_id, context=request, **fields)


def turn(trace_id, request, reply, **fields):
    """A turn in which the agent replied without calling a skill."""
    return event("root", kind="agent", trace_id=trace_id, context=request, result=reply, **fields)


def correct_calls():
    """72 calls, 24 for each skill, in traces named `weather-0`, `weather-1` and so on."""
    return [
        call(f"{skill}-{number}", skill, phrase.format(word))
        for skill, (phrases, words) in PHRASES.items()
        for number, (phrase, word) in enumerate(itertools.product(phrases, words))
    ]


@pytest.fixture
def editor(member):
    return member("editor")


def run_scan(editor, **period):
    """Run a scan, and return its suspects by trace id, the most suspect first."""
    response = editor.post("suspects/scan", period)
    assert response.status_code == 202, response.content
    scans.run_due()
    answer = editor.get("suspects", limit=1000)
    assert answer["scan"]["id"] == response.json()["id"], Scan.objects.last().error
    return {row["trace_id"]: row for row in answer["results"]}


def test_a_cursor_stays_with_its_scan_when_another_finishes(editor):
    editor.send(
        *correct_calls(), *(call(city, "flights", f"will it rain in {city}") for city in ("Rome", "Oslo"))
    )
    ranked = list(run_scan(editor))
    first = editor.get("suspects", limit=1)
    editor.send(call("zh", "weather", "鼠标坏了我要退款"))
    run_scan(editor, period="30d")
    rest = editor.get("suspects", limit=1000, cursor=first["next"])
    assert [row["trace_id"] for row in first["results"] + rest["results"]] == ranked


def judge(editor, trace_id, expected):
    fields = choices.get(editor.project, trace_id, "s1")
    kind = "correct" if fields["skill"] == expected else "wrong_skill"
    return Verdict.objects.create(
        project=editor.project, by=editor.user, kind=kind, expected_skill=expected, **fields
    )


@pytest.mark.parametrize("max_examples", [5000, 30])
def test_wrong_choices_rank_first_whether_or_not_they_are_training_examples(
    editor, monkeypatch, max_examples
):
    monkeypatch.setattr(training_data, "MAX_EXAMPLES", max_examples)
    monkeypatch.setattr(queries, "PAGE_ROWS", 20)
    editor.send(
        *correct_calls(),
        call("en", "flights", "will it rain in Rome", agent="travel", server="air"),
        call("zh", "weather", "鼠标坏了我要退款"),
    )
    suspects = run_scan(editor)
    assert (suspects["en"]["agent"], suspects["en"]["server"]) == ("travel", "air")
    assert {(key, suspects[key]["suggested_skill"]) for key in list(suspects)[:2]} == {
        ("en", "weather"),
        ("zh", "refund"),
    }
    assert suspects["en"]["reasons"][0].startswith(
        "Requests like this one usually go to weather, such as “will it"
    )
    assert Scan.objects.get().calls == 72 + 2


@pytest.mark.parametrize("page_rows", [1, 3, 7])
def test_pages_hold_every_choice_once_wherever_they_are_cut(editor, monkeypatch, page_rows):
    hour = int(time.time()) // 3600 * 3600 - 7200
    events = [
        event(f"s{step}", f"skill_{step}", trace_id=f"t{n}", start_time=hour + n % 3 + 2 * step, context="hi")
        for n in range(6)
        for step in range(3)
    ]
    question = {"kind": "agent", "context": "hello", "next_decision": {"action": "ask_user"}}
    events += [event(trace_id=f"q{n}", start_time=hour + n - 4, **question) for n in range(8)]
    editor.send(*events)

    def read_pages():
        return list(queries.pages(editor.project.id, (hour - 3) * 10**6, (hour + 6) * 10**6))

    all_choices = sorted(choice for page in read_pages() for choice in page)
    # The period leaves out 1 of the 8 turns without a call, and 2 of the 18 calls.
    assert len(all_choices) == 7 + 16
    assert [(choice.skill, choice.asked_back) for choice in all_choices[:7]] == [("", True)] * 7
    assert {(choice.skill, choice.step, len(choice.plan)) for choice in all_choices[7:]} == {
        (f"skill_{step}", step + 1, 3) for step in range(3)
    }
    monkeypatch.setattr(queries, "PAGE_ROWS", page_rows)
    pages = read_pages()
    assert sorted(choice for page in pages for choice in page) == all_choices
    assert max(map(len, pages)) == page_rows + 1


def test_descriptions_are_enough_for_a_tiny_project(editor):
    for name, text in {"weather": "Forecast of rain and snow", "refund": "Refund an order"}.items():
        editor.post(f"skills/{name}/versions", {"version": "1", "description": text, "risk": "low"})
    editor.send(call("t", "refund", "is rain or snow forecast"))
    [row] = run_scan(editor).values()
    assert row["reasons"] == ["The request fits the description of weather better."]


@pytest.mark.parametrize("events", [[], [event()], [event(context="?")], [event(context="hello there")]])
def test_traffic_without_usable_requests_gives_no_suspects(editor, events):
    if events:
        editor.send(*events)
    assert run_scan(editor) == {}


def test_candidates_limit_the_suggestion_and_a_skill_not_on_offer_ranks_first(editor):
    editor.send(
        *correct_calls(),
        call("wrong", "flights", "will it rain in Rome"),
        call("only_option", "flights", "will it rain in Bern", candidates=["flights"]),
        call("invented", "rain_check", "will it rain in Riga", candidates=["weather", "refund"]),
    )
    suspects = run_scan(editor)
    assert list(suspects)[:2] == ["invented", "wrong"] and "only_option" not in suspects
    assert suspects["invented"]["suggested_skill"] == "weather"


def test_a_name_that_always_fails_is_never_suggested(editor):
    failed_calls = [call(f"made-up-{n}", "track", "where is my parcel", status="failed") for n in range(5)]
    editor.send(
        *correct_calls(), *failed_calls, call("doubtful", "flights", "where is my parcel", confidence=0.1)
    )
    assert run_scan(editor)["doubtful"]["suggested_skill"] != "track"


def test_duplicates_are_grouped_and_do_not_make_each_other_look_right(editor):
    editor.send(
        *correct_calls(), *(call(f"c{n}", "flights", f"will it rain in Rome on day {n}") for n in range(40))
    )
    top = list(run_scan(editor).values())[:40]
    assert {row["trace_id"] for row in top} == {f"c{n}" for n in range(40)}
    assert len({row["group"] for row in top}) == 1


def test_a_text_that_usually_goes_elsewhere_is_suspect(editor):
    editor.send(*correct_calls(), *(call(f"c{n}", "refund" if n else "weather", "xyzzy") for n in range(10)))
    first = next(iter(run_scan(editor).values()))
    assert (first["trace_id"], first["reasons"]) == (
        "c0",
        ["The same request went to refund 9 times out of 10."],
    )


def test_signals_alone_make_a_suspect_and_only_a_routers_choices_count(editor):
    uuid = "0AF76519-16CD-43DD-8448-EB211C80319C"
    assert editor.post("feedback", {"trace_id": uuid, "score": -1, "comment": "100% no"}).status_code == 202
    for score in (-1, 1):
        editor.post("feedback", {"trace_id": "weather-0", "score": score})
    editor.send(
        *correct_calls(),
        call(uuid, "weather", "will it rain in Rome"),
        call("unsure", "weather", "will it rain in Bern", confidence=0.3),
        call("replaced", "weather", "will it rain in Riga", status="failed"),
        call(
            "replaced", "refund", "will it rain in Riga", "s2", at=1, fallback="alternate", fallback_of="s1"
        ),
        call("switched", "weather", ""),
        call("switched", "flights", "", "s2", at=1),
        call("weather-1", "refund", "will it rain in Oslo", "nested", parent_span_id="s1"),
    )
    assert {key: row["reasons"][-1] for key, row in run_scan(editor).items()} == {
        "0af7651916cd43dd8448eb211c80319c": "The user gave this answer a thumbs down: “100% no”",
        "unsure": "The router's confidence was only 0.3.",
        "replaced": "An alternate skill had to take over.",
        "switched": "The agent switched to flights at once.",
    }
    assert Scan.objects.get().calls == 72 + 5  # the fallback and the nested call are not routing choices


def test_the_usual_steps_of_a_plan_are_not_suspect(editor):
    plans = [
        call(f"plan-{city}", skill, f"book a flight to {city} please", f"s{step}", at=step)
        for city in CITIES
        for step, skill in enumerate(["weather", "flights", "refund"])
    ]
    editor.send(*correct_calls(), *plans)
    assert not [row for key, row in run_scan(editor).items() if key.startswith("plan") and row["score"] > 0.1]


def test_a_bare_yes_is_read_with_the_turns_before_and_a_missing_call_is_found(editor):
    events = [turn(f"chat{n}", f"thanks a lot, {city}", "You're welcome.") for n, city in enumerate(CITIES)]
    for name, skill in {"right": "refund", "wrong": "weather"}.items():
        caller = {"session_id": name}
        events.append(
            turn(f"{name}-asked", f"{GOODS[len(skill)]}坏了我要退款", "确认退款吗？", caller=caller)
        )
        events.append(call(name, skill, "好的", at=5, caller=caller))
    editor.send(*correct_calls(), *events, turn("missed", "will it rain in Rome", "Probably not."))
    suspects = run_scan(editor)
    likely_misroutes = {
        key: (row["skill"], row["suggested_skill"]) for key, row in suspects.items() if row["score"] > 0.5
    }
    assert likely_misroutes == {"wrong": ("weather", "refund"), "missed": (None, "weather")}
    assert [message["content"] for message in choices.get(editor.project, "wrong", "s1")["history"]] == [
        "手表坏了我要退款",
        "确认退款吗？",
    ]


def test_a_scan_learns_from_a_verdict_until_it_is_undone_and_keeps_the_judged_score(editor):
    editor.send(*correct_calls(), *(call(key, "flights", "will it rain in Rome") for key in ("a", "b")))
    before = run_scan(editor)
    verdict = judge(editor, "a", "flights")
    after = run_scan(editor)
    assert "b" not in after and after["a"]["score"] == before["a"]["score"]
    Verdict.objects.filter(pk=verdict.pk).update(undone_at=clock.now())
    judge(editor, "a", "refund")
    assert run_scan(editor)["b"]["reasons"][0] == "A reviewer said that this same request belongs to refund."


def test_a_rescan_keeps_the_sample_and_replaces_the_scan(editor):
    editor.send(*correct_calls())
    samples = []
    for _ in range(2):
        suspects = run_scan(editor, week=T0.date().isoformat())
        samples.append(set(Suspect.objects.filter(sampled=True).values_list("trace_id", flat=True)))
    assert samples[0] == samples[1] and len(samples[0]) == 30 > len(suspects)
    assert editor.get("suspects", week=T0.date().isoformat())["scan"]["id"] == Scan.objects.get().id


def test_choices_are_sampled_repeatably_and_found_by_id(editor):
    editor.send(*correct_calls(), call("copy", "weather", "will it rain in Paris", candidates=["weather"]))
    sample = choices.sample(editor.project, *WHOLE_PERIOD, size=100, skill="weather")
    assert len(sample) == 24  # the repeated request is drawn only once
    assert sample[:5] == choices.sample(editor.project, *WHOLE_PERIOD, size=5, skill="weather")
    assert len(choices.sample(editor.project, *WHOLE_PERIOD, size=100)) == 72
    assert choices.get(editor.project, "copy", "s1")["candidates"] == ["weather"]
    with pytest.raises(NotFound):
        choices.get(editor.project, "copy", "s2")


def test_a_scan_waits_for_earlier_spans_survives_outages_and_fails_after_repeated_crashes(editor):
    editor.post("events", correct_calls())  # queued, but not yet stored
    editor.post("suspects/scan")
    assert scans.next_due() is None and editor.get("status")["pending"] == 73  # 72 spans and the scan
    consume()

    def outage(scan):
        raise Unavailable("down")

    for _ in range(Scan.MAX_ATTEMPTS + 1):
        with pytest.raises(Unavailable):
            scans.run_due(outage)
    assert editor.get("status")["pending"] == 1
    scans.run_due(lambda scan: None)  # like a process that dies before it finishes
    assert "died" in editor.get(f"suspects/scans/{Scan.objects.get().id}")["error"]
    assert editor.get("status")["pending"] == 0


def test_the_server_scans_daily_while_there_is_new_traffic(editor):
    week = Week.containing(T0, editor.project.zone)
    editor.send(event())

    def scheduled_weeks(days):
        """The starts of the weeks that are scanned this many days after the week's end."""
        with clock.at(times.to_datetime(week.end_us) + timedelta(days=days)):
            scans.schedule_weekly()
            assert editor.get("status")["pending"] == 0
            windows = list(Scan.unfinished().values_list("start_us", flat=True))
            scans.run_due()
        return windows

    assert (scheduled_weeks(0), scheduled_weeks(2)) == ([week.start_us], [])
    editor.send(event("s2"))
    assert (scheduled_weeks(0.5), scheduled_weeks(2)) == ([], [week.start_us])


@pytest.mark.parametrize(
    ("role", "path", "body", "status"),
    [
        ("runtime", "feedback", {"trace_id": 7, "score": 1, "comment": None}, 202),
        ("viewer", "feedback", {"trace_id": "t", "score": 1}, 403),
        ("runtime", "feedback", {"trace_id": "t", "score": 0}, 400),
        ("runtime", "feedback", {"trace_id": 1e21, "score": 1}, 400),
        ("runtime", "feedback", [], 400),
        ("viewer", "suspects/scan", {}, 403),
        ("editor", "suspects/scan", {"week": "soon"}, 400),
        ("editor", "suspects/scan", {"week": "2026-12-21", "period": "1d"}, 400),
        ("editor", "suspects/scan?from=never", {}, 400),
    ],
)
def test_feedback_and_scans_check_the_role_and_refuse_bad_input(member, role, path, body, status):
    assert member(role).post(path, body).status_code == status


def test_follow_ups_are_recognised():
    assert all(
        map(follow_ups.needs_history, ["好的", "Yes, please!", "SO20261225", "订单号是 88231", "第二个"])
    )
    assert not any(map(follow_ups.needs_history, ["", "退款", "where is order 5", "no refund arrived"]))


def test_a_scans_process_dies_with_its_worker_and_the_next_worker_finishes_the_scan(server):
    api = server.api("suspects")
    api.post("/api/v1/events", json=[*correct_calls(), call("wrong", "flights", "will it rain in Rome")])
    api.post("/api/v1/suspects/scan")
    worker = server.child("worker")
    [child] = wait_until(worker.children, pause=0.01)
    worker.kill()
    wait_until(lambda: not is_running(child))
    api.wait_until_stored()
    assert api.read("suspects", limit=1)["results"][0]["trace_id"] == "wrong"
