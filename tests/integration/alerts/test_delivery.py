"""Destinations and the outbox, against a receiver on loopback.

The receiver also gets what is sent to DingTalk, Feishu and WeCom. `receiver.got` lists each (path, JSON).
"""

import base64
import hmac
from urllib.parse import parse_qs, urlsplit

import pytest
from django.db import transaction
from playwright.sync_api import expect

from skillops.alerts import channels, outbox
from skillops.alerts.models import Delivery
from skillops.core import times
from tests.support.server import wait_until

SECRET = "s3cretT0ken"
DINGTALK = f"https://oapi.dingtalk.com/robot/send?access_token={SECRET}"
FEISHU = f"https://open.feishu.cn/open-apis/bot/v2/hook/{SECRET}"
WECOM = f"https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key={SECRET}"


@pytest.fixture
def webhook_id(admin, receiver):
    url = f"{receiver.url}/{SECRET}?format=x&Key=a%2Bb"
    return admin.post("destinations", {"name": "Ops", "url": url, "topics": ["alerts"]}).json()["id"]


@pytest.fixture
def skip_time(monkeypatch):
    """Move the outbox's clock forward by some seconds, and stop it there."""

    def skip(seconds):
        later = times.now_us() + round(seconds * times.SECOND)
        monkeypatch.setattr(times, "now_us", lambda: later)

    return skip


def test_a_message_reaches_the_webhook_as_pasted(project, receiver, webhook_id):
    assert outbox.notify(project, "Other topic", "", topic="reports") == 0
    with transaction.atomic():
        outbox.notify(project, "Rolled back", "", topic="alerts")
        transaction.set_rollback(True)
    outbox.notify(project, "退款\n<a>", "a & <b>", "http://127.0.0.1/p", topic="alerts", tone="failure")

    outbox.deliver_due()
    outbox.deliver_due()

    ((path, body),) = receiver.got
    assert path == f"/{SECRET}?format=x&Key=a%2Bb"
    assert (body["title"], body["type"]) == (f"[SkillOps · {project.name}] 退款 <a>", "failure")
    assert body["message"].splitlines() == ["a & <b>", "http://127.0.0.1/p"]


def test_failures_back_off_show_on_the_page_and_keep_their_order(admin, receiver, webhook_id, skip_time):
    receiver.status = 500
    for text in ("fired", "recovered"):
        outbox.notify(admin.project, text, text, topic="alerts", thread="one")

    attempts = []
    for seconds in (0, 9, 1, 19, 1):  # the first retry is due after 10 s, and the second 20 s later
        skip_time(seconds)
        outbox.deliver_due()
        attempts.append(len(receiver.got))
    assert attempts == [1, 1, 2, 2, 3]
    assert "error=500" in admin.page("alerts")

    receiver.status = 200
    skip_time(40)
    outbox.deliver_due()
    assert [body["message"] for _, body in receiver.got] == ["fired"] * 4 + ["recovered"]
    assert "could not be delivered" not in admin.page("alerts")


def test_a_message_that_was_given_up_can_be_tried_again(admin, receiver, webhook_id):
    receiver.status = 500
    outbox.notify(admin.project, "a", "b", topic="alerts")
    Delivery.objects.update(attempts=Delivery.MAX_ATTEMPTS - 1)
    outbox.deliver_due()
    (delivery,) = admin.get("deliveries")["results"]
    assert delivery["state"] == "failed"

    receiver.status = 200
    admin.post(f"deliveries/{delivery['id']}/retry")
    outbox.deliver_due()

    assert Delivery.objects.get().state == "sent"


def test_of_two_workers_with_the_same_message_one_sends_it(project, receiver, webhook_id):
    receiver.status = 500  # so that the message is still pending when the second worker tries
    outbox.notify(project, "a", "b", topic="alerts")

    for delivery in (Delivery.objects.get(), Delivery.objects.get()):
        outbox.attempt(delivery)

    assert len(receiver.got) == 1


@pytest.mark.parametrize(("status", "delivered"), [(200, True), (302, False), (404, False)])
def test_the_test_button_reports_what_happened(admin, receiver, webhook_id, status, delivered):
    receiver.status = status
    admin.post(f"destinations/{webhook_id}", {"name": "Renamed", "url": ""}, "patch")

    answer = admin.post(f"destinations/{webhook_id}/test").json()

    assert (answer["delivered"], len(receiver.got)) == (delivered, 1)
    assert delivered or str(status) in answer["detail"]
    assert SECRET not in f"{answer}{admin.get('destinations')}{admin.page('alerts', destination=webhook_id)}"


@pytest.mark.parametrize("url", [DINGTALK, FEISHU, WECOM])
def test_robots_get_escaped_text_and_their_rejections_are_failures(receiver, url):
    channels.send(url, '<at user_id="all">', "@all [a](b) " + "长" * 9000, "http://127.0.0.1/p")
    ((path, body),) = receiver.got
    text = body["content"]["text"] if url == FEISHU else body["text"]["content"]
    assert SECRET in path
    assert not any(mark in text for mark in ("<", "@", "]("))
    assert text.endswith("长…\nhttp://127.0.0.1/p")
    assert url != WECOM or len(text.encode()) <= 2048

    receiver.answer = {"errcode": 310, "code": 310, "errmsg": f"bad {SECRET}", "msg": f"bad {SECRET}"}
    with pytest.raises(channels.DeliveryError, match="bad …"):
        channels.send(url, "a", "b")


