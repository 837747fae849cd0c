"""A call that an agent and a gateway record in two traces, since the client sent no `traceparent`."""

import json
from itertools import permutations

import pytest

from ingest.process import reprocessing
from ingest.process.unlinked_calls import _rank
from skillops.core.times import now_us
from skillops.retention import queries
from skillops.telemetry.queries import call_reports
from skillops.telemetry.queries.call_reports import Report
from tests.support.members import event, model_call

QUERY = {"q": "tea"}


def agent(trace="agent", *, at=0, tool="search", **fields):
    fields = {"params": QUERY, "duration_ms": 100, "context": "Find tea"} | fields
    return event("tool", tool, trace_id=trace, parent_span_id="run", at=at, **fields)


def run(trace="agent", **fields):
    return event("run", kind="agent", name="desk", trace_id=trace, duration_ms=500, **fields)


def gateway(trace="gateway", *, at=0.01, **fields):
    names = {"mcp.gateway.tool": "search", "mcp.gateway.upstream_tool": "search"}
    own = {"params": QUERY, "duration_ms": 80, "user_id": "ann", "version": "2", "server": "next"}
    return event("g", "search", trace_id=trace, at=at, attributes=names, **own | fields)


def counted(admin):
    calls = admin.get("calls")["results"]
    assert sum(row["calls"] for row in admin.skills().values()) == len(calls)
    return sorted((call["trace_id"], call["caller"]["user_id"], call["version"]) for call in calls)


def listed(admin):
    return sorted(trace["trace_id"] for trace in admin.get("traces")["results"])


@pytest.mark.parametrize(
    "order", ["agu", *(pytest.param(o, marks=pytest.mark.slow) for o in ("uga", "together"))]
)
def test_it_counts_once_in_the_agents_trace(admin, order):
    below = {"trace_id": "gateway", "at": 0.02, "duration_ms": 50}
    parts = {
        "a": [run(), agent(tool="mcp__tools__search")],
        "g": [gateway(status="failed", error_code="UNAVAILABLE", error_class="system")],
        "u": [
            event("u", "search", parent_span_id="g", params=QUERY, **below),
            model_call("m", 1000, parent_span_id="u", **below),
        ],
    }
    everything = [each for part in parts.values() for each in part]
    for part in [everything] if order == "together" else map(parts.get, order):
        admin.send(*part)

    def check():
        assert counted(admin) == [("agent", "ann", "2")] and listed(admin) == ["agent"]
        [call] = (trace := admin.trace("agent"))["calls"]
        assert (call["skill"], call["server"], call["error_code"]) == ("search", "next", "UNAVAILABLE")
        assert (trace["span_count"], trace["user_id"], call["context"]) == (2, "ann", "Find tea")
        assert admin.get("costs/summary")["current"]["model_calls"] == 1
        assert admin.skills()["search"]["input_tokens"] == 1000  # what the upstream spent

    check()
    if order == "together":
        for part in parts.values():
            admin.send(*part)
            check()
        admin.post("resettlements", {})
        reprocessing.work()
        check()
        assert "traces/gateway?span=g" in admin.page("traces/agent")
        assert "traces/agent?span=tool" in admin.page("traces/gateway")


def test_a_refusal_is_no_call(admin):
    admin.send(run(), agent())
    admin.send(gateway(kind="other", name="not released: search", status="failed", version="", server=""))
    assert counted(admin) == [] and listed(admin) == ["agent"]
    assert "The gateway refused" in admin.page("traces/agent", span="tool")


def test_a_late_user_undoes_a_wrong_pair_and_no_call_is_lost(admin):
    admin.send(agent("a"), gateway("of-bob", user_id="bob", version="1"))
    assert counted(admin) == [("a", "bob", "1")]
    admin.send(run("a", user_id="ann"))
    assert counted(admin) == [("a", "ann", None), ("of-bob", "bob", "1")]
    admin.send(gateway("of-ann"), agent("b"), gateway("only-here", user_id="cy", at=0.015, duration_ms=60))
    assert counted(admin) == [("a", "ann", "2"), ("b", "bob", "1"), ("only-here", "cy", "2")]


@pytest.mark.slow
@pytest.mark.parametrize("order", list(permutations(range(4)))[::3], ids=str)
def test_simultaneous_identical_calls_pair_alike_in_any_order(admin, order):
    parts = [agent("a", at=0.009, duration_ms=82), agent("b", at=0.014, duration_ms=82)]
    parts += [gateway("ga"), gateway("gb", at=0.015, user_id="bob")]
    for index in order:
        admin.send(parts[index])
    assert counted(admin) == [("a", "ann", "2"), ("b", "bob", "2")]


def test_a_value_that_the_agents_trace_masks_is_matched_and_stays_masked(admin):
    params = {"q": "orders of Mia Wong"}
    admin.send(
        event("who", "whoami", trace_id="agent", result={"full_name": "Mia Wong"}), agent(params=params)
    )
    admin.send(gateway(params=params, result="Mia Wong has none"))
    call = admin.calls("agent")["tool"]
    assert call["version"] == "2" and "has none" in call["result"] and "Mia" not in json.dumps(call)


def test_a_project_without_such_a_gateway_looks_for_no_pairs(admin, monkeypatch):
    monkeypatch.delattr(call_reports, "around")
    admin.send(run(), agent(), gateway("agent", parent_span_id="tool"))
    admin.send(agent("other"))
    assert counted(admin) == [("agent", "ann", "2"), ("other", None, None)]
    page = admin.page("traces/agent", span="g")
    assert "second record of a call" in page and "Open the gateway" not in page


@pytest.mark.parametrize(
    ("changes", "fits"),
    [
        ({}, True),
        ({"params": '{"n":1,"q":"tea","page":null}'}, True),
        ({"params": "", "user_id": "", "environment": ""}, True),
        ({"start_us": 500_000, "end_us": 600_000}, True),
        ({"start_us": 500_000, "end_us": 600_000, "params": "", "user_id": ""}, False),
        ({"start_us": 1_500_000, "end_us": 1_600_000}, False),
        ({"end_us": 50_000}, False),
        ({"params": '{"q":"rice","n":1}'}, False),
        ({"params": '{"q":"[name#0123456789abcd]","n":2}'}, False),
        ({"tool": "wiki__search"}, False),
        ({"user_id": "bob"}, False),
        ({"environment": "staging"}, False),
    ],
)
def test_a_pair_needs_evidence(changes, fits):
    both = {"tool": "search", "user_id": "ann", "params": '{"q":"tea","n":1}'}
    gateways = Report(("g", "g"), start_us=10_000, end_us=90_000, environment="production", **both)
    agents = Report(("a", "a"), **both | {"start_us": 0, "end_us": 100_000, "environment": "Prod"} | changes)
    assert bool(_rank(agents, gateways)) == fits


def test_a_call_that_reached_its_server_is_not_paired(admin):
    admin.send(run(), agent(), gateway("agent", parent_span_id="tool"), gateway("other"))
    assert counted(admin) == [("agent", "ann", "2"), ("other", "ann", "2")]


@pytest.mark.parametrize("named_by", ["agent", "gateway"])
def test_erasure_finds_both_traces_whichever_names_the_user(admin, project, named_by):
    users = {"agent": None, "gateway": None} | {named_by: "ann"}
    admin.send(agent(user_id=users["agent"]), gateway(user_id=users["gateway"]))
    assert queries.trace_ids_of_user(project.id, "ann", now_us()) == {"agent", "gateway"}
