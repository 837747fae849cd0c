"""Keeping within the chat services' rate limits.

A limit belongs to the robot, which several destinations and projects may share, so its recent messages are
recorded in the database under a digest of its address.
"""

from django.db import transaction

from skillops.alerts import channels
from skillops.alerts.models import Robot
from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.core.times import MINUTE, SECOND

# At most this many messages in this period. These are a little under the published limits, since a message
# that is slow on the way arrives closer to the next ones.
LIMITS = {
    "DingTalk": [(18, MINUTE)],  # 20 a minute; one more blocks the robot for ten minutes
    "WeCom": [(18, MINUTE)],  # 20 a minute
    "Feishu": [(4, SECOND), (90, MINUTE)],  # 5 a second and 100 a minute
    "Lark": [(4, SECOND), (90, MINUTE)],
    "Slack": [(1, SECOND)],  # 1 a second
}


def reserve(url: str) -> int:
    """Reserve a slot for one message and return 0, or return how many microseconds to wait for one."""
    try:
        service = channels.parse_address(url)
    except InvalidRequest:
        return 0  # sending will fail, and report why
    if not (limits := LIMITS.get(channels.service_name(service))):
        return 0
    with transaction.atomic():
        robot, _created = Robot.objects.select_for_update().get_or_create(digest=service.url_id())
        now_us, sent = times.now_us(), robot.sent_us
        waits = [sent[-count] + period_us - now_us for count, period_us in limits if len(sent) >= count]
        if (wait_us := max(waits, default=0)) > 0:
            return wait_us
        robot.sent_us = [*sent, now_us][-max(count for count, _period_us in limits) :]
        robot.save()
    return 0
