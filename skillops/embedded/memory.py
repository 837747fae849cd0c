"""Garbage collection in the long-running processes."""

import gc


def spare_the_collector() -> None:
    """Batches allocate many objects and no cycles; by default the collector would keep rescanning them."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
