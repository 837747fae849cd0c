"""The registry's pages: the catalogue, drift, one skill's definition and the baseline.

Unless told otherwise, `event(span_id, skill)` is a call of "weather" with span id s1 in trace t1.
`GovernedSkill` defaults to the name "refund", and registers high-risk versions that say "Refunds an order".
"""

import html
import re
from urllib.parse import parse_qsl, quote, urlsplit

import pytest
from django.db import connection
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from django.test.utils import CaptureQueriesContext

from skillops.definitions import schema_table
from tests.support.governance import GovernedSkill
from tests.support.members import event

HOSTILE_HTML = '"><img src=x onerror=alert(1)>'


def element_html(page, identifier, tag="section"):
    return re.search(rf'<{tag}[^>]* id="{identifier}".*?</{tag}>', page, re.S)[0]


def visible_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def listed_skills(member, **query):
    return re.findall(r'<tr data-href="[^"]*/registry/([^"]+)"', member.page("registry", **query))


@pytest.fixture
def refund(admin):
    """Stable at 1.0, with a breaking 2.0 that was never released."""
    skill = GovernedSkill(admin)
    order = {"name": "order_id", "type": "string"}
    skill.register("1.0", owner="payments", systems=["ledger"], parameters=[order], timeout="3s")
    assert admin.post("registry/baseline", {"skills": [{"name": "refund"}]}).status_code == 200
    skill.register(
        "2.0", description="Refunds a parcel", parameters=[order | {"required": True}], timeout="1s"
    )
    return skill


def test_the_catalogue_is_filtered_and_sorted_by_its_url(admin, refund):
    GovernedSkill(admin, "weather").register("1", risk="low", description="Tells the forecast")
    GovernedSkill(admin, "lookup").register("1", risk="", hints={"readOnlyHint": True})
    admin.send(event("a"), event("b", status="failed"), event("c", "refund", version="1.0"))

    assert listed_skills(admin) == ["lookup", "refund", "weather"]
    assert listed_skills(admin, sort="-calls") == ["weather", "refund", "lookup"]
    assert listed_skills(admin, q=" LEDGER  refunds") == listed_skills(admin, state="online") == ["refund"]
    assert listed_skills(admin, owner="(none)", risk="low") == ["weather"]
    assert listed_skills(admin, owner="nobody") == []
    table = visible_text(element_html(admin.page("registry"), "catalogue", "table"))
    assert "lookup Offline Unrated suggested: Low" in table
    assert "weather Offline Low – – – – 2 50.0%" in table


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/p/{}/registry", "/p/{}/baseline", "/api/v1/skills?project={}"])
def test_more_skills_take_no_more_queries(admin, project, path):
    def count_queries(names):
        for name in names:
            GovernedSkill(admin, name).register("1")
        admin.send(*(event(name, name) for name in names))
        with CaptureQueriesContext(connection) as captured:
            answer = admin.browser.get(path.format(project.slug))
        assert all(name in answer.content.decode() for name in names)
        return len(captured)

    assert count_queries(["first"]) >= count_queries([f"skill_{number}" for number in range(8)])


def test_each_drift_leads_to_its_calls(admin, refund):
    admin.send(
        event("a", "refund", version="2.0"),
        event("b", "refund", version="1.0"),
        event("c", "sms", parent_span_id="b"),
        event("d", "sms"),
    )
    links = re.findall(r'class="calls" href="([^"]+)">(\d+)', admin.page("registry"))

    call_lists = [
        admin.get("calls", **dict(parse_qsl(urlsplit(html.unescape(url)).query))) for url, _count in links
    ]
    assert [sorted(call["span_id"] for call in row["results"]) for row in call_lists] == [
        ["a"],
        ["c", "d"],
        ["c"],
    ]
    assert [count for _url, count in links] == ["1", "2", "1"]


