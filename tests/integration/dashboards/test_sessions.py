"""The pages of sessions and end users, and the search box that finds them.

Unless told otherwise, `event(span_id, skill)` is a call of "weather" with span id s1 in trace t1.
Its `at` is in seconds after T0, a whole hour two days ago.
"""

import html
import re

from tests.support.members import event


def turn(trace_id, at, session="c1", user="u1", **fields):
    caller = {"session_id": session, "user_id": user}
    return event(trace_id=trace_id, at=at, caller=caller, context=f"ask {trace_id}", **fields)


def values_on_all_pages(member, path, key, **query):
    values, cursor = [], ""
    while cursor is not None:
        answer = member.get(path, limit=1, cursor=cursor, **query)
        values, cursor = values + [row[key] for row in answer["results"]], answer["next"]
    return values


def test_a_session_lists_its_turns_in_order(admin):
    admin.send(
        turn("c", at=7200),
        turn("a", at=10, status="failed"),
        turn("b", at=10),
        turn("d", at=20, session="c2"),
    )
    admin.send(event("late", "early_bird", trace_id="c", at=-10))  # moves its trace to another hour

    assert values_on_all_pages(admin, "traces", "trace_id", session_id="c1") == ["c", "a", "b"]
    assert values_on_all_pages(admin, "traces", "trace_id", user_id="u1") == ["d", "b", "a", "c"]
    assert values_on_all_pages(admin, "sessions", "session_id", user_id="u1") == ["c2", "c1"]
    session, user = admin.get("sessions/c1"), admin.get("users/u1")
    assert (session["trace_count"], session["call_count"], session["failed_count"]) == (3, 4, 1)
    assert (session["user_ids"], user["session_count"], user["trace_count"]) == (["u1"], 2, 4)
    page = admin.page("sessions/c1")
    assert re.findall(r'asked">ask (\w)', page) == ["c", "a", "b"]
    assert re.findall(r'span=\w+">([^<]*)', page) == ["early_bird", "weather", "weather · Failed", "weather"]
    assert admin.url("sessions/c2") in admin.page("users/u1", view="sessions")
    links = re.findall(r'rel="(prev|next)" href="[^"]*/(\w)"', admin.page("traces/a", part="turns"))
    assert links == [("prev", "c"), ("next", "b")]
    for path in ("sessions", "traces?user_id=u1&cursor=x"):
        assert admin.api.get(f"/api/v1/{path}").status_code == 400


def test_the_search_box_tries_trace_session_user_and_then_text(admin, member, make_project):
    odd_session_ids = ["..", "a/b <i>", "会话 #1"]
    admin.send(
        turn("same", at=0, session="same", user="same"),
        turn("t2", at=0, session="both", user="both"),
        turn("t3", at=0, user="u9", params={"order": "SO-0042"}),
        *(turn(f"odd{n}", at=0, session=name) for n, name in enumerate(odd_session_ids)),
    )

    def redirect_path(search_text):
        return admin.browser.get(admin.url("find"), {"q": search_text}).url.removeprefix(admin.url())

    assert [redirect_path(search_text) for search_text in ("same", "both", " u9 ")] == [
        "/traces/same",
        "/sessions/both",
        "/users/u9",
    ]
    assert redirect_path("#t3") == "/traces/t3"
    assert "<mark>SO-0042</mark>" in admin.page("find", q="so-0042")
    assert "No stored trace holds this text" in admin.page("find", q="SO-0043")
    for name in odd_session_ids:
        assert f'<code id="session-id">{html.escape(name)}</code>' in admin.page("find", q=name)
    outsider = member("admin", "outsider", make_project())
    for path in ("sessions/both", "users/u9", "sessions", "users"):
        assert outsider.browser.get(outsider.url(path)).status_code == 404
