"""The weekly report: its rate, its matrix, the description changes that it blames, and its exports.

A `Reviewer` names calls by their trace ids, separated by spaces. By default a call went to `orders`, `wrong`
says that `parcel` was the right skill, a stored scan counts 1,000 calls, and a release was 60 days before the
reviewed week. `day` counts from that week's start.
"""

from html import unescape

import pytest
from markdown import markdown
from scipy.stats import binomtest

from skillops import clock
from skillops.alerts import outbox
from skillops.quality.review import onsets, rate
from skillops.quality.suspects import scans
from skillops.quality.suspects.models import Suspect
from tests.support.governance import GovernedSkill
from tests.support.retention import fast_clickhouse_cleanup, finish, in_process  # noqa: F401
from tests.support.review import Reviewer

ORDERS, PARCEL = "Look up the payment of an order.", "Track a parcel and give its delivery date."
GREEDY_ORDERS = "Look up the payment of an order, or track a parcel."  # borrows words from PARCEL


@pytest.fixture
def ann(admin):
    ann = Reviewer(admin)
    ann.release("orders", "1", ORDERS)
    ann.release("parcel", "1", PARCEL)
    return ann


def confirm_misroutes(ann, *days, **fields):
    """Confirm a call of `orders` instead of `parcel` on each day. Returns the description change blamed."""
    ann.member.send(*(ann.call(f"t{day}", day=day, **fields) for day in days))
    ann.wrong(" ".join(f"t{day}" for day in days))
    return ann.report()["pairs"][0]["description_change"]


def store_sample(ann, size, **fields):
    """Store a scan with the suspect `x` and a sample of this size. Returns the sample in review order."""
    ann.scan({"trace_id": "x"}, *({"trace_id": f"r{n}", "sampled": True, **fields} for n in range(size)))
    return [item["request"] for item in ann.queue()["results"] if item["source"] == "sample"]


@pytest.mark.parametrize(("wrong", "judged"), [(0, 20), (2, 26), (15, 30), (30, 30)])
def test_the_interval_is_wilsons(wrong, judged):
    assert rate.wilson_interval(wrong, judged) == pytest.approx(
        binomtest(wrong, judged).proportion_ci(method="wilson")
    )


def test_the_rate_comes_from_the_sample_alone_once_enough_is_judged(ann):
    sample = store_sample(ann, size=30, rank=None)
    ann.wrong("x")
    for trace, kind in zip(sample, ["no_skill"] * 2 + ["wrong_params"] + ["correct"] * 16, strict=False):
        ann.judge(trace, kind)
    assert ann.report()["estimate"]["rate"] is None
    assert "needs 20 judged calls of the random sample, and has 19" in ann.member.page(
        "report", week=ann.week
    )
    last = ann.wrong(sample[19])
    estimate = ann.report()["estimate"]
    assert [estimate[key] for key in ("rate", "wrong", "judged", "sample", "confirmed")] == [
        0.15,
        3,
        20,
        30,
        4,
    ]
    assert (estimate["low"], estimate["high"]) == pytest.approx((0.0524, 0.3604), abs=1e-4)
    trend = ann.member.get("review/report", week=ann.week.shifted(1))["trend"]
    assert [row["rate"] for row in trend] == [None] * 10 + [0.15, None]
    assert "15.0% (95% interval: 5.2% to 36.0%)" in ann.member.page("report", week=ann.week)
    ann.undo(last)
    assert ann.report()["estimate"]["rate"] is None


@pytest.mark.parametrize(("skill", "choices"), [("orders", 1000), ("", 1019)], ids=["calls", "missed calls"])
def test_the_rate_is_never_below_the_share_that_is_confirmed(ann, skill, choices):
    sample = ({"trace_id": f"r{n}", "sampled": True, "rank": None} for n in range(20))
    ann.scan(*({"trace_id": f"x{n}", "skill": skill} for n in range(19)), *sample)
    ann.wrong(" ".join(f"x{n}" for n in range(19)))
    assert "≥ 1.9%" in ann.member.page("report", week=ann.week)
    ann.judge(" ".join(f"r{n}" for n in range(20)), "correct", sample=True)
    estimate = ann.report()["estimate"]
    assert (estimate["wrong"], estimate["judged"], estimate["confirmed"]) == (0, 20, 19)
    assert estimate["rate"] == estimate["low"] == estimate["at_least"] == 19 / choices
    assert estimate["high"] == pytest.approx(0.1611, abs=1e-4)
    for text in (ann.member.page("report", week=ann.week), exported_markdown(ann)):
        assert "at least 1.9%, since 19" in text and ">0%" not in text


def expire_first_days(ann, day_count):
    """Set a retention that expires this many of the reviewed week's days, and let it finish."""
    days = (clock.now().date() - ann.day(day_count).date()).days
    assert ann.member.post("retention", {"trace_days": days}, method="patch").status_code == 200
    finish(ann.project)


