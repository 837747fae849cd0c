from skillops.ticks import tick


@tick
def run() -> None:
    pass