@pytest.mark.parametrize(
    ("url", "max_messages", "seconds"), [(DINGTALK, 20, 60), (WECOM, 20, 60), (FEISHU, 5, 1)]
)
def test_a_burst_keeps_within_the_robots_limit_and_loses_nothing(
    admin, member, make_project, receiver, skip_time, url, max_messages, seconds
):
    admins = [admin, member("admin", "other", make_project())]
    for project_admin in admins:
        project_admin.post("destinations", {"name": "Ops", "url": url})
        for number in range(12):
            outbox.notify(project_admin.project, number, "Firing", topic="alerts")

    arrivals = []
    for _tick in range(4):
        skip_time(seconds / 2)
        outbox.deliver_due()
        arrivals.append(len(receiver.got))
    # Two ticks make one period of the rate limit.
    assert all(
        later - earlier <= max_messages for earlier, later in zip([0, 0, *arrivals], arrivals, strict=False)
    )
    for _tick in range(4):
        skip_time(seconds)
        outbox.deliver_due()

    assert len(receiver.got) == 24
    assert set(Delivery.objects.values_list("state", "attempts")) == {("sent", 1)}


def test_the_test_button_keeps_within_the_limit_too(admin, receiver, skip_time):
    destination_id = admin.post("destinations", {"name": "Ops", "url": DINGTALK}).json()["id"]
    skip_time(0)

    answers = [admin.post(f"destinations/{destination_id}/test").json() for _ in range(21)]

    assert len(receiver.got) == sum(answer["delivered"] for answer in answers) <= 20
    assert "Try again in 60 s" in answers[-1]["detail"]


def test_slack_gets_one_message_a_second(db, skip_time):
    first, second = (f"https://hooks.slack.com/services/T0001/B0001/{key}" for key in ("abc", "def"))
    skip_time(0)
    assert [outbox.reserve_slot(url) for url in (first, first, second)] == [0, times.SECOND, 0]


def test_dingtalk_messages_are_signed(receiver):
    channels.send(f"{DINGTALK}&secret=SEC123", "a", "b")

    query = parse_qs(urlsplit(receiver.got[0][0]).query)
    digest = hmac.digest(b"SEC123", f"{query['timestamp'][0]}\nSEC123".encode(), "sha256")
    assert query["sign"] == [base64.b64encode(digest).decode()]


@pytest.mark.parametrize(
    ("url", "service_name"),
    [
        ("https://hooks.slack.com/services/T0001/B0001/abcDEF", "Slack"),
        ("https://open.larksuite.com/open-apis/bot/v2/hook/ab-12", "Lark"),
        ("mailtos://me:pw@example.com?smtp=smtp.example.com&to=a@example.com", "E-mail (example.com)"),
        ("jsons://example.com/a?+Authorization=Bearer%20x", "Webhook (example.com)"),
    ],
)
def test_addresses_are_recognised(url, service_name):
    assert channels.service_name(channels.parse_address(url)) == service_name


@pytest.mark.parametrize(
    "url",
    [
        "syslog://",
        "dbus://",
        "file:///tmp/a",
        SECRET,
        f"slack://T1/B1/{SECRET}?Template=a.json",
        f"mailto://me:{SECRET}@example.com?pgpprv=key.asc",
        f"https://oapi.dingtalk.com/{SECRET}",
        f"http://127.0.0.1:port/{SECRET}",
        "https://",
    ],
)
def test_other_addresses_are_refused_without_being_quoted(admin, url):
    response = admin.post("destinations", {"name": "a", "url": url})

    assert (response.status_code, response.json()["field"]) == (400, "url")
    assert SECRET not in response.content.decode()


def test_from_the_demos_alerts_to_a_message_sent_by_the_worker(demo_server, new_page, receiver):
    page = demo_server.sign_in(new_page(), "admin")
    page.on("dialog", lambda dialog: dialog.accept())
    for skill in ("refund_apply", "payment_gateway"):
        expect(page.locator("#firing")).to_contain_text(skill)
    page.get_by_role("link", name="All alerts").click()
    expect(page.locator("#history")).to_contain_text("order_query")

    page.get_by_role("link", name="New destination").click()
    page.fill("[name=name]", "Ops")
    page.fill("[name=url]", receiver.url)
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Send a test").click()
    expect(page.locator("output")).to_have_text("Delivered.", timeout=30_000)

    page.get_by_role("link", name="New rule").click()
    page.wait_for_load_state()
    page.fill("[name=name]", "Unused")
    page.select_option("[name=target]", "skill")
    page.fill("[name=skill]", "never_called")
    page.select_option("[name=metric]", "calls")
    page.fill("[name=threshold]", "1")
    page.get_by_role("button", name="Save").click()
    wait_until(lambda: len(receiver.got) == 2)
    assert receiver.got[1][1]["title"] == "[SkillOps · Demo shop] Firing: Unused (never_called)"

    for section, name in (("#rules", "Unused"), ("#destinations", "Ops")):
        with page.expect_navigation():
            page.locator(f"{section} tr", has_text=name).get_by_role("button", name="Delete").click()
    expect(page.locator("#history")).to_contain_text("Rule deleted")
    expect(page.locator("#destinations")).to_contain_text("No destination")
