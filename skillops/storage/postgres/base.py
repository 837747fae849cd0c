"""Replaces NUL and lone surrogates in query parameters, since PostgreSQL refuses them even in a filter.

Traces may contain both, and cases, verdicts and audit entries copy text from traces.
"""

import re
from collections.abc import Callable
from typing import Any

from django.db.backends.postgresql import base
from psycopg.types.json import Jsonb

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.execute_wrappers.append(_clean_and_run)


def _clean_and_run(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    return execute(sql, _storable(list(params) if many else params), many, context)


def _storable(value: Any) -> Any:
    """NUL becomes ␀, as pages show it. Filters are converted too, so they still match what was stored."""
    if isinstance(value, str):
        return _UNSTORABLE.sub(lambda match: "␀" if match[0] == "\0" else "\ufffd", value)
    if type(value) in (list, tuple):
        return type(value)(map(_storable, value))
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, Jsonb):
        return Jsonb(_storable(value.obj), value.dumps)
    return value
