"""Periodic tasks: checking alert rules, and sending the outbox's messages."""

from skillops.alerts import evaluation, outbox
from skillops.core.periodic import periodic


@periodic(every_s=5)
def check_rules() -> None:
    evaluation.check_due()


@periodic(every_s=2)
def deliver() -> None:
    outbox.deliver_due()
