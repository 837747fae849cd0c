from skillops.quality.evals import worker
from skillops.ticks import tick


@tick
def run() -> None:
    worker.run_due()
