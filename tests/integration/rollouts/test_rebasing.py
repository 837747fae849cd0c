"""What becomes of a pending request when its skill or group changes.

On a `GovernedSkill`, `do` asserts that an action applies at once, and `ask` that it waits for approval.
`GovernedSkill` is named "refund" and registers high-risk versions, unless a test says otherwise.
ann and bob are approvers.
"""

import re

import pytest

from tests.support.governance import GovernedSkill


@pytest.fixture
def eve(member):
    return member("approver", "eve")


@pytest.fixture
def refund(ann, bob):
    """A high-risk skill. Version 1 is stable, and versions 2 and 3 are registered."""
    skill = GovernedSkill(ann)
    for version in "123":
        skill.register(version)
    skill.approved(bob, "rollout", version="1", stage="full")
    return skill


@pytest.fixture
def in_rollout(refund, bob):
    """The skill `refund`, with version 2 rolled out to the whitelist of u1 and u2."""
    refund.approved(bob, "rollout", version="2", stage="whitelist", whitelist=["u1", "u2"])
    return refund


def approve(member, change):
    return member.post(f"changes/{change}/approve").status_code


def request_state(member, change):
    return member.project.changes.get(pk=change).state


def saved_whitelist(skill):
    return skill.member.get("skills/refund/whitelist")["whitelist"]


def set_group(member, members, name="internal", **body):
    return member.post("groups", {"name": name, "members": members, **body})


@pytest.mark.parametrize("by_a_colleague", [False, True])
@pytest.mark.parametrize("order", [1, -1])  # approved as requested, or in reverse
def test_two_pending_whitelist_additions_each_apply_when_approved(
    in_rollout, bob, eve, by_a_colleague, order
):
    second_requester = in_rollout.by(eve) if by_a_colleague else in_rollout
    requests = [
        ("u3", in_rollout.ask("whitelist", whitelist=["u1", "u2", "u3"])),
        ("u4", second_requester.ask("whitelist", whitelist=["u4"], mode="add")),
    ][::order]
    bob.get("changes")

    expected = ["u1", "u2"]
    for user, change in requests:
        assert bob.project.changes.get(pk=change).updates == []
        assert approve(bob, change) == 200
        expected.append(user)
        assert saved_whitelist(in_rollout) == sorted(expected)


def test_approving_restores_nobody_who_was_removed_meanwhile(in_rollout, bob, eve):
    requests = [
        in_rollout.ask("whitelist", whitelist="u3", mode="add"),
        in_rollout.ask("rollout", stage="percent", percent=5),
    ]

    in_rollout.by(eve).do("whitelist", whitelist="u1", mode="remove")

    assert [approve(bob, change) for change in requests] == [200, 200]
    assert (saved_whitelist(in_rollout), in_rollout.read()["percent"]) == (["u2", "u3"], 5)


def test_a_request_that_got_what_it_asked_for_is_closed(in_rollout, bob, eve):
    first = in_rollout.ask("whitelist", whitelist="u3", mode="add")
    assert in_rollout.ask("whitelist", whitelist="u3", mode="add") == first

    in_rollout.by(eve).approved(bob, "whitelist", whitelist="u3,u4", mode="add")

    assert "already in effect" in bob.post(f"changes/{first}/approve").json()["detail"]


@pytest.mark.parametrize("route", ["changes", "changes/{}", "changes/{}/review"])
@pytest.mark.parametrize("list_kind", ["whitelist", "group"])
def test_an_approver_must_read_again_after_users_are_added_to_the_request(refund, ann, bob, route, list_kind):
    change = refund.ask("rollout", version="2", stage="whitelist", whitelist=["u1"])
    bob.get(route.format(change))
    target = {"skill": "refund"} if list_kind == "whitelist" else {"group": "internal"}
    notes = ann.post("whitelists/preview", {**target, "members": "u2", "mode": "add"}).json()["notes"]
    assert f"become part of request {change} by ann" in notes[-1]

    if list_kind == "whitelist":
        refund.do("whitelist", whitelist="u2", mode="add")
    else:
        set_group(ann, ["u2"])

    assert (approve(bob, change), refund.version_of("u2")) == (409, "1")
    html = bob.page(f"changes/{change}")
    assert ("Since it was requested" in html, ">u2<" in html) == (True, True)
    assert approve(bob, change) == 200
    assert [refund.version_of(user) for user in ("u1", "u2", "u3")] == ["2", "2", "1"]
    assert ">u2<" in bob.page(f"changes/{change}")


def test_a_stale_page_cannot_approve_what_another_tab_or_a_script_has_read(refund, bob):
    def approve_form_fields():
        return dict(re.findall(r'name="(updates_read)" value="(\d+)"', bob.page(f"changes/{change}")))

    change = refund.ask("rollout", version="2", stage="whitelist", whitelist=["u1"])
    stale_fields = approve_form_fields()
    refund.do("whitelist", whitelist="u2", mode="add")
    bob.get("changes")

    assert bob.post(f"changes/{change}/approve", stale_fields).status_code == 409
    assert refund.version_of("u2") == "1"
    assert bob.post(f"changes/{change}/approve", approve_form_fields()).status_code == 200


@pytest.mark.parametrize("list_kind", ["whitelist", "group"])
def test_nobody_approves_the_users_that_they_added_to_a_request(refund, bob, list_kind):
    change = refund.ask("rollout", version="2", stage="whitelist")

    if list_kind == "whitelist":
        refund.by(bob).do("whitelist", whitelist=["friend"])
    else:
        set_group(bob, ["friend"])

    assert approve(bob, change) == 403
    assert approve(bob, refund.ask("rollout", version="2", stage="whitelist")) == 200


