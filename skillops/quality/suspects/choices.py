"""Reading routing choices from stored traces, each as a dict with the fields of the `Choice` model."""

from collections.abc import Sequence
from typing import Any

from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.core import ids
from skillops.core.errors import NotFound
from skillops.quality.suspects import queries
from skillops.quality.suspects.models import FILTERS, CallId


def get(project: Project, trace_id: str, span_id: str) -> dict[str, Any]:
    if matches := find(project, [(ids.canonical(trace_id), ids.canonical(span_id))]):
        return matches[0]
    message = _("The trace “%(trace)s” has no call “%(span)s”.")
    raise NotFound(message % {"trace": trace_id[:200], "span": span_id[:200]})


def sample(project: Project, start_us: int, end_us: int, size: int, skill: str = "") -> list[dict[str, Any]]:
    """A repeatable random sample of calls with distinct requests."""
    return find(project, queries.random_calls(project.id, start_us, end_us, size, skill))


def find(project: Project, call_ids: Sequence[CallId]) -> list[dict[str, Any]]:
    """The choices with these ids, in the same order. An id that is not stored is skipped."""
    rows = find_with_filters(project, call_ids)
    return [{name: value for name, value in row.items() if name not in FILTERS} for row in rows]


def find_with_filters(project: Project, call_ids: Sequence[CallId]) -> list[dict[str, Any]]:
    """Like `find`, with the agent and server that a suspect also stores."""
    rows_by_id = {(row["trace_id"], row["span_id"]): row for row in queries.find(project.id, call_ids)}
    rows = [rows_by_id[call_id] for call_id in call_ids if call_id in rows_by_id]
    turns = [(row["start_us"], row["trace_id"], row["session_id"]) for row in rows]
    histories = queries.histories(project.id, turns)
    return [row | {"history": histories.get(row["trace_id"], [])} for row in rows]
