"""The box on every page: it opens a trace, session or user by id, or lists the traces that hold a text."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect

from dashboards.common import excerpts
from dashboards.common.pages import PageContext, page
from skillops.accounts.addresses import page_path
from skillops.core import ids, times
from skillops.masking import policies
from skillops.storage.queue.base import Backlog
from skillops.telemetry import periods
from skillops.telemetry.queries import search, sessions, trace_list, traces
from skillops.telemetry.rows import TraceSummary
from skillops.telemetry.scope import Scope

ROWS = 50
# After this long the page shows what it has, and offers to search further back.
SEARCH_SECONDS = 3


@dataclass
class Row:
    turn: TraceSummary
    address: str
    match: excerpts.Excerpt | None


@page()
def find(ctx: PageContext) -> HttpResponse:
    typed = ctx.request.GET.get("q", "")
    backlog = ctx.backlog  # before the look-up, or a trace stored in between would be in neither
    # An id may itself hold a space or a `#`, so what was typed comes first.
    for spelling in dict.fromkeys((typed, typed.strip(), search.without_decoration(typed))):
        if 0 < len(spelling) <= ids.MAX_LENGTH and (address := _by_id(ctx, spelling)):
            return redirect(address)
    text = typed.strip()
    if not 0 < len(text) <= search.MAX_LENGTH:
        return nothing(ctx, text, backlog, text_limit=search.MAX_LENGTH)
    return _by_text(ctx, text, backlog)


def _by_id(ctx: PageContext, wanted: str) -> str | None:
    project = ctx.project
    if traces.stored_hours(project.id, wanted):
        return page_path(project, "trace", ids.canonical(wanted))
    if sessions.exists(project.id, "session_id", wanted):
        return page_path(project, "session", wanted)
    if sessions.exists(project.id, "user_id", wanted):
        return page_path(project, "user", wanted)
    return None


def _by_text(ctx: PageContext, text: str, backlog: Backlog | None) -> HttpResponse:
    project, cursor = ctx.project, ctx.request.GET.get("cursor", "")
    wanted = search.Search(text, policies.widest_masker(project.id))
    everything = trace_list.TraceFilter(Scope(project.id, 0, periods.LATEST_US), wanted)
    found = trace_list.page(everything, limit=ROWS, cursor=cursor, seconds=SEARCH_SECONDS)
    if not (found.summaries or cursor or found.next_cursor):
        return nothing(ctx, text, backlog, searched=True)
    hits = trace_list.search_hits(project.id, found.summaries, wanted)
    rows = []
    for turn in found.summaries:
        hit = hits.get(turn.trace_id)
        address = page_path(project, "trace", turn.trace_id, span=hit and hit.span_id)
        rows.append(Row(turn, address, excerpts.find(wanted, hit.column, hit.text) if hit else None))
    return ctx.render(
        "search/results.html",
        wanted=text,
        rows=rows,
        next_cursor=found.next_cursor,
        stopped_at_us=found.stopped_at_us,
        backlog=backlog,
        # While there is nothing to read, the page can look again without disturbing anyone.
        again=None if rows or cursor else _next_look(ctx, backlog),
    )


def nothing(
    ctx: PageContext, wanted: str, backlog: Backlog | None, status: int = 200, **context: Any
) -> HttpResponse:
    """Say that no trace has this id, where else it was looked for, and whether a trace still could."""
    response = ctx.render(
        "search/page.html",
        wanted=wanted,
        backlog=backlog,
        too_long=len(wanted) > ids.MAX_LENGTH,
        limit=ids.MAX_LENGTH,
        again=_next_look(ctx, backlog),
        **context,
    )
    response.status_code = status
    return response


def _next_look(ctx: PageContext, backlog: Backlog | None) -> str | None:
    """The query with which the page reloads, while spans that were queued at the first look still are.

    A busy project's queue is never empty, so waiting for later spans too would repeat the search for ever.
    """
    query = ctx.request.GET.copy()
    since = query.get("since", "")
    first_look_us = int(since) if since.isdecimal() and len(since) < 20 else times.now_us()
    if not backlog or not backlog.pending or (backlog.oldest_pending_us or 0) > first_look_us:
        return None
    query["since"] = str(first_look_us)
    return f"?{query.urlencode()}"
