"""Routing choices as the fields of `Choice`, read from their traces."""

from collections.abc import Sequence
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.accounts.models import Project
from skillops.core import ids
from skillops.core.errors import NotFound
from skillops.quality.suspects import queries


def get(project: Project, trace_id: str, span_id: str) -> dict[str, Any]:
    if found := find(project, [(ids.canonical(trace_id), ids.canonical(span_id))]):
        return found[0]
    raise NotFound(
        _("The trace “%(trace)s” has no call “%(span)s”.") % {"trace": trace_id[:200], "span": span_id[:200]}
    )


def sample(
    project: Project,
    start_us: int,
    end_us: int,
    size: int,
    *,
    skill: str | None = None,
    distinct: bool = True,
) -> list[dict[str, Any]]:
    """The same calls each time. `distinct` takes each request once, with the first call made for it."""
    return find(
        project, queries.random_calls(project.id, start_us, end_us, size, skill=skill, distinct=distinct)
    )


def find(project: Project, keys: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """In the order of `keys`, which are (trace, span), without those that do not exist."""
    stored = queries.find(project.id, keys)
    histories = queries.histories(project.id, stored)
    found = {
        (row.trace_id, row.span_id): row._asdict()
        | {
            "history": histories.get(row.trace_id, []),
            "candidates": msgspec.json.decode(row.candidates or "[]"),
        }
        for row in stored
    }
    return [found[key] for key in keys if key in found]
