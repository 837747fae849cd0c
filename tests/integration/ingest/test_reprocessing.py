"""Reprocessing jobs, which apply changed prices and error rules to stored traces.

The API calls such a job a resettlement.
"""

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
    """Stands for the worker being killed: nothing in the worker catches it, or cleans up after it."""


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(reprocessing, "STEP_SPANS", 5)


def trace(n, at=None):
    """A failed call with a model call of a million tokens inside it, `n` half hours after T0."""
    shared_fields = {"trace_id": f"t{n}", "at": n * 1800 if at is None else at}
    return [
        event("s1", skill="weather", status="failed", error_code="E77", **shared_fields),
        model_call("m", input_tokens=1_000_000, model="own", parent_span_id="s1", **shared_fields),
    ]


def set_price(admin, dollars_per_million):
    assert (
        admin.post("prices", {"model": "own", "input": dollars_per_million, "output": 0}).status_code == 200
    )


@pytest.fixture
def repriced_admin(admin):
    """An admin with six traces, half an hour apart, that cost $1 each. The price has since become $10."""
    set_price(admin, 1)
    admin.send(*(span for n in range(6) for span in trace(n)))
    set_price(admin, 10)
    return admin


def start_job(admin, **period):
    """Start a reprocessing job, and return its API path."""
    response = admin.post("resettlements", period)
    assert response.status_code == 202, response.content
    return f"resettlements/{response.json()['id']}"


def cost(admin):
    total = admin.get("costs/summary")["current"]["cost_usd"]
    assert admin.skills()["weather"]["cost_usd"] == total
    return total


def run_one_step(admin):
    return reprocessing.step(admin.project.resettlements.first())


def make_rollups_raise(monkeypatch, error):
    def rebuild(*arguments):
        raise error

    monkeypatch.setattr(builder, "rebuild_hours", rebuild)


def test_prices_and_rules_reach_past_traces_and_the_job_is_pending_until_then(
    repriced_admin, member, make_project
):
    repriced_admin.post("error-rules", {"pattern": "e7*", "error_class": "business"})
    job = start_job(repriced_admin)
    assert (cost(repriced_admin), repriced_admin.get("status")["pending"]) == (6, 1)
    assert member("admin", name="other", project=make_project()).get("status")["pending"] == 0

    run_one_step(repriced_admin)
    assert repriced_admin.get(job)["progress"] == 5 / 12  # one step, of the 12 spans
    # "every 1s" is the htmx trigger with which the page polls while a job runs.
    assert "41.7%" in repriced_admin.page("settings/prices") and "every 1s" in repriced_admin.page(
        "settings/prices/progress"
    )
    reprocessing.work()

    assert (
        cost(repriced_admin),
        repriced_admin.get("status")["pending"],
        repriced_admin.get(job)["state"],
    ) == (60, 0, "done")
    assert repriced_admin.calls("t5")["s1"]["error_class"] == "business"
    assert "every 1s" not in repriced_admin.page("settings/prices/progress")


def test_a_period_bounds_the_job(repriced_admin):
    start_job(
        repriced_admin,
        **{"from": (T0 + timedelta(minutes=30)).isoformat(), "to": (T0 + timedelta(minutes=90)).isoformat()},
    )
    reprocessing.work()

    assert cost(repriced_admin) == 24  # two traces at $10, and four still at $1


@pytest.mark.parametrize(
    "period", [{"from": "soon"}, {"period": "1y"}, {"from": "2026-02-01", "to": "2026-01-01"}]
)
def test_a_bad_period_is_refused(admin, period):
    assert admin.post("resettlements", period).status_code == 400
    assert admin.get("resettlements")["results"] == []


def test_a_killed_step_is_done_again(repriced_admin, monkeypatch):
    start_job(repriced_admin)
    run_one_step(repriced_admin)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        make_rollups_raise(patch, Killed())
        reprocessing.work()

    reprocessing.work()

    assert cost(repriced_admin) == 60


def test_an_outage_is_waited_out_but_a_step_that_keeps_failing_ends_the_job(repriced_admin, monkeypatch):
    job = start_job(repriced_admin)
    make_rollups_raise(monkeypatch, Unavailable("down"))
    for _ in range(Resettlement.MAX_ATTEMPTS + 1):
        with pytest.raises(Unavailable):
            reprocessing.work()
    monkeypatch.undo()
    monkeypatch.setattr(stored_spans, "read_spans", lambda *_: 1 / 0)

    for _ in range(Resettlement.MAX_ATTEMPTS + 1):
        assert repriced_admin.get(job)["state"] == "running"
        reprocessing.work()

    assert (repriced_admin.get(job)["state"], repriced_admin.get("status")["pending"]) == ("failed", 0)
    assert "ZeroDivisionError" in repriced_admin.page("settings/prices")


def test_a_second_request_replaces_only_a_job_that_it_covers(repriced_admin):
    first = start_job(repriced_admin)
    run_one_step(repriced_admin)
    set_price(repriced_admin, 100)
    one_hour_job = start_job(repriced_admin, period="1h")
    assert repriced_admin.get(first)["state"] == "running"

    last = start_job(repriced_admin)
    reprocessing.work()

    assert [repriced_admin.get(job)["state"] for job in (first, one_hour_job, last)] == [
        "replaced",
        "replaced",
        "done",
    ]
    assert cost(repriced_admin) == 600


def test_spans_that_were_being_stored_under_the_old_price_get_the_new_one(repriced_admin, monkeypatch):
    repriced_admin.post(
        "events",
        [
            *trace(9),
            model_call("late", input_tokens=1_000_000, model="own", trace_id="t0", parent_span_id="s1"),
        ],
    )
    load_rules = reprocessing.AssemblyRules.load

    def load_then_reprice(project_id):
        rules = load_rules(project_id)
        monkeypatch.undo()
        set_price(repriced_admin, 100)
        start_job(repriced_admin)
        assert (
            run_one_step(repriced_admin)
            and repriced_admin.get("resettlements")["results"][0]["state"] == "done"
        )
        return rules

    monkeypatch.setattr(reprocessing.AssemblyRules, "load", load_then_reprice)
    consume()

    assert cost(repriced_admin) == 800  # eight model calls at $100


def test_the_job_yields_to_queued_spans(repriced_admin):
    job = start_job(repriced_admin)
    repriced_admin.post("events", trace(9))

    reprocessing.work()

    assert repriced_admin.get(job)["progress"] == 5 / 12  # one step, of the 12 spans


def test_the_command_applies_a_price_to_the_past(repriced_admin, command):
    arguments = [
        "price",
        "set",
        "own",
        "--input",
        "2",
        "--output",
        "0",
        "--project",
        repriced_admin.project.name,
    ]
    with pytest.raises(InvalidRequest, match="--apply-to-past"):
        command(*arguments, "--from", "2026-01-01")
    assert repriced_admin.get("prices")["results"][0]["input"] == 10

    command(*arguments, "--apply-to-past")
    reprocessing.work()

    assert cost(repriced_admin) == 12
