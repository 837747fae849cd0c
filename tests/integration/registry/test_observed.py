"""The definitions that models were shown: their history, drift, alerts and erasure, and unused skills."""

import json
from datetime import datetime, timedelta

from django.db import OperationalError

from dashboards.common import release_markers
from skillops import clock
from skillops.alerts.models import Delivery
from skillops.core import times
from skillops.registry import drift_alerts, observed, periods, sightings
from skillops.retention import copies
from skillops.telemetry.queries.timeline import Timeline
from skillops.telemetry.scope import Scope
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event
from tests.support.review import Reviewer

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
HOUR, DAY = 3600, 86400


def offer(description, at=0, name="weather", schema=SCHEMA, **fields):
    """A model call that is offered one tool, in the trace "t<at>"."""
    attributes = {
        "gen_ai.tool.definitions": [{"name": name, "description": description, "parameters": schema}]
    }
    return event(f"m-{name}", kind="llm", at=at, **{"trace_id": f"t{at}", "attributes": attributes, **fields})


def history(member, name="weather"):
    """Each definition's description, first and last time in seconds after T0, and version."""

    def seconds(time):
        return (datetime.fromisoformat(time) - T0).total_seconds()

    return [
        (row["description"], seconds(row["first_seen"]), seconds(row["last_seen"]), row["version"])
        for row in member.get(f"skills/{name}/observed", limit=200)["results"]
    ]


def release(member, version, description, at=-HOUR):
    with clock.at(T0 + timedelta(seconds=at)):
        GovernedSkill(member, "weather").register(version, "low", description=description, parameters=SCHEMA)
        GovernedSkill(member, "weather").do("rollout", version=version, stage="full")


def marker_lines(project):
    scope = Scope(project.pk, times.to_us(T0), times.to_us(T0) + times.DAY, skill="weather")
    markers = release_markers.for_timeline(project, Timeline(scope, project.zone, 50))
    return [line.split(" ", 2)[2] for marker in markers for line in marker.lines]


def test_each_definition_is_recorded_once_in_any_order(admin):
    strict = SCHEMA | {"title": "Weather", "additionalProperties": False}
    own_copy = event(trace_id="t60", at=61, attributes={"tool.description": "Tool Name: weather. Old"})
    admin.send(own_copy, offer("New", HOUR))
    admin.send(offer("Old", 60), offer("Old", 30, schema=None), offer(" Old\n", 120, schema=strict))
    admin.send(offer("Old", 0), offer("Old", 60), offer("New", 2 * HOUR, environment="staging"))

    assert history(admin) == [("New", HOUR, 2 * HOUR, None), ("Old", 0, 120, None)]
    assert admin.get("skills/weather/observed")["results"][0]["parameters"] == SCHEMA
    assert marker_lines(admin.project) == ["Models were shown a new description"]
    assert "<del>Old</del><ins>New</ins>" in admin.page("registry/weather")
    assert history(admin, "other") == []


def test_a_description_that_always_varies_is_bounded_and_keeps_the_real_history(admin):
    admin.send(offer("Old", 0), offer("Old", 50))
    for start in (100, 160):
        admin.send(*(offer(f"It is {at} o'clock", at) for at in range(start, start + 60)))

    descriptions = [row[0] for row in history(admin)]
    assert (len(descriptions), descriptions[0], descriptions[-1]) == (100, "It is 219 o'clock", "Old")
    assert marker_lines(admin.project) == []


def test_two_servers_tools_of_one_name_have_their_own_histories(admin):
    admin.send(offer("Docs", 0), event(trace_id="t0", at=1, server="docs"), offer("Web", 10))
    admin.send(offer("Web", 20), event(trace_id="t20", at=21, server="web"))

    assert [row[0] for row in history(admin)] == ["Docs"]
    assert [row[0] for row in history(admin, admin.calls("t20")["s1"]["skill"])] == ["Web"]


def shared_name(member):
    """Release `weather` of the server crm and `wiki__weather`, and subscribe to alerts."""
    member.project.destinations.create(name="chat", url="http://127.0.0.1:9/hook", topics=["alerts"])
    tool = {"name": "weather", "inputSchema": SCHEMA, "version": "1.0"}
    files = [
        {"path": f"{server}.json", "content": json.dumps({"tools": [tool | {"description": server}]})}
        for server in ("crm", "wiki")
    ]
    assert (
        member.post("registry/push", {"files": files, "baseline": True, "rate": ["*=low"]}).status_code == 200
    )