def test_adopt_all_leaves_out_skills_that_never_succeeded_or_cannot_be_registered(admin):
    admin.send(
        event("a", "sms"),
        event("b", "mail"),
        event("c", "invented", status="failed"),
        event("d", "shop/search"),
        event("e", "built", version="feature/x"),
    )
    drift = element_html(admin.page("registry"), "drift")

    forms = [re.findall(r'name="skills" value="([^"]+)"', form) for form in drift.split("<form")[1:]]
    assert forms == [["mail", "sms"], ["invented"], ["mail"], ["sms"]]
    assert drift.count("may have invented") == 1
    obstacle_by_skill = {
        row["skill"]: row["obstacle"] for row in admin.get("registry/drift")["results"] if row["obstacle"]
    }
    assert obstacle_by_skill.keys() == {"shop/search", "built"}
    assert all(why in visible_text(drift) for why in obstacle_by_skill.values())
    assert (
        admin.post("registry/adopt", {"skills": ["sms", "built"]}).json()["detail"]
        == obstacle_by_skill["built"]
    )
    assert admin.get("skills")["results"] == []


def test_a_definition_shows_a_version_a_diff_and_only_its_own_history(admin, refund):
    GovernedSkill(admin, "refund_all").register("77.7")

    page = admin.page("registry/refund")
    assert "Version 1.0 Stable" in visible_text(element_html(page, "definition"))
    assert "2.0 Never released" in visible_text(element_html(page, "versions"))
    assert "rollouts/refund?version=2.0" in page
    assert "1 change can break callers" in page and "<del>an order</del><ins>a parcel</ins>" in page
    assert "The timeout is shorter" in page
    assert element_html(page, "history").count("Version registered") == 2

    page = admin.page("registry/refund", version="2.0", old="2.0", new="1.0")
    assert "Timeout 1,000 ms" in visible_text(page) and "order_id required string" in visible_text(
        element_html(page, "parameters")
    )
    assert "can break callers" not in page and "<del>1000</del>" in page


def test_a_version_that_was_rolled_back_says_so(admin, member, refund):
    refund.approved(member("approver"), "rollout", version="2.0", stage="internal")
    assert "2.0 Candidate" in visible_text(admin.page("registry/refund"))
    refund.do("rollback")
    assert "2.0 Rolled back" in visible_text(element_html(admin.page("registry/refund"), "versions"))


@pytest.mark.parametrize(
    ("query", "status"), [({"version": "9"}, 404), ({"old": "\0"}, 404), ({"cursor": "9" * 30}, 400)]
)
def test_an_unusable_address_is_explained(admin, refund, query, status):
    assert admin.browser.get(admin.url("registry/refund"), query).status_code == status


def test_an_unregistered_name_offers_similar_names_and_adoption(admin, refund):
    admin.send(event(skill="Refunds"))

    answer = admin.browser.get(admin.url("registry/Refunds"))

    assert answer.status_code == 404
    assert "similar name: refund Calls in this period: 1 Adopt" in visible_text(answer.content.decode())


def test_the_details_form_sets_and_clears(admin, refund):
    def save(**fields):
        body = encode_multipart(BOUNDARY, fields)
        skill = admin.api.patch("/api/v1/skills/refund", body, content_type=MULTIPART_CONTENT).json()
        return skill["systems"], skill["launch_date"]

    assert save(systems="ERP, north\r\n\r\n bank \r\n", launch_date="2026-03-01")[0] == ["ERP, north", "bank"]
    assert save(owner="finance") == (["ERP, north", "bank"], "2026-03-01")
    assert save(systems="", launch_date="") == ([], None)


def test_the_api_has_what_the_pages_show(admin, refund):
    GovernedSkill(admin, "lookup").register("1", risk="", hints={"readOnlyHint": True})
    change = refund.ask("risk", risk="low")

    lookup, listed_refund = admin.get("skills")["results"]

    assert listed_refund == refund.read()
    assert (listed_refund["versions"], listed_refund["pending_changes"]) == (["2.0", "1.0"], [change])
    assert listed_refund["description"] == "Refunds an order"
    assert (lookup["suggested_risk"], listed_refund["suggested_risk"]) == ("low", None)
    assert lookup["enforcement"]["status"] == "not_enforced"
    assert f"changes/{change}" in admin.page("registry/refund")


