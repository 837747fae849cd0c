"""Reading routing choices from stored traces, each as a dict with the fields of the `Choice` model."""

from collections.abc import Sequence
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.core import ids
from skillops.core.errors import NotFound
from skillops.quality.suspects import queries


def get(project: Project, trace_id: str, span_id: str) -> dict[str, Any]:
    if by_id := find(project, [(ids.canonical(trace_id), ids.canonical(span_id))]):
        return by_id[0]
    raise NotFound(
        _("The trace “%(trace)s” has no call “%(span)s”.") % {"trace": trace_id[:200], "span": span_id[:200]}
    )


def sample(
    project: Project, start_us: int, end_us: int, size: int, *, skill: str | None = None
) -> list[dict[str, Any]]:
    """Random calls with distinct requests, the same each time."""
    return find(project, queries.random_calls(project.id, start_us, end_us, size, skill=skill))


def find(project: Project, call_ids: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """The choices with these trace and span ids, in that order. Those that do not exist are left out."""
    stored = queries.find(project.id, call_ids)
    histories = queries.histories(project.id, stored)
    by_id = {
        (row.trace_id, row.span_id): row._asdict()
        | {
            "history": histories.get(row.trace_id, []),
            "candidates": msgspec.json.decode(row.candidates or "[]"),
        }
        for row in stored
    }
    return [by_id[key] for key in call_ids if key in by_id]
