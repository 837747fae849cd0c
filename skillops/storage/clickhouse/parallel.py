"""Queries started ahead of need. ClickHouse plans each on one core, which is most of a small one's time."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from django.utils import translation

P = ParamSpec("P")
T = TypeVar("T")

_readers = ThreadPoolExecutor(16, "reader")


def start(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """`read` may only query ClickHouse: it must neither use Django's database nor wait for another read."""
    in_this_language = translation.override(translation.get_language())
    return _readers.submit(in_this_language(read), *args, **kwargs)