def test_html_in_user_text_is_escaped(admin):
    skill = GovernedSkill(admin, quote(HOSTILE_HTML))
    fields = dict.fromkeys(["description", "display_name", "owner", "endpoint", "instructions"], HOSTILE_HTML)
    field = {
        "name": HOSTILE_HTML,
        "type": "string",
        "description": HOSTILE_HTML,
        "enum": [HOSTILE_HTML],
        "pattern": HOSTILE_HTML,
    }
    skill.register("1")
    skill.register(
        HOSTILE_HTML, **fields, systems=[HOSTILE_HTML], depends_on=[f"x{HOSTILE_HTML}"], parameters=[field]
    )
    admin.send(
        event("a", HOSTILE_HTML, version=f"v{HOSTILE_HTML}"),
        event("b", f"y{HOSTILE_HTML}", parent_span_id="a"),
    )

    pages = [
        admin.page(path, q=HOSTILE_HTML)
        for path in ("registry", "baseline", f"registry/{quote(HOSTILE_HTML)}")
    ]
    pages.append(admin.browser.get(admin.url(f"registry/y{quote(HOSTILE_HTML)}")).content.decode())

    for page in pages:
        assert html.escape(HOSTILE_HTML) in page and "<img src=x" not in page


def test_a_viewer_is_offered_no_controls(admin, member):
    GovernedSkill(admin).register("1")
    admin.send(event())
    viewer, editor = member("viewer"), member("editor")
    controls = {
        "registry": ["Adopt</button>", 'id="upload"'],
        "registry/refund": ["Edit details", "Rate<", "Roll out<"],
    }

    for path, snippets in controls.items():
        viewer_page, editor_page = viewer.page(path), editor.page(path)
        assert [(snippet in viewer_page, snippet in editor_page) for snippet in snippets] == [
            (False, True)
        ] * len(snippets)
    assert "Only an admin can record it" in editor.page("baseline")
    admin.post("registry/baseline", {"skills": [{"name": "refund"}]})
    assert "Create link" in admin.page("baseline") and "Create link" not in editor.page("baseline")
    member("approver")
    assert "Invite a second approver" not in admin.page("baseline")


def test_the_pages_open_while_clickhouse_is_down(admin, clickhouse):
    GovernedSkill(admin).register("1.0")
    clickhouse.stop()
    try:
        catalogue, definition, baseline = map(admin.page, ("registry", "registry/refund", "baseline"))
        unregistered_page = admin.browser.get(admin.url("registry/other"))
    finally:
        clickhouse.start_and_wait()

    assert "Health and drift cannot be read" in catalogue and "registry/refund" in catalogue
    assert "Health cannot be read" in definition and "Refunds an order" in definition
    assert "Traffic cannot be read" in baseline and 'data-default-version="1.0"' in baseline
    assert unregistered_page.status_code == 404


def test_a_schema_table_follows_references_once():
    children = {"type": "array", "items": {"$ref": "#/$defs/node"}}
    name = {"anyOf": [{"type": "string", "maxLength": 9}, {"type": "null"}]}
    node = {"type": "object", "properties": {"name": name, "children": children}, "required": ["name"]}

    rows, is_truncated = schema_table.rows({"properties": {"trees": children}, "$defs": {"node": node}})

    assert not is_truncated
    assert [(row.path, row.type, row.required, row.rules) for row in rows] == [
        ("trees", "object[]", False, {}),
        ("trees[].name", "string | null", True, {"maxLength": 9}),
        ("trees[].children", "object[]", False, {}),
    ]


def test_a_schema_that_doubles_at_each_level_is_cut_short():
    levels = {
        str(n): {"properties": {side: {"$ref": f"#/$defs/{n + 1}"} for side in "ab"}} for n in range(50)
    }

    rows, is_truncated = schema_table.rows({"$ref": "#/$defs/0", "$defs": levels})

    assert (len(rows), is_truncated) == (schema_table.MAX_ROWS, True)