def test_a_weeks_estimate_is_the_same_after_its_suspects_expire(ann, in_process):  # noqa: F811
    sample = store_sample(ann, size=30)
    # Calls without a verdict expire first. The rest must not then look like a fully judged sample.
    late = ann.week.end_us - 1
    Suspect.objects.filter(trace_id__in=[*sample[2:22], sample[25]]).update(start_us=late)
    ann.wrong(" ".join([*sample[:3], sample[25]]))
    for trace in sample[3:22]:
        ann.judge(trace, "correct", sample=True)
    before = ann.report()["estimate"]
    assert [before[key] for key in ("wrong", "judged", "sample", "confirmed")] == [3, 22, 30, 4]
    for days, suspects in ((3, 21), (7, 0)):
        expire_first_days(ann, days)
        assert (Suspect.objects.count(), ann.report()["estimate"]) == (suspects, before)


@pytest.mark.slow
def test_scanning_a_week_again_after_its_traces_expired_keeps_its_report(ann, in_process):  # noqa: F811
    def scan():
        """Returns the request's status, and how many calls the report then counts."""
        answer = ann.member.post("suspects/scan", {"week": str(ann.week)})
        scans.run_due()
        return answer.status_code, ann.report()["estimate"]["calls"]

    ann.member.send(*(ann.call(f"t{day}", day=day + 0.5) for day in range(7)))
    assert scan() == (202, 7)
    ann.wrong("t1")
    expire_first_days(ann, day_count=3)
    assert len(ann.member.get("calls", period="30d")["results"]) == 4
    assert [scan(), scan()] == [(202, 7), (202, 7)]
    before = ann.report()["estimate"]
    expire_first_days(ann, day_count=7)
    assert scan() == (409, 7)
    assert ann.report()["estimate"] == before
    assert [before[key] for key in ("confirmed", "sample")] == [1, 5]


def test_a_sampled_call_judged_as_a_suspect_counts_only_once_the_review_has_passed_it(ann):
    sample = store_sample(ann, size=4)
    ann.wrong(sample[1])
    counted = []
    for trace in (sample[0], sample[2]):
        ann.judge(trace, "correct", sample=True)
        counted.append([ann.report()["estimate"][key] for key in ("wrong", "judged")])
    assert counted == [[0, 1], [1, 3]]


def test_the_report_counts_the_matrix_the_worst_pairs_and_the_causes(ann):
    ann.scan(*({"trace_id": trace} for trace in "abcdef"), {"trace_id": "g", "skill": ""})
    ann.wrong("a b c", cause="description")
    ann.judge("d", "correct")
    ann.judge("e", "wrong_params", cause="routing")
    ann.judge("f", "no_skill", cause="routing")
    ann.wrong("g")
    report = ann.report()
    cells = [("orders", "parcel", 3), ("orders", "orders", 2), (None, "parcel", 1), ("orders", None, 1)]
    assert [tuple(cell.values()) for cell in report["matrix"]] == cells
    assert [pair["example"] for pair in report["pairs"]] == ["a", "g", "f"]
    assert [tuple(row.values()) for row in report["causes"]] == [
        ("description", 3),
        ("routing", 2),
        (None, 1),
    ]
    assert (report["judged"], report["wrong_params"], report["estimate"]["confirmed"]) == (7, 1, 5)
    assert "| orders | 2 | 3 | 1 |\n| (no skill) |  | 1 |  |" in exported_markdown(ann)


def test_the_change_that_borrowed_words_is_blamed_once_and_a_later_harmless_change_is_not(ann):
    ann.release("orders", "2", GREEDY_ORDERS, day=1)
    ann.release("orders", "3", GREEDY_ORDERS + " Needs a login.", day=2.5)
    ann.member.send(ann.call("back", "parcel", day=2))
    ann.wrong("back", "orders")
    change = confirm_misroutes(ann, 2, 3, 4)
    keys = ("skill", "previous_version", "version", "misroutes_before", "misroutes_after", "taken_from")
    assert [change[key] for key in keys] == ["orders", "1", "2", 0, 3, "parcel"]
    assert change["taken_words"] == ["track a parcel"]
    page, text = ann.member.page("report", week=ann.week), exported_markdown(ann)
    assert "<mark>track a parcel</mark>" in page and "parcel was called instead of orders" in page
    assert (
        page.count("After a description change")
        == text.count(f"```diff\n- {ORDERS}\n+ {GREEDY_ORDERS}\n```")
        == 1
    )


def test_a_change_that_borrowed_no_words_is_blamed_if_chance_cannot_explain_the_timing(ann):
    ann.release("orders", "2", "Helps with anything.", day=5)
    change = confirm_misroutes(ann, 5.1, 5.2, 5.3, 5.4)
    assert (change["version"], change["taken_words"]) == ("2", [])


def test_a_new_skill_is_blamed_when_it_takes_requests_from_an_older_skill(ann):
    ann.release("helper", "1", "Gives a delivery date.", day=1)
    change = confirm_misroutes(ann, 2, skill="helper")
    assert (change["previous_version"], change["taken_words"]) == (None, ["delivery date"])


