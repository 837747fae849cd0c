"""Tunes Python's garbage collector for the web and worker processes."""

import gc


def collect_less_often() -> None:
    """Spans make many objects but no cycles, and the default thresholds would keep rescanning them."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
