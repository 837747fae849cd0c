"""Paging neither repeats nor skips a row of a list that changes between two pages."""

import pytest
from django.core.cache import caches

from skillops.core import cursors
from tests.support.members import event
from tests.support.other_project import OtherProject


def add_case(admin, number):
    return admin.post("cases", {"request": f"request {number:03}", "expected_skill": "s"}).json()["id"]


def calls(skill, count, start=0):
    return [event(f"{skill}{number}", skill) for number in range(start, start + count)]


def test_rows_added_and_removed_between_pages_shift_no_other_row(admin):
    ids = [add_case(admin, number) for number in range(6)][::-1]
    first_page = admin.get("cases", limit=2)
    add_case(admin, 99)
    second_page = admin.get("cases", limit=2, cursor=first_page["next"])
    for case_id in ids[:4]:
        assert admin.post(f"cases/{case_id}", method="delete").status_code == 204
    third_page = admin.get("cases", limit=2, cursor=second_page["next"])
    assert [row["id"] for page in (first_page, second_page, third_page) for row in page["results"]] == ids
    assert third_page["next"] is None


def test_a_list_by_name_goes_on_after_the_last_name(admin):
    for name in ("b", "d", "售后"):
        admin.post("groups", {"name": name, "members": ["u1"]})
    first_page = admin.get("groups", limit=2)
    admin.post("groups", {"name": "a", "members": ["u1"]})
    last_page = admin.get("groups", cursor=first_page["next"])
    assert [row["name"] for row in first_page["results"] + last_page["results"]] == ["b", "d", "售后"]


def test_a_ranking_keeps_its_order_while_rows_overtake_each_other(admin):
    admin.send(*calls("a", 4), *calls("b", 3), *calls("c", 2), *calls("d", 1))
    first_page = admin.get("metrics/skills", limit=2)
    admin.send(*calls("d", 9, start=1), *calls("new", 20))
    last_page = admin.get("metrics/skills", limit=2, cursor=first_page["next"])
    ranking = [(row["skill"], row["calls"]) for row in first_page["results"] + last_page["results"]]
    assert ranking == [("a", 4), ("b", 3), ("c", 2), ("d", 10)] and last_page["next"] is None

    caches["paging"].clear()
    response = admin.api.get("/api/v1/metrics/skills", {"cursor": first_page["next"]})
    assert response.status_code == 409 and "expired" in response.json()["detail"]


@pytest.mark.slow
def test_every_list_gives_the_same_rows_in_several_pages(admin, member):
    admin.send(*calls("a", 2), *calls("b", 1))
    filled_project = OtherProject(admin)  # creates one of every object; its `rows` list every route
    member("viewer")
    paged_routes = set()
    for method, address, *_ in filled_project.rows:
        if method != "GET" or not address.startswith("/api/v1/") or "review/queue" in address:
            continue
        unpaged = admin.api.get(address)
        if unpaged.get("Content-Type") != "application/json" or "next" not in unpaged.json():
            continue
        rows, cursor, page_size = [], "", max(1, len(unpaged.json()["results"]) // 2)
        while cursor is not None:
            response = admin.api.get(
                f"{address}{'&' if '?' in address else '?'}limit={page_size}&cursor={cursor}"
            )
            assert response.status_code == 200, (address, response.content)
            rows += response.json()["results"]
            cursor = response.json()["next"]
        assert len(rows) == len(unpaged.json()["results"]), address
        paged_routes.add(address)
    assert len(paged_routes) > 40 and {"/api/v1/members", "/api/v1/metrics/coverage"} <= paged_routes


def test_the_cursor_of_an_unchanged_ranking_does_not_expire(admin):
    admin.send(*calls("a", 2), *calls("b", 1))
    cursor = admin.get("metrics/skills", limit=1)["next"]
    caches["paging"].clear()
    assert list(admin.skills(cursor=cursor)) == ["b"]


@pytest.mark.parametrize(
    ("route", "cursor"),
    [
        ("cases", "2"),
        ("cases", cursors.encode("case -id", [2**70])),  # too large for an id
        ("cases", cursors.encode("change -id", [1])),  # another list's
        ("groups", cursors.encode("group name id", ["a\0", 1])),
        ("metrics/skills", cursors.encode("computed", ["f" * 32, -1])),  # a negative offset
    ],
)
def test_a_cursor_that_no_page_gave_is_refused(admin, route, cursor):
    response = admin.api.get(f"/api/v1/{route}", {"cursor": cursor})
    assert response.status_code == 400 and response.json()["field"] == "cursor"
