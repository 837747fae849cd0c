"""Garbage collection in the long-running processes."""

import gc


def collect_less_often() -> None:
    """Batches allocate many objects and no cycles; by default the collector would keep rescanning them."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
