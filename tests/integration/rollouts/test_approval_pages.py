"""The approvals inbox, an approver's briefing on a change request, and what is announced.

On a `GovernedSkill`, `do` asserts that an action applies at once, and `ask` that it waits for approval.
`GovernedSkill` is named "refund" and registers high-risk versions, unless a test says otherwise.
ann and bob are approvers. In a briefing, `terms` is what is asked for, `rosters` the lists of users, `joins`
the rollouts that a group is in, and `standings` the health of the affected skills.
"""

import re
from datetime import timedelta

import pytest
from django.utils import translation

from skillops import clock
from skillops.accounts import audit
from skillops.alerts.models import Delivery
from skillops.rollouts.models import Change
from tests.support.governance import GovernedSkill
from tests.support.members import event

HOSTILE_HTML = "<img src=x onerror=alert(1)>"
PLAN = [{"stage": "percent", "percent": 10}, {"stage": "full"}]


@pytest.fixture
def refund(ann, bob):
    """High-risk, with 1 stable and 2 registered, which needs one more parameter."""
    skill = GovernedSkill(ann)
    skill.register("1", parameters={"type": "object", "properties": {}})
    skill.approved(bob, "rollout", version="1", stage="full")
    with_required_param = {"type": "object", "properties": {"why": {"type": "string"}}, "required": ["why"]}
    skill.register("2", parameters=with_required_param)
    return skill


def read_briefing(member, change_id, **query):
    return member.get(f"changes/{change_id}/review", **query)


def user_lists(member, change_id):
    lists = read_briefing(member, change_id)["rosters"]
    return [(row["group"], row["added"], row["kept"], row["inherited"], row["when"]) for row in lists]


def buttons(member, change_id):
    return re.findall(r'data-api="/api/v1/changes/\d+/(\w+)', member.page(f"changes/{change_id}"))


def set_group(member, name, *members):
    return member.post("groups", {"name": name, "members": members}).json().get("change_id")


def test_a_briefing_lists_the_existing_users_who_would_get_a_new_candidate(refund, ann, bob):
    set_group(ann, "internal", "staff")
    set_group(ann, "vip", "v1")
    refund.do("whitelist", whitelist=["old"])
    change = refund.ask(
        "rollout", version="2", stage="internal", whitelist=["old", "new"], groups=["vip"], plan=PLAN
    )
    assert user_lists(bob, change) == [
        ("internal", [], ["staff"], True, "now"),
        (None, ["new"], ["old"], True, "planned"),
        ("vip", ["v1"], [], True, "planned"),
    ]
    terms = read_briefing(bob, change)["terms"]
    assert [step["stage"] for step in terms["after"]["plan"]] == ["percent", "full"]
    assert (terms["compared_with"], terms["version"]["registered_by"], terms["lowerings"]) == ("1", "ann", [])
    assert [row["path"] for row in terms["diff"]["breaking"]] == ["why"]
    html = bob.page(f"changes/{change}")
    assert "with no further approval: 10% of users → everyone" in html
    assert "Breaking schema changes: 1" in html
    assert "will get this version too: 1" in html


def test_long_lists_are_cut_unless_all_ids_are_requested(refund, bob):
    users = [f"user{number:04}" for number in range(1000)]
    change = refund.ask("rollout", version="2", stage="whitelist", whitelist=users)
    truncated_list = read_briefing(bob, change)["rosters"][1]
    assert (truncated_list["size"], truncated_list["added_count"], truncated_list["added"]) == (
        1000,
        1000,
        users[:60],
    )
    assert read_briefing(bob, change, all="true")["rosters"][1]["added"] == users
    html = bob.page(f"changes/{change}")
    assert "940 more" in html  # the page shows 60 ids
    assert users[-1] not in html
    assert users[-1] in bob.page(f"changes/{change}", all=1)

    log = bob.page("settings/audit")
    assert users[8] not in log  # the audit log shows 8 ids
    assert f'href="{bob.url(f"changes/{change}")}"' in log
    full_entry_url = re.search(r'href="([^"]+)">and 992 more', log)[1].replace("&amp;", "&")
    assert bob.browser.get(full_entry_url).json()["results"][0]["details"]["users_added"] == users


@pytest.mark.parametrize(
    ("body", "at_full"), [({"stage": "internal", "plan": PLAN}, True), ({"stage": "full"}, False)]
)
def test_a_definition_that_lowers_the_risk_is_called_out(refund, bob, body, at_full):
    refund.register("3", risk="low")
    change = refund.ask("rollout", version="3", **body)
    lowering = {"before": "high", "after": "low", "at_full": at_full, "ends_approvals": True}
    assert read_briefing(bob, change)["terms"]["lowerings"] == [lowering]
    assert ("when the plan reaches everyone" in bob.page(f"changes/{change}")) == at_full