@pytest.mark.parametrize(
    ("description", "release_day", "days"),
    [
        pytest.param(GREEDY_ORDERS, 3, (1, 2, 4, 5), id="confused before"),
        pytest.param(GREEDY_ORDERS, 5, (1, 2), id="changed afterwards"),
        pytest.param(GREEDY_ORDERS, -20, (1, 2), id="changed long ago"),
        pytest.param(ORDERS, 1, (1.1, 1.2), id="same description"),
        pytest.param(ORDERS + " Needs a login.", 2, (3, 4, 5, 6), id="could be chance"),
        pytest.param(ORDERS + " Needs a login.", -1, (0.1, 0.2, 0.3), id="not reviewed before"),
    ],
)
def test_no_change_is_blamed(ann, description, release_day, days):
    ann.release("orders", "2", description, day=release_day)
    assert confirm_misroutes(ann, *days) is None


def test_a_version_is_not_blamed_for_calls_that_ran_the_old_one_or_came_after_its_rollback(ann):
    ann.release("orders", "2", GREEDY_ORDERS, day=1, stage="percent", percent=10)
    assert confirm_misroutes(ann, 2, version="1") is None
    with clock.at(ann.day(3)):
        GovernedSkill(ann.member, "orders").do("rollback")
    assert confirm_misroutes(ann, 4) is None


def test_skills_that_arrived_together_are_not_blamed(admin):
    ann = Reviewer(admin)
    ann.release("parcel", "1", PARCEL, day=1)
    ann.release("orders", "1", GREEDY_ORDERS, day=1.01)
    assert confirm_misroutes(ann, 1.1, 1.2) is None


@pytest.mark.parametrize(
    ("old", "new", "rival", "borrowed"),
    [
        (ORDERS, "Gives the Delivery Date of an order.", PARCEL, ["Delivery Date"]),
        ("Track a parcel.", "Track a parcel quickly.", PARCEL, []),
        (ORDERS, ORDERS + " Do not use it to track a parcel.", PARCEL, []),
        (ORDERS, "Use when the user asks about payment.", "Use when the user asks about parcels.", []),
        (
            "查询订单金额。",
            "查询订单金额和配送进度。我的快递到哪了？",
            "查询位置和配送进度。我的快递到哪了？",
            ["配送进度", "我的快递到哪了"],
        ),
        (
            "查询订单。",
            "查询订单，在线客服，时间安排。",
            "转接在线客服。修改时间安排。",
            ["在线客服", "时间安排"],
        ),
        (
            "查询订单。",
            "功能：查询订单。\n适用场景：付款。\n不适用：物流问题。",
            "功能：物流问题。\n适用场景：快递。",
            [],
        ),
    ],
)
def test_borrowed_phrases_are_the_new_words_shared_with_the_rival_description(old, new, rival, borrowed):
    assert onsets.borrowed_phrases(old, new, rival) == borrowed


def exported_markdown(ann):
    response = ann.member.api.get("/api/v1/review/report/markdown", {"week": ann.week})
    assert response["Content-Disposition"] == f'attachment; filename="misroutes-{ann.week}.md"'
    return response.content.decode()


def test_end_users_text_is_escaped_in_markdown(ann):
    ann.release("orders", "2", GREEDY_ORDERS + "\n```\n# Title", day=1)
    request = "a | b\n# *c* `d` [e](f) <img src=x> &lt; @all order_id _g_ $5 at 9:30. Bye"
    confirm_misroutes(ann, 2, request=request)
    text = exported_markdown(ann)
    html = markdown(text, extensions=["tables", "fenced_code"])
    assert f"<td>{' '.join(request.split())}</td>" in unescape(html) and "<img" not in html
    assert " order_id " in text and " at 9:30. Bye |" in text and "@" not in text
    assert html.count("<h1>") == 1 and "+ ```\n+ # Title\n</code>" in html


def test_the_report_is_sent_to_the_destinations_that_take_it_without_users_words(ann, receiver):
    ann.release("orders", "2", GREEDY_ORDERS, day=1)
    confirm_misroutes(ann, 2, 3, request="my secret address")
    week = {"week": str(ann.week)}
    ann.member.post("destinations", {"name": "Ops", "url": f"{receiver.url}/ops", "topics": ["alerts"]})
    assert ann.member.post("review/report/send", week).status_code == 409
    ann.member.post("destinations", {"name": "Team", "url": f"{receiver.url}/team", "topics": ["reports"]})
    assert ann.member.post("review/report/send", week).json()["destinations"] == 1
    outbox.deliver_due()
    [(path, body)] = receiver.got  # what the fake webhook received
    assert path == "/team" and body["title"].endswith(f"Mis-routes in the week of {ann.week}")
    assert "orders was called instead of parcel × 2\norders 2 went live" in body["message"]
    assert "parcel: track a parcel" in body["message"] and "secret" not in body["message"]
    assert body["message"].endswith(f"/report?week={ann.week}")
