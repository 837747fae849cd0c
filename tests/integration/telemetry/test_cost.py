"""Cost breakdowns, through the API and on the cost page.

`event` is by default the span "s1" of the trace "t1": a call of the skill "weather", `at` seconds after T0.
"""

import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from pytest import approx

from tests.support.members import T0, event

COST_FIELDS = ("inside_cost_usd", "routing_cost_usd", "answering_cost_usd", "cost_usd")


def model_call(span_id, dollars, model="big", **fields):
    return event(
        span_id, kind="llm", usage={"model": model, "input_tokens": 30, "cost_usd": dollars}, **fields
    )


def turn(trace_id="t1", *, at=0, skills=("天气", "news"), user="ann", dollars=1, version="1", **fields):
    """A trace that costs $6 for routing, $1 inside the first skill and $10 for the answer."""
    trace_fields = {"trace_id": trace_id, **fields}
    under_agent = {"parent_span_id": "agent", "duration_ms": 500, **trace_fields}
    return [
        event("agent", kind="agent", at=at, caller={"user_id": user}, **trace_fields),
        model_call("route", 6 * dollars, at=at + 1, **under_agent),
        *(
            event(f"s{n}", skill, at=at + 100, version=version, **under_agent)
            for n, skill in enumerate(skills)
        ),
        model_call("inner", dollars, "small", at=at + 100.1, parent_span_id="s0", **trace_fields),
        model_call("answer", 10 * dollars, at=at + 200, **under_agent),
    ]


def breakdown(member, route, name_field, **query):
    """Return the COST_FIELDS of each row of `costs/ROUTE`, by the row's name."""
    results = member.get(f"costs/{route}", **query)["results"]
    return {
        "others" if row.get("others") else row[name_field]: [row[part] for part in COST_FIELDS]
        for row in results
    }


def test_each_breakdown_splits_the_same_total(admin):
    admin.send(*turn(), *turn("t2", user=None, skills=["news"]))

    total = admin.get("costs/summary")["current"]
    assert [total[name] for name in (*COST_FIELDS, "model_calls", "input_tokens")] == [2, 12, 20, 34, 6, 180]
    assert breakdown(admin, "skills", "skill") == {
        "news": [1, 9, 0, 10],
        "天气": [1, 3, 0, 4],
        None: [0, 0, 20, 20],
    }
    assert breakdown(admin, "models", "model") == {"big": [0, 12, 20, 32], "small": [2, 0, 0, 2]}
    assert breakdown(admin, "users", "user_id") == {"ann": [1, 6, 10, 17], None: [1, 6, 10, 17]}
    assert list(breakdown(admin, "skills", "skill", top=1)) == ["news", "others", None]
    assert breakdown(admin, "models", "model", skill="天气") == {"big": [0, 3, 0, 3], "small": [1, 0, 0, 1]}


def test_breakdowns_agree_with_each_other_and_the_overview_in_any_window(admin):
    rng = random.Random(3)
    events = []
    for n in range(60):
        events += turn(
            f"t{n}",
            at=rng.randrange(0, 3 * 3600, 50),
            skills=rng.choices("abcd", k=rng.randint(1, 3)),
            user=rng.choice([None, "u1", "u2", "u3", "u4"]),
            dollars=rng.random(),
            version=rng.choice("12"),
            environment=rng.choice(["live", "test"]),
        )
    events += rng.sample(events, 40)
    rng.shuffle(events)
    admin.send(*events[::2])
    admin.send(*events[1::2])

    for filters in ({}, {}, {"version": "2"}, {"environment": "live"}, {"skill": "a"}):
        # Both ends fall between a routing call and the calls that it chose.
        start, end = (T0 + timedelta(seconds=rng.randrange(a, a + 3000, 50) + 25) for a in (0, 7500))
        query = {"from": start.isoformat(), "to": end.isoformat(), **filters}
        total = admin.get("costs/summary", **query)["current"]
        assert total["cost_usd"] > 0
        for route, name_field in (
            ("skills", "skill"),
            ("models", "model"),
            ("users", "user_id"),
            ("days", "day"),
        ):
            columns = zip(
                *breakdown(
                    admin, route, name_field, **query, **{} if route == "days" else {"top": 2}
                ).values(),
                strict=True,
            )
            assert [sum(column) for column in columns] == approx([total[part] for part in COST_FIELDS]), route
        skills = breakdown(admin, "skills", "skill", **query)
        for skill, row in admin.skills(**query).items():
            assert skills[skill][:2] == approx([row["cost_usd"], row["routing_cost_usd"]])


@pytest.mark.parametrize("zone", ["Asia/Shanghai", "Asia/Kathmandu", "America/New_York"])
def test_days_run_from_midnight_to_midnight_in_the_projects_zone(member, make_project, zone):
    admin = member("admin", project=make_project(time_zone=zone))
    first = datetime(2026, 3, 6, 17, tzinfo=UTC)  # New York's clocks change on the 8th
    moments = [first + timedelta(minutes=20 * n) for n in range(250)]
    admin.send(*(model_call("m", 1, trace_id=str(at), start_time=at.isoformat()) for at in moments))

    days = breakdown(admin, "days", "day", **{"from": "2026-03-06T12:00", "to": "2026-03-11"})

    expected = Counter(at.astimezone(admin.project.zone).date().isoformat() for at in moments)
    assert {day: total for day, (*_parts, total) in days.items() if total} == expected


