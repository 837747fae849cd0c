"""The review page, with its keyboard shortcuts.

In `Reviewer.scan`, a suspect's skill is "orders" and its request is its trace id, unless they are given.
"""

from playwright.sync_api import expect

from tests.support.review import Reviewer

MARKUP = "<script>alert(1)</script>"


def test_the_pages_say_what_is_missing_and_refuse_a_bad_address(admin):
    assert "This week has not been scanned" in admin.page("review")
    assert "No call of this week has a verdict yet" in admin.page("report")
    admin.post("suspects/scan", {"week": str(Reviewer(admin).week)})
    assert 'id="scanning"' in admin.page("review", week=Reviewer(admin).week)
    for path, words in (("report?week=soon", "Name a week"), ("review?groups=0", "1 to 1000 groups")):
        response = admin.browser.get(admin.url(path))
        assert response.status_code == 400 and words in response.content.decode()


def test_user_text_is_escaped_and_a_viewer_has_no_controls(admin, member):
    ann, viewer = Reviewer(admin), member("viewer")
    call_fields = {"request": MARKUP, "skill": MARKUP, "history": [{"role": "user", "content": MARKUP}]}
    ann.scan(*({"trace_id": trace, "group": "g", **call_fields} for trace in "abc"))
    ann.judge("a", "no_skill", note=MARKUP)
    for path, control in (
        ("review", "Save verdict"),
        ("review", "Undo"),
        ("report", "No destination is subscribed"),
    ):
        admin_page, viewer_page = (user.page(path, week=ann.week) for user in (admin, viewer))
        assert MARKUP not in admin_page and "&lt;script&gt;" in viewer_page
        assert control in admin_page and control not in viewer_page


CREATE_SCAN_SCRIPT = """
from types import SimpleNamespace
from skillops.accounts.models import Project
from tests.support.review import Reviewer
ann = Reviewer(SimpleNamespace(project=Project.objects.get(slug="keys")))
ann.scan(
    *({"trace_id": trace, "group": "a", "suggested_skill": "parcel"} for trace in ("a1", "a2", "a3")),
    *({"trace_id": trace} for trace in "bc"),
)
print(ann.week)
"""


def test_two_reviewers_work_through_a_queue_by_keyboard(server, new_page, pytestconfig):
    api = server.api(project="keys", role="editor", user="keys-ann")
    server.api(project="keys", role="editor", user="keys-bob")
    week = server.shell(
        f"import sys; sys.path.append({str(pytestconfig.rootpath)!r})\n{CREATE_SCAN_SCRIPT}"
    ).strip()

    def press(page, *keys, shows):
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("#review[aria-busy=false] #item h2")).to_have_text(shows)

    ann, bob = (server.sign_in(new_page(), name) for name in ("keys-ann", "keys-bob"))
    for page, first_request in ((ann, "a1"), (bob, "b")):
        page.goto(f"{server.url}/p/keys/review?week={week}")
        press(page, shows=first_request)

    # The keys 1 to 4 choose correct, wrong skill, no skill and wrong params; d and r choose the cause.
    # g: the grouped calls, a: accept the suggestion, n: note, m and c: make a case, u: undo, j and k: move.
    press(ann, "g", "ArrowDown", "Space", "a", "d", "Enter", shows="a3")
    press(ann, "1", shows="c")
    press(ann, "u", shows="a3")
    press(ann, "3", "n", *"just 1", "Enter", shows="c")
    press(bob, "j", shows="c")
    expect(bob.get_by_text("keys-ann has this open.")).to_be_visible()
    press(bob, "k", shows="b")
    press(bob, "2", *"parc", "Escape", "r", "m", "Enter", shows="Other reviewers have the rest open")
    press(ann, "4", *'{"id":7}', "Enter", shows="Everything in the queue is judged")
    ann.keyboard.press("c")
    expect(ann.get_by_role("link", name="Add similar requests")).to_be_visible()

    fields = ("trace_id", "kind", "expected_skill", "cause", "note", "expected_params")
    assert [tuple(row[name] for name in fields) for row in api.read("verdicts")["results"]] == [
        ("a1", "wrong_skill", "parcel", "description", "", None),
        ("a2", "wrong_skill", "parcel", "description", "", None),
        ("a3", "no_skill", None, None, "just 1", None),
        ("b", "wrong_skill", "parcel", "routing", "", None),
        ("c", "wrong_params", "orders", None, "", {"id": 7}),
    ]
    expect(bob.get_by_role("link", name="Add similar requests")).to_be_visible()
    press(bob, "k", shows="c")


def test_typing_params_never_triggers_a_shortcut(server, new_page, pytestconfig):
    api = server.api(project="typing", role="editor", user="typing-ann")
    scan = CREATE_SCAN_SCRIPT.replace('"keys"', '"typing"')
    week = server.shell(f"import sys; sys.path.append({str(pytestconfig.rootpath)!r})\n{scan}").strip()
    page = server.sign_in(new_page(), "typing-ann")
    page.goto(f"{server.url}/p/typing/review?week={week}")
    focus_params_by_request = {
        "a1": lambda: page.keyboard.press("4"),  # the verdict "wrong params"
        "b": lambda: page.keyboard.press("p"),  # the params field's own shortcut
        "c": page.locator("#verdict").get_by_text("Right skill, wrong params").click,
    }
    for request, focus_params in focus_params_by_request.items():
        expect(page.locator("#review[aria-busy=false] #item h2")).to_have_text(request)
        focus_params()
        expect(page.locator("[name=expected_params]")).to_be_focused()
        page.keyboard.type('{"id": 1}\n')
    expect(page.locator("#item h2")).to_have_text("Everything in the queue is judged")
    verdict_by_trace = {
        row["trace_id"]: (row["kind"], row["expected_params"]) for row in api.read("verdicts")["results"]
    }
    assert [verdict_by_trace[trace] for trace in focus_params_by_request] == [("wrong_params", {"id": 1})] * 3
