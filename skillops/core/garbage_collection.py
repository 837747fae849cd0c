"""Tunes Python's garbage collector for the web and worker processes."""

import gc


def collect_less_often() -> None:
    """A batch allocates many objects and no cycles, and the default thresholds would keep rescanning them."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
