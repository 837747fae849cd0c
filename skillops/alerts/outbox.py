"""The outbox: messages wait in the database, and are retried until their destination accepts them."""

from typing import Literal

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import translation
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.alerts import channels
from skillops.alerts.models import Delivery, Robot, Topic
from skillops.core import times
from skillops.core.errors import InvalidRequest, NotFound
from skillops.core.times import DAY, HOUR, MINUTE, SECOND

State = Delivery.State

FIRST_WAIT_US = 10 * SECOND  # before the first retry; each later wait is twice as long
MAX_WAIT_US = HOUR
# A message whose worker died is tried again after this long.
LEASE_US = 5 * MINUTE
KEEP_FINISHED_US = 30 * DAY
MAX_PER_RUN = 10  # messages to one destination in one run of the task
# By service, pairs of (most messages, period). They are a little under the published limits in the comments,
# since a message that is delayed on the way arrives closer to the next ones.
RATE_LIMITS = {
    "DingTalk": [(18, MINUTE)],  # 20 a minute; one more blocks the robot for ten minutes
    "WeCom": [(18, MINUTE)],  # 20 a minute
    "Feishu": [(4, SECOND), (90, MINUTE)],  # 5 a second and 100 a minute
    "Lark": [(4, SECOND), (90, MINUTE)],
    "Slack": [(1, SECOND)],  # 1 a second
}


def notify(
    project: Project,
    title: object,
    body: object,
    link: str = "",
    *,
    topic: str,
    tone: Literal["info", "success", "warning", "failure"] = "info",
    thread: str = "",
) -> int:
    """Queue a plain-text message for each destination subscribed to `topic`, and return their number.

    This only writes rows, so call it in the transaction that makes the reported change. Lazy text is
    rendered in each destination's language. Messages that share a `thread` arrive in order.
    """
    topic, now_us = Topic(topic), times.now_us()
    fields = {"topic": topic, "thread": thread, "tone": tone, "link": link, "created_us": now_us}
    subscribers = [destination for destination in project.destinations.all() if topic in destination.topics]
    for destination in subscribers:
        with translation.override(destination.language):
            text = {"title": headline(project, title), "body": str(body)}
        destination.deliveries.create(**fields, **text, due_us=now_us)
    return len(subscribers)


def headline(project: Project, title: object) -> str:
    """The title on one line, always with "SkillOps": some chat bots accept only messages with a keyword."""
    return " ".join(f"[SkillOps · {project.name}] {title}".split())


def deliver_due() -> None:
    for destination_id in set(_due().values_list("destination", flat=True)):
        for _count in range(MAX_PER_RUN):
            delivery = _due().filter(destination=destination_id).select_related("destination").first()
            # After one failure, go on to the next destination, since each failure may cost a timeout.
            if delivery is None or not attempt(delivery):
                break
    finished_rows = Delivery.objects.filter(state__in=[State.SENT, State.FAILED])
    if (old_rows := finished_rows.filter(due_us__lt=times.now_us() - KEEP_FINISHED_US)).exists():
        old_rows.delete()


def _due() -> QuerySet[Delivery]:
    """The due messages that do not wait for an earlier one of their thread."""
    same_thread = {"destination": OuterRef("destination"), "thread": OuterRef("thread")}
    earlier = Delivery.unfinished().exclude(thread="").filter(**same_thread, id__lt=OuterRef("id"))
    return Delivery.due().filter(~Exists(earlier)).order_by("due_us", "id")


def attempt(delivery: Delivery) -> bool:
    """Try to send the message, and return whether it was sent. A rate limit's wait costs no attempt."""
    if reserve_slot(delivery.destination.url) or not delivery.claim(due_us=times.now_us() + LEASE_US):
        return False
    try:
        channels.send(delivery.destination.url, delivery.title, delivery.body, delivery.link, delivery.tone)
    except channels.DeliveryError as error:
        delivery.transition(
            state=State.FAILED if delivery.attempts + 1 >= delivery.MAX_ATTEMPTS else State.PENDING,
            due_us=times.now_us() + min(FIRST_WAIT_US * 2**delivery.attempts, MAX_WAIT_US),
            error=str(error),
        )
        return False
    delivery.transition(state=State.SENT, due_us=times.now_us(), error="")
    return True


def reserve_slot(url: str) -> int:
    """Reserve a slot in the chat service's rate limit and return 0, or return the microseconds to wait.

    A rate limit belongs to the robot (a chat's webhook), which several destinations and projects may share.
    """
    try:
        service = channels.parse_address(url)
    except InvalidRequest:
        return 0  # sending will fail, and report why
    if not (limits := RATE_LIMITS.get(channels.service_name(service))):
        return 0
    with transaction.atomic():
        robot, _created = Robot.objects.select_for_update().get_or_create(digest=service.url_id())
        now_us, sent_at = times.now_us(), robot.sent_us
        waits = [sent_at[-count] + period_us - now_us for count, period_us in limits if len(sent_at) >= count]
        if (wait_us := max(waits, default=0)) > 0:
            return wait_us
        robot.sent_us = [*sent_at, now_us][-max(count for count, _period_us in limits) :]
        robot.save()
    return 0


def project_deliveries(project: Project) -> QuerySet[Delivery]:
    return Delivery.objects.filter(destination__project=project).select_related("destination")


def retry(*, project: Project, delivery_id: int) -> None:
    """Send a failing or failed message again now, with a fresh count of attempts."""
    failing_rows = project_deliveries(project).filter(id=delivery_id).exclude(error="")
    if not failing_rows.update(state=State.PENDING, attempts=0, due_us=times.now_us(), error=""):
        raise NotFound(_("There is no such undelivered message."))
