from datetime import timedelta

import pytest

from ingest.process import reprocessing
from ingest.process.consumer import consume
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.telemetry import stored_spans
from skillops.telemetry.models import Resettlement
from skillops.telemetry.rollups import builder
from tests.support.members import T0, event, model_call


class Killed(BaseException):
    """Nothing in the worker catches it, or cleans up after it."""


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(reprocessing, "STEP_SPANS", 5)


def trace(n, at=None):
    common = {"trace_id": f"t{n}", "at": n * 1800 if at is None else at}
    return [
        event(status="failed", error_code="E77", **common),
        model_call("m", 1_000_000, model="own", parent_span_id="s1", **common),
    ]


def set_price(admin, dollars):
    assert admin.post("prices", {"model": "own", "input": dollars, "output": 0}).status_code == 200


@pytest.fixture
def past(admin):
    """Six traces, half an hour apart, at $1 each, and a price that has been corrected to $10."""
    set_price(admin, 1)
    admin.send(*(span for n in range(6) for span in trace(n)))
    set_price(admin, 10)
    return admin


def request(admin, **period):
    response = admin.post("resettlements", period)
    assert response.status_code == 202, response.content
    return f"resettlements/{response.json()['id']}"


def cost(admin):
    total = admin.get("costs/summary")["current"]["cost_usd"]
    assert admin.skills()["weather"]["cost_usd"] == total
    return total


def one_step(admin):
    return reprocessing.step(admin.project.resettlements.first())


def failing(monkeypatch, error):
    def rebuild(*arguments):
        raise error

    monkeypatch.setattr(builder, "rebuild_hours", rebuild)


def test_prices_and_rules_reach_past_traces_and_the_job_is_pending_until_then(past, member, make_project):
    past.post("error-rules", {"pattern": "e7*", "error_class": "business"})
    job = request(past)
    assert (cost(past), past.get("status")["pending"]) == (6, 1)
    assert member("admin", "other", make_project()).get("status")["pending"] == 0

    one_step(past)
    assert past.get(job)["progress"] == 5 / 12
    assert "41.7%" in past.page("settings/prices") and "every 1s" in past.page("settings/prices/progress")
    reprocessing.work()

    assert (cost(past), past.get("status")["pending"], past.get(job)["state"]) == (60, 0, "done")
    assert past.calls("t5")["s1"]["error_class"] == "business"
    assert "every 1s" not in past.page("settings/prices/progress")


def test_a_period_bounds_the_job(past):
    request(
        past,
        **{"from": (T0 + timedelta(minutes=30)).isoformat(), "to": (T0 + timedelta(minutes=90)).isoformat()},
    )
    reprocessing.work()

    assert cost(past) == 24


@pytest.mark.parametrize(
    "period", [{"from": "soon"}, {"period": "1y"}, {"from": "2026-02-01", "to": "2026-01-01"}]
)
def test_a_bad_period_is_refused(admin, period):
    assert admin.post("resettlements", period).status_code == 400
    assert admin.get("resettlements")["results"] == []


def test_a_killed_step_is_done_again(past, monkeypatch):
    request(past)
    one_step(past)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        failing(patch, Killed())
        reprocessing.work()

    reprocessing.work()

    assert cost(past) == 60


def test_an_outage_is_waited_out_but_a_step_that_keeps_failing_ends_the_job(past, monkeypatch):
    job = request(past)
    failing(monkeypatch, Unavailable("down"))
    for _ in range(Resettlement.MAX_ATTEMPTS + 1):
        with pytest.raises(Unavailable):
            reprocessing.work()
    monkeypatch.undo()
    monkeypatch.setattr(stored_spans, "read_spans", lambda *_: 1 / 0)

    for _ in range(Resettlement.MAX_ATTEMPTS + 1):
        assert past.get(job)["state"] == "running"
        reprocessing.work()

    assert (past.get(job)["state"], past.get("status")["pending"]) == ("failed", 0)
    assert "ZeroDivisionError" in past.page("settings/prices")


def test_a_second_request_replaces_only_a_job_that_it_covers(past):
    first = request(past)
    one_step(past)
    set_price(past, 100)
    narrow = request(past, period="1h")
    assert past.get(first)["state"] == "running"

    last = request(past)
    reprocessing.work()

    assert [past.get(job)["state"] for job in (first, narrow, last)] == ["replaced", "replaced", "done"]
    assert cost(past) == 600


def test_spans_that_were_being_stored_under_the_old_price_get_the_new_one(past, monkeypatch):
    past.post(
        "events", [*trace(9), model_call("late", 1_000_000, model="own", trace_id="t0", parent_span_id="s1")]
    )
    rules_of = reprocessing.AssemblyRules.load

    def overtaken(project_id):
        rules = rules_of(project_id)
        monkeypatch.undo()
        set_price(past, 100)
        request(past)
        assert one_step(past) and past.get("resettlements")["results"][0]["state"] == "done"
        return rules

    monkeypatch.setattr(reprocessing.AssemblyRules, "load", overtaken)
    consume()

    assert cost(past) == 800


def test_the_job_yields_to_queued_spans(past):
    job = request(past)
    past.post("events", trace(9))

    reprocessing.work()

    assert past.get(job)["progress"] == 5 / 12


def test_the_command_applies_a_price_to_the_past(past, command):
    line = ["price", "set", "own", "--input", "2", "--output", "0", "--project", past.project.name]
    with pytest.raises(InvalidRequest, match="--apply-to-past"):
        command(*line, "--from", "2026-01-01")
    assert past.get("prices")["results"][0]["input"] == 10

    command(*line, "--apply-to-past")
    reprocessing.work()

    assert cost(past) == 12
