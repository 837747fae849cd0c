from skillops.core.periodic import periodic
from skillops.rollouts import obedience


@periodic(every_s=5)
def check_obedience() -> None:
    obedience.check_due()