def test_a_pause_outlasts_the_approval_of_an_earlier_request(in_rollout, bob, eve):
    change = in_rollout.ask("rollout", stage="percent", percent=5)

    in_rollout.by(eve).do("pause")

    assert (approve(bob, change), in_rollout.read()["paused"], in_rollout.version_of("u1")) == (
        200,
        True,
        "1",
    )


@pytest.mark.parametrize(
    ("action", "body"),
    [("pause", {}), ("whitelist/off", {}), ("rollback", {}), ("rollout", {"stage": "internal"})],
)
def test_a_conflicting_action_voids_a_request_and_warns_before_and_after(in_rollout, eve, action, body):
    change = in_rollout.ask("rollout", stage="full")
    page = eve.page("rollouts/refund", **({"part": "forecast", **body} if body else {}))
    # A forecast warns once. The whole page warns at the pause, the whitelist's switch and the rollback.
    assert page.count(f"This voids request {change} by ann") == (1 if body else 3)

    answer = in_rollout.by(eve).do(action, **body)

    assert (answer["voided_changes"], request_state(eve, change)) == ([change], "void")
    assert f"made request {change} by ann (Roll out refund 2 to everyone) void" in answer["detail"]


def test_replacing_ones_own_request_warns_before_and_after(in_rollout, ann):
    first = in_rollout.ask("rollout", stage="percent", percent=5)

    assert f"voids request {first}" in ann.page("rollouts/refund", part="forecast", stage="full")
    assert in_rollout.post("rollout", stage="full").json()["voided_changes"] == [first]


def test_an_approver_is_told_which_request_an_approval_would_void(in_rollout, bob, eve):
    wider_request, rival_request = (
        in_rollout.ask("rollout", stage="full"),
        in_rollout.by(eve).ask("rollout", version="3", stage="internal"),
    )

    assert f"Approving this voids request {wider_request} by ann" in bob.page(f"changes/{rival_request}")
    assert (approve(bob, rival_request), request_state(bob, wider_request)) == (200, "void")


def test_the_request_for_a_fix_outlives_the_rollback_of_what_it_fixes(in_rollout, bob):
    change = in_rollout.ask("rollout", version="3", stage="whitelist")

    in_rollout.do("rollback")

    assert (approve(bob, change), in_rollout.version_of("u1")) == (200, "3")


def test_a_request_survives_an_advance_towards_its_step_but_not_past_it(refund, bob):
    plan = [{"stage": "percent", "percent": share} for share in (10, 50)]
    refund.approved(bob, "rollout", version="2", stage="internal", plan=plan)
    change = refund.ask("rollout", stage="percent", percent=20)

    assert [refund.do("advance")["voided_changes"] for _ in plan] == [[], [change]]


def test_a_rating_and_a_rollout_wait_side_by_side(in_rollout, bob, eve):
    rating, wider_request = (
        in_rollout.ask("risk", risk="medium"),
        in_rollout.ask("rollout", stage="percent", percent=5),
    )

    assert [approve(bob, change) for change in (wider_request, rating)] == [200, 200]
    assert (in_rollout.read()["risk"], in_rollout.read()["percent"]) == ("medium", 5)


def test_an_approver_must_read_again_after_a_second_member_switches_off(in_rollout, bob, eve):
    in_rollout.by(eve).do("offline")
    change = in_rollout.ask("online")
    bob.get(f"changes/{change}")

    in_rollout.do("offline", reason="still broken")

    assert approve(bob, change) == 409


def test_additions_to_a_group_merge_and_outlive_the_rollout(refund, ann, bob, eve):
    set_group(ann, ["a", "b"])
    refund.approved(bob, "rollout", version="2", stage="internal")
    first, second = (set_group(ann, [user], mode="add").json()["change_id"] for user in "cd")

    set_group(eve, ["a"], mode="remove")
    assert (approve(bob, first), ann.get("groups/internal")["members"]) == (200, ["b", "c"])
    refund.do("rollback")
    assert (approve(bob, second), ann.get("groups/internal")["members"]) == (200, ["b", "c", "d"])


def test_a_group_request_that_comes_to_reach_another_candidate_is_read_again(in_rollout, ann, bob, eve):
    change = set_group(ann, ["a"]).json()["change_id"]
    for approver in (bob, eve):
        approver.get(f"changes/{change}")

    in_rollout.approved(eve, "rollout", version="3", stage="internal")

    assert (approve(bob, change), approve(eve, change)) == (409, 200)


def test_a_whole_list_is_not_saved_over_a_newer_one(ann, bob):
    set_group(ann, ["a", "b"], "vip")
    preview = ann.post("whitelists/preview", {"group": "vip", "members": "c", "mode": "add"}).json()

    set_group(bob, ["b"], "vip")

    assert set_group(ann, preview["ids"], "vip", revision=preview["revision"]).status_code == 409
    assert set_group(ann, preview["added"], "vip", mode="add").json()["members"] == ["b", "c"]


def test_a_group_that_a_request_needs_is_not_deleted(refund, ann):
    set_group(ann, ["a"], "vip")
    change = refund.ask("rollout", version="2", stage="whitelist", groups=["vip"])

    refusal = ann.api.delete("/api/v1/groups/vip")

    assert (refusal.status_code, f"request {change}" in refusal.json()["detail"]) == (409, True)


def test_removing_a_user_who_awaits_approval_says_so(in_rollout, ann):
    in_rollout.ask("whitelist", whitelist="u3", mode="add")

    preview = ann.post("whitelists/preview", {"skill": "refund", "whitelist": "u3", "mode": "remove"}).json()

    assert "a pending request would add 1" in preview["notes"][-1]
