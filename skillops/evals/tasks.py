from skillops.evals import running
from skillops.ticks import tick


@tick
def run() -> None:
    running.run_due()