def changed(member):
    return [row["skill"] for row in member.get("registry/drift")["results"] if row["diff"]]


def test_a_shared_names_definition_needs_evidence_of_its_skill(admin):
    shared_name(admin)
    at = 2 * DAY - HOUR
    admin.send(offer("wiki", at), offer("Edited", at + 10), offer("crm", at + 20, name="mcp__crm__weather"))
    drift_alerts.announce_new()

    assert [[row[0] for row in history(admin, name)] for name in ("weather", "wiki__weather")] == [
        ["crm"],
        ["wiki"],
    ]
    assert not changed(admin) and not Delivery.objects.filter(topic="alerts").exists()

    admin.send(offer("Edited", at + 30))
    admin.send(event(trace_id=f"t{at + 30}", at=at + 31, server="wiki"))
    assert history(admin, "wiki__weather")[0] == ("Edited", at + 10, at + 30, None)
    assert changed(admin) == ["wiki__weather"]


def test_a_return_is_marked_and_a_canarys_alternations_are_not(admin):
    admin.send(*(offer("A", at) for at in (0, 100, 2 * HOUR, 3 * HOUR)))
    admin.send(offer("B", HOUR), offer("B", HOUR + 100))

    rows = admin.get("skills/weather/observed")["results"]
    assert [(row["description"], row["current"]) for row in rows] == [("A", True), ("B", False)]
    assert marker_lines(admin.project) == [
        "Models were shown a new description",
        "Models were shown an earlier definition again",
    ]
    assert "Back since" in admin.page("registry/weather")

    admin.send(*(offer("AB"[n % 2], 4 * HOUR + n * 1000) for n in range(9)))
    assert marker_lines(admin.project) == ["Models were shown a new description"]
    assert [row["current"] for row in admin.get("skills/weather/observed")["results"]] == [True, True]


def test_shortening_periods_keeps_a_brief_turn_among_longer_gaps(project):
    def store(digest, seconds):
        moments = [at * times.SECOND for at in seconds]
        text = periods.to_text((at, at) for at in moments)
        fields = digest, True, digest, None, moments[0], moments[-1], "", "", text
        sightings.store(project.pk, [sightings.NewSighting("weather", "", "", *fields)])

    store("B", [HOUR + 10])
    store("A", sorted([HOUR + 20, *range(0, 300 * HOUR, HOUR)]))

    assert len(project.sightings.get(digest="A").periods.split()) == periods.MAX_PERIODS
    assert observed.history(project.pk, "weather")[0].returned_at == times.to_datetime(
        (HOUR + 20) * times.SECOND
    )


def test_a_definition_that_nobody_released_is_drift_and_alerts_once(admin):
    admin.project.destinations.create(name="chat", url="http://127.0.0.1:9/hook", topics=["alerts"])
    release(admin, "1", "First")
    release(admin, "2", "Second", at=HOUR)
    recently = 2 * DAY - HOUR
    admin.send(offer("First", 0), offer("Second", recently), offer("Trial", recently + 1, environment="dev"))
    drift_alerts.announce_new()

    assert history(admin)[1:] == [("Second", recently, recently, "2"), ("First", 0, 0, "1")]
    assert admin.get("registry/drift", environment="(none)")["results"] == []
    assert not Delivery.objects.filter(topic="alerts").exists()

    admin.send(offer("Edited", recently + 2))
    drift_alerts.announce_new()
    drift_alerts.announce_new()

    [row] = admin.get("registry/drift", environment="(none)")["results"]
    [change] = row["diff"]["fields"]
    assert (row["kind"], row["version"]) == ("changed_definition", "2")
    assert (change["before"], change["after"]) == ("Second", "Edited")
    assert "<del>Second</del><ins>Edited</ins>" in admin.page("registry")
    assert Delivery.objects.get(topic="alerts").body.endswith("It differs from version 2 in: Description")
    assert (row["calls"], row["until"]) == (None, row["since"])

    admin.send(offer("Other", recently + 3), offer("Third", recently + 4), offer("Edited", recently + 5))
    drift_alerts.announce_new()
    drift_alerts.announce_new()
    assert Delivery.objects.filter(topic="alerts").count() == 3


