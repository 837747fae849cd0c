"""Rollbacks and advances that arrive twice, or late, do no more than their sender meant."""

import pytest

from tests.support.governance import GovernedSkill

PLAN = [{"stage": "percent", "percent": 10}, {"stage": "percent", "percent": 50}, {"stage": "full"}]


@pytest.fixture
def search(admin):
    """A low-risk skill. Version 1 was stable, 2 is stable, 3 is the candidate, and 4 is only registered."""
    skill = GovernedSkill(admin, "search")
    for version in "1234":
        skill.register(version, "low")
    for version in "12":
        skill.do("rollout", version=version, stage="full")
    skill.do("rollout", version="3", stage="internal", plan=PLAN)
    return skill


def stable_and_candidate(skill):
    details = skill.read()
    return details["stable_version"], details["candidate_version"]


def test_a_rollback_without_a_version_never_withdraws_the_stable_version(search):
    search.do("rollback")

    repeat = search.post("rollback")

    assert (repeat.status_code, stable_and_candidate(search)) == (409, ("2", None))
    assert "send `version`: 2" in repeat.json()["detail"]


@pytest.mark.parametrize(("version", "remaining_stable"), [("3", "2"), ("2", "1")])
def test_a_named_version_is_withdrawn_once(search, version, remaining_stable):
    revision = search.read()["revision"]
    first = search.do("rollback", version=version, revision=revision)

    for body in ({}, {"revision": revision}):
        repeat = search.do("rollback", version=version, **body)
        assert (repeat["revision"], stable_and_candidate(search)) == (
            first["revision"],
            (remaining_stable, None),
        )
        assert repeat["detail"] == f"Version {version} is not live, so nothing was changed."


def test_withdrawing_the_stable_version_says_that_its_successor_goes_too(search):
    assert "candidate 3 was dropped along with 2" in search.do("rollback", version="2")["detail"]

    history = search.member.get("skills/search/history")["results"]
    assert [event["summary"] for event in history[:2]] == ["Version 2 rolled back", "Version 3 rolled back"]


def test_a_late_rollback_spares_the_next_candidate(search):
    search.do("rollback", version="3")
    search.do("rollout", version="4", stage="internal")

    search.do("rollback", version="3")

    assert stable_and_candidate(search) == ("2", "4")


def test_a_revision_alone_withdraws_what_its_sender_saw(search):
    revision = search.do("rollback")["revision"]

    answers = [search.post("rollback", revision=revision).status_code for _ in range(2)]

    assert (answers, stable_and_candidate(search)) == ([200, 409], ("1", None))


@pytest.mark.parametrize(("version", "status"), [("1", 409), ("9", 404), ("", 400)])
def test_rolling_back_an_earlier_unknown_or_empty_version_is_refused(search, version, status):
    assert (search.post("rollback", version=version).status_code, stable_and_candidate(search)) == (
        status,
        ("2", "3"),
    )


def test_the_only_stable_version_stays_and_so_does_its_candidate(search):
    search.do("rollback", version="2")
    search.do("rollout", version="4", stage="internal")

    refusal = search.post("rollback", version="1")

    assert ("off switch" in refusal.json()["detail"], stable_and_candidate(search)) == (True, ("1", "4"))


def test_the_page_names_the_version_that_it_describes(search):
    for version in "32":
        dialog = search.member.page("rollouts/search").split('id="roll-back"')[1].split("</dialog>")[0]
        assert (f'name="version" value="{version}"' in dialog, "revision" in dialog) == (True, False)
        search.do("rollback", version=version)


def test_a_named_step_is_taken_once(search):
    for step in PLAN:
        first, repeat = (search.do("advance", version="3", **step) for _ in range(2))
        assert (repeat["revision"], repeat["percent"]) == (first["revision"], step.get("percent", 0))
    assert stable_and_candidate(search) == ("3", None)


def test_a_named_step_is_not_skipped_to_or_taken_after_a_rollback(search):
    assert "next step is 10% of users" in search.post("advance", percent=50).json()["detail"]
    search.do("advance", percent=10)
    search.do("rollback")
    assert search.post("advance", percent=10).status_code == 409

    search.do("rollout", version="4", stage="internal", plan=PLAN)
    assert search.post("advance", version="3").status_code == 409