def test_a_late_span_moves_cost_from_answering_to_routing(admin):
    agent, route, call = turn(skills=["news"])[:3]
    admin.send(agent, route)
    assert breakdown(admin, "skills", "skill") == {None: [0, 0, 6, 6]}

    admin.send(call)

    assert breakdown(admin, "skills", "skill") == {"news": [0, 6, 0, 6]}


def test_unpriced_models_are_never_free_and_the_page_says_what_would_help(admin, member):
    admin.send(
        event("a", kind="llm", usage={"model": "<自研>/7b", "input_tokens": 5}),
        event("b", kind="llm", usage={"model": "gpt-4o"}, trace_id="t2"),
    )

    total = admin.get("costs/summary")["current"]
    assert (total["cost_usd"], total["unpriced_model_calls"]) == (None, 2)
    assert admin.get("costs/users")["results"][0]["has_unpriced"] is True
    page = admin.page("cost")
    assert "<自研>" not in page and "They carry no token counts." in page
    assert page.count("settings/prices?model=") == 1
    assert "An admin can set one." in member("viewer").page("cost")
    admin.post("prices", {"model": "<自研>/7b", "input": 1, "output": 1})
    assert "They were made before the model had a price." in admin.page("cost")


def test_the_page_shows_every_breakdown_with_one_total(admin):
    assert "No model calls match" in admin.page("cost")
    admin.send(*(span for n in range(12) for span in turn(f"t{n}", user=f"u{n}", skills=[f"k{n}"])))

    page = admin.page("cost") + admin.page("cost/users")

    totals = [re.findall(r"\$[\d.]+", foot) for foot in re.findall("<tfoot>.*", page)]
    assert totals == [["$12.00", "$72.00", "$120.00", "$204.00"]] * 4
    assert page.count(">Others<") == 2
    assert ">Others<" not in admin.page("cost", all="skill")
    for period in ("50h", "200d", "9000d"):
        assert "$204.00" in admin.page("cost", period=period)
    assert "$7.00" in admin.page("cost", skill="k1")
    assert admin.api.get("/api/v1/costs/days?period=9000d").status_code == 400


def test_the_prices_page_shows_built_in_and_own_prices(admin, member):
    admin.send(model_call("a", 1, "openai/gpt-4o-mini"), model_call("b", 1, "home-made"))
    admin.post("prices", {"model": "Home-Made", "input": 0.8, "output": 2, "currency": "CNY"})
    admin.post("error-rules", {"pattern": "<e1>*", "error_class": "business"})

    page = admin.page("settings/prices", model="home-made")

    assert "$0.15 / $0.6 / $0.075" in page and "¥0.8 / ¥2 / ¥0.8" in page
    assert "no price" not in page
    assert 'value="0.8"' in page and "&lt;e1&gt;*" in page
    models = {row["model"]: row for row in admin.get("models")["results"]}
    assert models["openai/gpt-4o-mini"]["built_in_price"]["input"] == 0.15
    assert models["home-made"]["own_price"]["currency"] == "CNY"
    assert member("viewer").browser.get(admin.url("settings/prices")).status_code == 403


def test_tiles_link_to_the_costliest_calls_under_the_same_filters(admin):
    admin.send(event(), model_call("m", 1, parent_span_id="s1"))
    page = admin.page("cost", period="30d", skill="weather")
    link = f'class="value" href="{admin.url("calls")}?period=30d&amp;skill=weather&amp;order=costliest"'
    assert page.count(link) == 3  # answering has no calls


def test_an_uncertain_cost_is_counted_and_explained(admin):
    known = {"model": "gpt-4o-mini", "input_tokens": 1000, "output_tokens": 10}
    under_agent = {"parent_span_id": "agent", "duration_ms": 500}
    admin.send(
        event("agent", kind="agent", caller={"user_id": "ann"}),
        event("route", kind="llm", at=1, usage=known | {"service_tier": "platinum"}, **under_agent),
        event("s1", at=2, usage=known, **under_agent),
        event("s2", "news", at=2, **under_agent),
        event("answer", kind="llm", at=3, usage=known | {"total_tokens": 900_000}, **under_agent),
        event(trace_id="t2", usage=known, caller={"user_id": "bob"}),
    )

    for seconds in (3600, 90):  # from the rollups, and from the rows themselves
        period = {"from": T0.isoformat(), "to": (T0 + timedelta(seconds=seconds)).isoformat()}
        rows = admin.get("costs/skills", **period)["results"]
        assert {row["skill"]: row["uncertain_calls"] for row in rows} == {
            "weather": 0.5,
            "news": 0.5,
            None: 1,
        }
    users = admin.get("costs/users", skill="weather")["results"]
    assert {row["user_id"]: row["has_uncertain"] for row in users} == {"ann": True, "bob": False}
    assert [admin.trace(trace_id)["usage"]["uncertain_calls"] for trace_id in ("t1", "t2")] == [2, 0]
    for page in (admin.page("cost"), admin.page("traces/t1")):
        reasons = re.findall(r"cost is uncertain: 1\. The (\w+ \w+)", page)
        assert reasons == ["service tier", "reported total"]
    assert "cost is uncertain: 1." in admin.page("skills/news")
    assert "uncertain" not in admin.page("traces/t2")
