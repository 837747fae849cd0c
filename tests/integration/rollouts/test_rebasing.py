"""What becomes of a pending request when its skill or group changes."""

import re

import pytest

from tests.support.governance import GovernedSkill


@pytest.fixture
def eve(member):
    return member("approver", "eve")


@pytest.fixture
def refund(ann, bob):
    """High-risk, with 1 stable, and 2 and 3 registered."""
    skill = GovernedSkill(ann)
    for version in "123":
        skill.register(version)
    skill.approved(bob, "rollout", version="1", stage="full")
    return skill


@pytest.fixture
def rolling(refund, bob):
    refund.approved(bob, "rollout", version="2", stage="whitelist", whitelist=["u1", "u2"])
    return refund


def approve(member, change):
    return member.post(f"changes/{change}/approve").status_code


def state(member, change):
    return member.project.changes.get(pk=change).state


def listed(skill):
    return skill.member.get("skills/refund/whitelist")["whitelist"]


def group(member, members, name="internal", **body):
    return member.post("groups", {"name": name, "members": members, **body})


@pytest.mark.parametrize("by_a_colleague", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_two_additions_both_arrive_and_each_only_with_its_approval(rolling, bob, eve, by_a_colleague, order):
    second = rolling.by(eve) if by_a_colleague else rolling
    asked = [
        ("u3", rolling.ask("whitelist", whitelist=["u1", "u2", "u3"])),
        ("u4", second.ask("whitelist", whitelist=["u4"], mode="add")),
    ][::order]
    bob.get("changes")

    expected = ["u1", "u2"]
    for user, change in asked:
        assert bob.project.changes.get(pk=change).updates == []
        assert approve(bob, change) == 200
        expected.append(user)
        assert listed(rolling) == sorted(expected)


def test_approving_restores_nobody_who_was_removed_meanwhile(rolling, bob, eve):
    requests = [
        rolling.ask("whitelist", whitelist="u3", mode="add"),
        rolling.ask("rollout", stage="percent", percent=5),
    ]

    rolling.by(eve).do("whitelist", whitelist="u1", mode="remove")

    assert [approve(bob, change) for change in requests] == [200, 200]
    assert (listed(rolling), rolling.read()["percent"]) == (["u2", "u3"], 5)


def test_a_request_that_got_what_it_asked_for_is_closed(rolling, bob, eve):
    first = rolling.ask("whitelist", whitelist="u3", mode="add")
    assert rolling.ask("whitelist", whitelist="u3", mode="add") == first

    rolling.by(eve).approved(bob, "whitelist", whitelist="u3,u4", mode="add")

    assert "already in effect" in bob.post(f"changes/{first}/approve").json()["detail"]


@pytest.mark.parametrize("route", ["changes", "changes/{}", "changes/{}/review"])
@pytest.mark.parametrize("through", ["whitelist", "group"])
def test_users_who_join_a_request_are_approved_only_by_someone_who_has_seen_that(
    refund, ann, bob, route, through
):
    change = refund.ask("rollout", version="2", stage="whitelist", whitelist=["u1"])
    bob.get(route.format(change))
    target = {"skill": "refund"} if through == "whitelist" else {"group": "internal"}
    notes = ann.post("whitelists/preview", {**target, "members": "u2", "mode": "add"}).json()["notes"]
    assert f"become part of request {change} by ann" in notes[-1]

    if through == "whitelist":
        refund.do("whitelist", whitelist="u2", mode="add")
    else:
        group(ann, ["u2"])

    assert (approve(bob, change), refund.version_of("u2")) == (409, "1")
    html = bob.page(f"changes/{change}")
    assert ("Since it was requested" in html, ">u2<" in html) == (True, True)
    assert approve(bob, change) == 200
    assert [refund.version_of(user) for user in ("u1", "u2", "u3")] == ["2", "2", "1"]
    assert ">u2<" in bob.page(f"changes/{change}")


def test_a_stale_page_cannot_approve_what_another_tab_or_a_script_has_read(refund, bob):
    def button():
        return dict(re.findall(r'name="(updates_read)" value="(\d+)"', bob.page(f"changes/{change}")))

    change = refund.ask("rollout", version="2", stage="whitelist", whitelist=["u1"])
    stale = button()
    refund.do("whitelist", whitelist="u2", mode="add")
    bob.get("changes")

    assert bob.post(f"changes/{change}/approve", stale).status_code == 409
    assert refund.version_of("u2") == "1"
    assert bob.post(f"changes/{change}/approve", button()).status_code == 200


@pytest.mark.parametrize("through", ["whitelist", "group"])
def test_nobody_approves_the_users_that_they_added_to_a_request(refund, bob, through):
    change = refund.ask("rollout", version="2", stage="whitelist")

    if through == "whitelist":
        refund.by(bob).do("whitelist", whitelist=["friend"])
    else:
        group(bob, ["friend"])

    assert approve(bob, change) == 403
    assert approve(bob, refund.ask("rollout", version="2", stage="whitelist")) == 200


def test_a_pause_outlasts_the_approval_of_an_earlier_request(rolling, bob, eve):
    change = rolling.ask("rollout", stage="percent", percent=5)

    rolling.by(eve).do("pause")

    assert (approve(bob, change), rolling.read()["paused"], rolling.version_of("u1")) == (200, True, "1")


@pytest.mark.parametrize(
    ("action", "body"),
    [("pause", {}), ("whitelist/off", {}), ("rollback", {}), ("rollout", {"stage": "internal"})],
)
def test_a_conflicting_action_voids_a_request_and_warns_before_and_after(rolling, eve, action, body):
    change = rolling.ask("rollout", stage="full")
    page = eve.page("rollouts/refund", **({"part": "forecast", **body} if body else {}))
    assert page.count(f"This voids request {change} by ann") == (1 if body else 3)

    answer = rolling.by(eve).do(action, **body)

    assert (answer["voided_changes"], state(eve, change)) == ([change], "void")
    assert f"made request {change} by ann (Roll out refund 2 to everyone) void" in answer["detail"]


def test_replacing_ones_own_request_warns_before_and_after(rolling, ann):
    first = rolling.ask("rollout", stage="percent", percent=5)

    assert f"voids request {first}" in ann.page("rollouts/refund", part="forecast", stage="full")
    assert rolling.post("rollout", stage="full").json()["voided_changes"] == [first]


def test_an_approver_is_told_which_request_theirs_would_void(rolling, bob, eve):
    wider, other = (
        rolling.ask("rollout", stage="full"),
        rolling.by(eve).ask("rollout", version="3", stage="internal"),
    )

    assert f"Approving this voids request {wider} by ann" in bob.page(f"changes/{other}")
    assert (approve(bob, other), state(bob, wider)) == (200, "void")


def test_the_request_for_a_fix_outlives_the_rollback_of_what_it_fixes(rolling, bob):
    change = rolling.ask("rollout", version="3", stage="whitelist")

    rolling.do("rollback")

    assert (approve(bob, change), rolling.version_of("u1")) == (200, "3")


def test_a_request_outlives_a_step_towards_it_but_not_one_past_it(refund, bob):
    plan = [{"stage": "percent", "percent": share} for share in (10, 50)]
    refund.approved(bob, "rollout", version="2", stage="internal", plan=plan)
    change = refund.ask("rollout", stage="percent", percent=20)

    assert [refund.do("advance")["voided_changes"] for _ in plan] == [[], [change]]


def test_a_rating_and_a_rollout_wait_side_by_side(rolling, bob, eve):
    rating, wider = rolling.ask("risk", risk="medium"), rolling.ask("rollout", stage="percent", percent=5)

    assert [approve(bob, change) for change in (wider, rating)] == [200, 200]
    assert (rolling.read()["risk"], rolling.read()["percent"]) == ("medium", 5)


def test_an_approver_must_read_again_after_a_second_member_switches_off(rolling, bob, eve):
    rolling.by(eve).do("offline")
    change = rolling.ask("online")
    bob.get(f"changes/{change}")

    rolling.do("offline", reason="still broken")

    assert approve(bob, change) == 409


def test_additions_to_a_group_merge_and_outlive_the_rollout(refund, ann, bob, eve):
    group(ann, ["a", "b"])
    refund.approved(bob, "rollout", version="2", stage="internal")
    first, second = (group(ann, [user], mode="add").json()["change_id"] for user in "cd")

    group(eve, ["a"], mode="remove")
    assert (approve(bob, first), ann.get("groups/internal")["members"]) == (200, ["b", "c"])
    refund.do("rollback")
    assert (approve(bob, second), ann.get("groups/internal")["members"]) == (200, ["b", "c", "d"])


def test_a_group_request_that_comes_to_reach_another_candidate_is_read_again(rolling, ann, bob, eve):
    change = group(ann, ["a"]).json()["change_id"]
    for approver in (bob, eve):
        approver.get(f"changes/{change}")

    rolling.approved(eve, "rollout", version="3", stage="internal")

    assert (approve(bob, change), approve(eve, change)) == (409, 200)


def test_a_whole_list_is_not_saved_over_a_newer_one(ann, bob):
    group(ann, ["a", "b"], "vip")
    preview = ann.post("whitelists/preview", {"group": "vip", "members": "c", "mode": "add"}).json()

    group(bob, ["b"], "vip")

    assert group(ann, preview["ids"], "vip", revision=preview["revision"]).status_code == 409
    assert group(ann, preview["added"], "vip", mode="add").json()["members"] == ["b", "c"]


def test_a_group_that_a_request_needs_is_not_deleted(refund, ann):
    group(ann, ["a"], "vip")
    change = refund.ask("rollout", version="2", stage="whitelist", groups=["vip"])

    refusal = ann.api.delete("/api/v1/groups/vip")

    assert (refusal.status_code, f"request {change}" in refusal.json()["detail"]) == (409, True)


def test_removing_a_user_who_awaits_approval_says_so(rolling, ann):
    rolling.ask("whitelist", whitelist="u3", mode="add")

    preview = ann.post("whitelists/preview", {"skill": "refund", "whitelist": "u3", "mode": "remove"}).json()

    assert "a pending request would add 1" in preview["notes"][-1]
