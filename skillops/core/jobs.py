"""Background work that counts in the status's `pending`, beside the queue's spans.

An app's `jobs` module marks a function with `@counted`. Work that leads to more work records the new before
it finishes the old, so that `pending` is never 0 in between.
"""

from collections.abc import Callable
from functools import cache

from django.utils.module_loading import autodiscover_modules

Counter = Callable[[int], int]

_counters: list[Counter] = []


def counted(counter: Counter) -> Counter:
    """`counter(project_id)` says how many of the app's jobs are unfinished. It runs at every poll."""
    _counters.append(counter)
    return counter


def unfinished(project_id: int) -> int:
    _discover()
    return sum(counter(project_id) for counter in _counters)


@cache
def _discover() -> None:
    autodiscover_modules("jobs")
