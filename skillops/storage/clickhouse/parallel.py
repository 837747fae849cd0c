"""Runs a page's queries in parallel.

Most of a small query's time is planning, which ClickHouse does on one core, so parallel queries end sooner.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from django.utils import translation

P = ParamSpec("P")
T = TypeVar("T")

_readers = ThreadPoolExecutor(16, "reader")


def start(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Run `read` in a thread. It must not use Django's database, or wait for another parallel read."""
    with_caller_language = translation.override(translation.get_language())
    return _readers.submit(with_caller_language(read), *args, **kwargs)
