from skillops.core.periodic import periodic
from skillops.quality.evals import worker


@periodic(every_s=1)
def run() -> None:
    worker.run_due()