def test_a_rating_lists_every_version_that_it_covers(refund, bob):
    refund.do("risk", risk="high")
    change = refund.ask("risk", risk="low")
    refund.register("3")
    terms = read_briefing(bob, change)["terms"]
    assert [row["version"] for row in terms["rated_versions"]] == ["1", "2"]
    assert (terms["diff"], terms["lowerings"][0]["after"]) == (None, "low")
    assert "Versions that the rating covers" in bob.page(f"changes/{change}")


def test_a_briefing_says_which_switches_stay_off_or_go_on(refund, bob):
    refund.approved(bob, "rollout", version="2", stage="whitelist", whitelist=["u1"])
    refund.by(bob).do("pause")
    wider_change = refund.ask("rollout", stage="percent", percent=5)
    assert user_lists(bob, wider_change)[1] == (None, [], ["u1"], False, "held")
    assert "stays paused" in bob.page(f"changes/{wider_change}")
    assert "ends the pause" in bob.page(f"changes/{refund.ask('rollout', stage='full')}")
    refund.do("rollback")
    refund.by(bob).do("offline")
    assert "everyone gets 1." in bob.page(f"changes/{refund.ask('online')}")


def test_a_group_change_shows_the_rollouts_that_use_the_group_even_after_they_end(refund, ann, bob):
    set_group(ann, "vip", "v1")
    refund.approved(bob, "rollout", version="2", stage="internal", groups=["vip"])
    search = GovernedSkill(ann, "search")
    search.register("1", risk="low")
    search.approved(bob, "rollout", version="1", stage="internal", internal_group="vip")
    change = set_group(ann, "vip", "v1", "v2")

    def joins():
        return [
            (row["skill"], row["risk"], row["as_internal"], row["when"])
            for row in read_briefing(bob, change)["joins"]
        ]

    original = [("refund", "high", False, "unplanned"), ("search", "low", True, "now")]
    assert joins() == original
    assert user_lists(bob, change) == [("vip", ["v2"], ["v1"], False, None)]
    assert "Unguarded · refund" in bob.page(f"changes/{change}")
    bob.post(f"changes/{change}/reject", {"comment": "not now"})
    refund.do("rollback")
    assert joins() == original


def test_a_closed_request_shows_the_state_when_it_was_made(refund, ann, bob):
    set_group(ann, "vip", "v1", "v2")
    change = refund.ask("rollout", version="2", stage="whitelist", groups=["vip"])
    original = read_briefing(bob, change)
    bob.post(f"changes/{change}/approve", {"comment": "Fine by me"})
    refund.approved(bob, "rollout", stage="full")
    set_group(ann, "vip", "v2", "v3")
    set_group(ann, "vip", "v1", "v4")
    later = read_briefing(bob, change)
    assert (later["terms"], later["rosters"]) == (original["terms"], original["rosters"])
    assert (later["standings"], later["may_approve"], buttons(bob, change)) == ([], False, [])
    assert "bob approved this" in ann.page(f"changes/{change}")
    assert "Fine by me" in ann.page("changes", mine=1)
    assert "Fine by me" not in bob.page("changes", mine=1)


def test_callers_health_and_warnings_also_while_clickhouse_is_down(refund, ann, bob, settings):
    GovernedSkill(ann, "desk").register("1", depends_on=["refund"])
    now = {"start_time": (clock.now() - timedelta(minutes=5)).isoformat(), "status": "success"}
    ann.send(
        event("a", "chat", **now),
        event("b", "order", parent_span_id="a", **now),
        event("c", "refund", parent_span_id="b", **now),
    )
    change = refund.ask("rollout", version="2", stage="internal")
    [skill_health] = read_briefing(bob, change)["standings"]
    callers = [("order", 1, False), ("chat", 2, False), ("desk", None, True)]  # skill, distance, declared
    assert [tuple(row.values()) for row in skill_health["callers"]] == callers
    assert (skill_health["health"]["calls"], skill_health["outlook"]["cause"]) == (1, "no_version")
    html = bob.page(f"changes/{change}")
    assert "<strong>Unguarded" in html
    assert "<strong>Not enforced" in html

    settings.CLICKHOUSE_URL = ""
    [skill_health] = read_briefing(bob, change)["standings"]
    assert (skill_health["health"], [row["skill"] for row in skill_health["callers"]]) == (None, ["desk"])
    assert "You can still decide" in bob.page(f"changes/{change}")
    assert "Roll out refund 2" in bob.page("changes")
    assert bob.post(f"changes/{change}/approve").status_code == 200


