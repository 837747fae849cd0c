"""A gateway's span among those of the agent, its MCP client and the upstream."""

import json

import pytest

from tests.support.assembly import call, calls, failure, span


def gateway(span_id, parent, *, listed="wiki__search", **fields):
    names = {"mcp.gateway.tool": listed, "mcp.gateway.upstream_tool": "search", "mcp.client.name": "desk"}
    fields = {"kind": "skill", "name": "wiki__search", "version": "2", "server": "next"} | fields
    return span(span_id, parent, source="event", user_id="bob", attributes=json.dumps(names), **fields)


def upstream(span_id, parent):
    return call(span_id, parent, "search", role="mcp_server", server="Wiki", service="wiki", version="0.1")


@pytest.mark.parametrize("name", ["wiki__search", "mcp__tools__wiki__search"])
def test_four_spans_are_one_call_with_what_the_gateway_decided(name):
    [merged] = calls(
        call("framework", "", name, server="tools", service="agent", user_id="someone"),
        call("client", "framework", "wiki__search", role="mcp_client"),
        gateway("gateway", "client"),
        upstream("upstream", "gateway"),
    ).values()
    assert (merged.skill, merged.version, merged.server) == ("wiki__search", "2", "next")
    assert (merged.user_id, merged.agent) == ("bob", "agent")


def test_alone_it_names_the_client_as_the_agent():
    [merged] = calls(gateway("gateway", "missing"), upstream("upstream", "gateway")).values()
    assert merged.agent == "desk"


def test_other_tools_around_it_stay_calls():
    found = calls(call("plan", "", "plan"), gateway("gateway", "plan"), call("rank", "gateway", "rank"))
    assert found.keys() == {"plan", "gateway", "rank"}


def test_a_refusal_is_no_call_however_many_spans_saw_it_fail():
    found = calls(
        call("plan", "", "plan"),
        failure("framework", "plan", "wiki__search"),
        failure("client", "framework", "wiki__search", role="mcp_client"),
        gateway("gateway", "client", kind="other", name="not released: wiki__search", status="failed"),
    )
    assert found.keys() == {"plan"}


@pytest.mark.parametrize("framework", [[], [call("framework", "", "wiki__search", ms=50)]])
def test_input_required_and_its_retry_are_one_call(framework):
    [merged] = calls(
        *framework,
        call("ask", "framework", "wiki__search", role="mcp_client"),
        gateway("asked", "ask", kind="other", name="input required: wiki__search"),
        upstream("asking", "asked"),
        call("retry", "framework", "wiki__search", role="mcp_client", at=20),
        gateway("gateway", "retry", at=20),
        upstream("upstream", "gateway"),
    ).values()
    assert (merged.status, merged.version) == ("success", "2")


def test_a_clients_timeout_is_not_undone_by_the_cancellation_that_it_causes():
    [merged] = calls(
        failure("client", "", "wiki__search", role="mcp_client", error_code="TimeoutError"),
        gateway("gateway", "client", status="cancelled", error_code="CancelledError"),
    ).values()
    assert (merged.status, merged.version) == ("failed", "2")
