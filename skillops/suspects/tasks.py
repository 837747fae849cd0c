from skillops.ticks import tick


@tick
def scan() -> None:
    pass