def test_each_role_gets_its_own_controls_and_list(refund, ann, bob, member, make_project):
    change, viewer = refund.ask("rollout", version="2", stage="internal"), member("viewer")
    assert [buttons(user, change) for user in (ann, bob, viewer)] == [["withdraw"], ["approve", "reject"], []]
    assert "You requested this change" in ann.page(f"changes/{change}")
    assert read_briefing(viewer, change)["approvers"] == ["bob"]
    for person, tab, other_tab in [(bob, "me", "others"), (ann, "others", "me"), (viewer, "others", "me")]:
        assert [row["id"] for row in person.get("changes", waiting_for=tab)["results"]] == [change]
        assert person.get("changes", waiting_for=other_tab)["results"] == []
        section = person.page("changes").split(f'id="for-{tab}"')[1].split("</section>")[0]
        assert "Roll out refund 2" in section
    assert member("runtime").api.get(f"/api/v1/changes/{change}/review").status_code == 403
    stranger = member("admin", "eve", make_project())
    assert stranger.api.get(f"/api/v1/changes/{change}/review").status_code == 404
    assert stranger.browser.get(stranger.url(f"changes/{change}")).status_code == 404
    assert bob.browser.get(bob.url(f"changes/{10**30}")).status_code == 404


def test_a_lone_admin_is_offered_an_invitation(admin, member):
    skill = GovernedSkill(admin)
    skill.register("1")
    page = f"changes/{skill.ask('rollout', version='1', stage='full')}"
    assert "Invite an approver by link" in admin.page(page)
    assert "Ask an admin" in member("editor").page(page)
    member("approver")
    assert "Invite an approver by link" not in admin.page(page)


def test_closed_changes_are_paged(refund, bob):
    for percent in range(1, 27):  # each request voids the one before it
        refund.ask("rollout", version="2", stage="percent", percent=percent)
    first = bob.page("changes")
    cursor = re.search(r'rel="next" href="[?]cursor=([^#]+)#closed"', first)[1]
    refund.ask("rollout", version="2", stage="percent", percent=27)
    second = bob.page("changes", cursor=cursor)
    linked_ids = re.findall(
        r'/changes/(\d+)"', first.partition('id="closed"')[2] + second.partition('id="closed"')[2]
    )
    # 26 closed requests, with two links each.
    assert "Roll out refund 1 " in second and (len(set(linked_ids)), len(linked_ids)) == (26, 52)


def test_html_in_user_text_is_escaped(refund, ann, bob):
    refund.register("3", description=HOSTILE_HTML, author=HOSTILE_HTML)
    change = refund.ask(
        "rollout", version="3", stage="whitelist", whitelist=[HOSTILE_HTML], reason=HOSTILE_HTML
    )
    pages = [bob.page("changes"), bob.page(f"changes/{change}")]
    bob.post(f"changes/{change}/reject", {"comment": HOSTILE_HTML})
    for html in [*pages, ann.page("changes"), ann.page(f"changes/{change}"), ann.page("settings/audit")]:
        assert "<img src=x" not in html
        assert "&lt;img src=x" in html


def test_the_audit_log_shows_the_guards_evidence_and_links_its_traces(bob, project):
    figures = {"candidate": {"version": "2", "success_rate": 0.5}, "stable": None}
    details = {"rollout": 7, "guard": figures | {"example_traces": ["t/1", HOSTILE_HTML]}}
    audit.record(project, "(guard)", "skill.found_worse", "skill:a", details)
    html = bob.page("settings/audit")
    assert "Found worse by the guard" in html
    assert '<td class="num">50.0%</td>' in html
    assert f'href="{bob.url("traces/t%2F1")}"' in html
    assert "<img src=x" not in html


def test_a_request_and_its_decision_are_announced_in_each_language(refund, bob, project):
    assert "Nobody is notified" in bob.page("changes")
    for name, topic in [("en", "approvals"), ("zh-hans", "approvals"), ("en", "alerts")]:
        project.destinations.create(name=name, language=name, topics=[topic], url="json://127.0.0.1")
    assert "Nobody is notified" not in bob.page("changes")
    change = refund.ask("rollout", version="2", stage="internal", plan=PLAN, reason="Partial refunds")
    bob.post(f"changes/{change}/approve", {"comment": "Go ahead"})
    request_message, request_zh, decision_message, decision_zh = Delivery.objects.order_by("id")
    assert request_message.title.endswith("Awaiting approval: Roll out refund 2 to internal users")
    assert "Partial refunds\nThen, with no further approval: 10% of users → everyone" in request_message.body
    assert decision_message.body.endswith("Closed by bob.\nGo ahead")
    assert decision_message.link.endswith(bob.url(f"changes/{change}"))
    with translation.override("zh-hans"):
        assert str(Change.State.PENDING.label) in request_zh.title
        assert str(Change.State.APPROVED.label) in decision_zh.title
        assert request_zh.body.startswith(translation.gettext("Requested by %s.") % "ann")
