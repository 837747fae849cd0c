"""The search box on every page. It opens a trace, session or end user by id, or finds traces by text."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect
from rest_framework import serializers

from dashboards.common import excerpts
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.core import ids, times
from skillops.masking import policies
from skillops.storage.queue.base import Backlog
from skillops.telemetry import periods
from skillops.telemetry.queries import search, sessions, trace_list, traces
from skillops.telemetry.rows import TraceSummary
from skillops.telemetry.scope import Scope

PAGE_SIZE = 50
# After this long the page shows the results so far, and offers to search further back.
SEARCH_TIMEOUT_S = 3


class SearchQuery(serializers.Serializer):
    q = Text("An id, or any text.")
    since = Text("When the search was first made, in microseconds. The page sets it when it reloads itself.")


@dataclass
class Row:
    summary: TraceSummary
    link: str
    match: excerpts.Excerpt | None  # the text around the searched words


@page()
def find(ctx: PageContext) -> HttpResponse:
    typed_text = ctx.query(SearchQuery)["q"]
    # Read the queue before the store. Otherwise a trace stored in between would be found in neither.
    backlog = ctx.backlog
    # An id may itself hold a space or a `#`, so try the exact text before cleaning it up.
    for candidate in dict.fromkeys((typed_text, typed_text.strip(), search.without_decoration(typed_text))):
        if 0 < len(candidate) <= ids.MAX_LENGTH and (link := _link_by_id(ctx, candidate)):
            return redirect(link)
    text = typed_text.strip()
    if not 0 < len(text) <= search.MAX_LENGTH:
        return render_not_found(ctx, text, backlog, max_search_length=search.MAX_LENGTH)
    return _search_text(ctx, text, backlog)


def _link_by_id(ctx: PageContext, term: str) -> str | None:
    project = ctx.project
    if traces.stored_hours(project.id, term):
        return ctx.link("trace", ids.canonical(term))
    if sessions.exists(project.id, "session_id", term):
        return ctx.link("session", term)
    if sessions.exists(project.id, "user_id", term):
        return ctx.link("user", term)
    return None


def _search_text(ctx: PageContext, text: str, backlog: Backlog | None) -> HttpResponse:
    project, cursor = ctx.project, ctx.cursor
    # The masker has every rule on, so that a value is found however it was masked on arrival.
    text_search = search.Search(text, policies.widest_masker(project.id))
    all_time_filter = trace_list.TraceFilter(Scope(project.id, 0, periods.LATEST_US), text_search)
    results = trace_list.page(all_time_filter, limit=PAGE_SIZE, cursor=cursor, seconds=SEARCH_TIMEOUT_S)
    if not (results.summaries or cursor or results.next_cursor):
        return render_not_found(ctx, text, backlog, searched_text=True)
    hits = trace_list.search_hits(project.id, results.summaries, text_search)
    rows = []
    for summary in results.summaries:
        hit = hits.get(summary.trace_id)
        link = ctx.link("trace", summary.trace_id, span=hit and hit.span_id)
        rows.append(Row(summary, link, excerpts.find(text_search, hit.column, hit.text) if hit else None))
    return ctx.render(
        "traces/search_results.html",
        term=text,
        rows=rows,
        next_cursor=results.next_cursor,
        stopped_at_us=results.stopped_at_us,
        backlog=backlog,
        # Reload only while there are no results, so that nobody's reading is interrupted.
        reload_query=None if rows or cursor else _reload_query(ctx, backlog),
    )


def render_not_found(ctx: PageContext, term: str, backlog: Backlog | None, **context: Any) -> HttpResponse:
    """The page for a trace that was not found. It says whether the trace may be queued or expired."""
    return ctx.render(
        "traces/not_found.html",
        term=term,
        backlog=backlog,
        too_long_for_id=len(term) > ids.MAX_LENGTH,
        max_id_length=ids.MAX_LENGTH,
        reload_query=_reload_query(ctx, backlog),
        **context,
    )


def _reload_query(ctx: PageContext, backlog: Backlog | None) -> str | None:
    """The query string with which the page reloads itself, or None if there is nothing left to wait for.

    Only spans that were queued at the first search are waited for. A busy project's queue is never empty, so
    waiting for later spans too would repeat the search for ever.
    """
    query, since = ctx.request.GET.copy(), ctx.query(SearchQuery)["since"]
    first_search_us = int(since) if since.isdecimal() and len(since) < 20 else times.now_us()
    if not backlog or not backlog.pending or (backlog.oldest_pending_us or 0) > first_search_us:
        return None
    query["since"] = str(first_search_us)
    return f"?{query.urlencode()}"
