"""Release markers on the charts."""

import html
import json
import re
from datetime import timedelta

from dashboards.common import release_markers
from skillops import clock
from skillops.core.times import DAY, to_us
from skillops.telemetry.queries.timeline import Timeline
from skillops.telemetry.scope import Scope
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event


def marker_handles(page):
    """For each chart of the page, the clickable handles of its markers."""
    layouts = [json.loads(html.unescape(text))["layout"] for text in re.findall(r'data-figure="(.*?)"', page)]
    return [layout["annotations"] for layout in layouts if "annotations" in layout]


def test_a_bucket_has_one_marker_that_links_to_its_rollout(admin, project, django_assert_num_queries):
    admin.send(event("a", "s0"), event("b", "s1"))
    for number in range(8):
        GovernedSkill(admin, f"s{number}").register("1", risk="low")
    with clock.at(T0 - timedelta(days=1)):
        live_skills = [{"name": f"s{number}"} for number in range(8)]
        assert admin.post("registry/baseline", {"skills": live_skills}).status_code in (200, 201)
    skill = GovernedSkill(admin, "s0")
    skill.register("2", risk="low")
    with clock.at(T0):
        for percent in range(1, 8):
            skill.do("rollout", version="2", stage="percent", percent=percent)
        skill.do("rollback")

    [[baseline, rollout]] = marker_handles(admin.page(period="7d"))
    assert baseline["hovertext"].endswith(" Skills recorded as live: 8")
    assert (baseline["name"], rollout["name"]) == (admin.url("rollouts"), admin.url("rollouts/s0"))
    lines = rollout["hovertext"].split("<br>")
    assert (len(lines), lines[0]) == (7, "Earlier changes: 2")  # 8 changes, of which 6 are listed
    assert lines[-1].endswith("s0: Version 2 rolled back")
    skill_page_charts = marker_handles(admin.page("skills/s1", period="7d"))
    assert [[handle["name"] for handle in chart] for chart in skill_page_charts] == [
        [admin.url("rollouts/s1")]
    ] * 3
    with django_assert_num_queries(2):  # releases, and observed definitions
        markers = release_markers.for_timeline(
            project, Timeline(Scope(project.pk, to_us(T0), to_us(T0) + DAY), project.zone)
        )
    assert [marker.rolled_back for marker in markers] == [True]


def test_a_markers_tooltip_is_escaped():
    marker = release_markers.Marker(
        "2026-01-01", ['<a href="x">1</a>', "&lt;"], "/p/shop/rollouts", rolled_back=False
    )
    [handle] = release_markers.add_to_figure({"layout": {"hoverlabel": {}}}, [marker])["layout"][
        "annotations"
    ]
    assert handle["hovertext"] == '&lt;a href="x"&gt;1&lt;/a&gt;<br>&amp;lt;'