def test_an_adopted_version_stands_for_what_models_were_shown_then(admin):
    own_copy = {"tool.description": "Tool Name: weather. Old"}
    admin.send(offer("Old"), event(trace_id="t0", at=1, version="1", attributes=own_copy))
    admin.post("registry/adopt", {"skills": ["weather"]})
    admin.project.skills.update(stored_release={"stable": "1"})

    assert admin.get("registry/drift")["results"] == []


def test_unused_skills_are_registered_or_offered_and_never_called(admin):
    release(admin, "1", "First")
    admin.send(offer("Finds", name="orders"), offer("Pays", name="pay"))
    admin.send(event(skill="pay", candidates=["pay", "refund"]))

    rows = admin.get("registry/unused")["results"]
    assert [(row["skill"], row["registered"], bool(row["last_offered"])) for row in rows] == [
        ("orders", False, True),
        ("refund", False, True),
        ("weather", True, False),
    ]
    assert "refund" in admin.page("registry").partition('id="unused"')[2]


def test_another_traces_schema_explains_only_a_failure_at_that_time(admin):
    admin.send(offer("Old", HOUR))
    failed = {"status": "failed", "error_class": "param"}
    admin.send(
        event(trace_id="bad", at=2 * HOUR, params={}, **failed),
        event(trace_id="valid", at=2 * HOUR, params={"city": "Oslo"}, **failed),
        event(trace_id="worked", at=2 * HOUR, params={}),
        event(trace_id="before", at=0, params={}, **failed),
        event(trace_id="elsewhere", at=2 * HOUR, params={}, environment="dev", **failed),
    )

    assert [(row["trace_id"], row["kind"]) for row in admin.get("findings")["results"]] == [
        ("bad", "invalid_params")
    ]


def test_a_definition_goes_with_the_last_trace_that_showed_it(admin):
    admin.send(offer("For all", 0), offer("For Li", 1), offer("For Li", 2), offer("For all", 3))
    admin.send(offer("Expiring", -DAY))

    sightings.erase(admin.project, ["t0", "t1", "t2"])
    copies.expire(admin.project, times.to_us(T0) // times.HOUR)
    assert [row[0] for row in history(admin)] == ["For all"]
    sightings.erase(admin.project, ["t3"])
    assert history(admin) == []


def test_a_failure_to_record_loses_no_span(admin, monkeypatch):
    def refuse(*arguments):
        raise OperationalError("database is locked")

    monkeypatch.setattr(sightings, "store", refuse)
    admin.send(offer("Old"), event(trace_id="t0", at=1))

    assert admin.calls("t0")["s1"]["candidates"] == ["weather"]


def test_the_review_and_the_report_name_a_change_that_only_the_traffic_shows(admin):
    reviewer = Reviewer(admin)

    def shown(name, description, day):
        return offer(description, name=name, trace_id=f"d{day}", start_time=reviewer.day(day).isoformat())

    new = "Finds an order, or tracks a parcel"
    admin.send(shown("orders", "Finds an order", -3), shown("parcel", "Tracks a parcel", -3))
    admin.send(shown("orders", new, 1), reviewer.call("a", day=2))
    called_us = times.to_us(reviewer.day(2))
    reviewer.scan(
        {"trace_id": "a", "start_us": called_us, "suggested_skill": "parcel"},
        {"trace_id": "earlier", "suggested_skill": "parcel"},
    )

    keys = [item["key"] for item in reviewer.queue()["results"]]
    after, before = (admin.get(f"review/queue/{key}", week=reviewer.week) for key in keys)
    assert (after["chosen"]["description"], before["chosen"]["description"]) == (new, "Finds an order")
    assert [change["skill"] for change in after["description_changes"]] == ["orders"]
    assert before["description_changes"] == []
    assert "This change came just before" in admin.page("review", week=reviewer.week)

    reviewer.wrong("a")
    assert reviewer.report()["pairs"][0]["description_change"]["taken_words"] == ["tracks a parcel"]


def test_a_real_skill_that_was_not_offered_is_unknown_to_that_model(admin):
    admin.send(
        event(trace_id="elsewhere"),
        offer("Finds", name="orders"),
        event(trace_id="t0", at=1, status="failed", error="Unknown tool: weather"),
    )

    [finding] = admin.get("findings")["results"]
    assert (finding["kind"], finding["skill"]) == ("unknown_skill", "weather")
