from skillops.alerts import evaluation, outbox
from skillops.ticks import tick


@tick
def check_rules() -> None:
    evaluation.check_due()


@tick
def deliver() -> None:
    outbox.deliver_due()
