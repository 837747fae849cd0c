"""The period's findings, with their counts by kind and skill, and what is muted."""

from collections import Counter
from dataclasses import replace
from typing import Any

from django.http import HttpResponse

from dashboards.common import filter_bar
from dashboards.common.pages import PageContext, page
from dashboards.findings.api import question_of
from skillops.findings import configuration, queries
from skillops.findings.kinds import KINDS
from skillops.findings.queries import FindingCount
from skillops.storage.clickhouse import parallel

ROWS = 50
PAIRS = 12


@page("findings")
def listing(ctx: PageContext) -> HttpResponse:
    asked = question_of(ctx.request.GET, ctx.project)
    bar = parallel.start(filter_bar.build, ctx)
    counting = parallel.start(queries.counts, replace(asked, kinds=list(KINDS), muted=None))
    found, next_cursor = queries.page(asked, limit=ROWS, cursor=ctx.request.GET.get("cursor", ""))
    counts = counting.result()
    shown = [count for count in counts if asked.muted in (None, count.muted)]
    by_kind = Counter[str]()
    for count in shown:
        by_kind[count.kind] += count.findings
    pairs = [count for count in shown if count.kind in asked.kinds]
    return ctx.render(
        "findings/page.html",
        filters=bar.result(),
        found=found,
        next_cursor=next_cursor,
        total=by_kind.total(),
        kinds=[(name, kind.label, kind.tone, by_kind[name]) for name, kind in KINDS.items()],
        pairs=_labelled(pairs if ctx.request.GET.get("all") else pairs[:PAIRS]),
        more_pairs=len(pairs) > PAIRS and not ctx.request.GET.get("all"),
        muted=sum(count.findings for count in counts if count.muted),
        showing_muted=asked.muted is not False,
        mutes=[(mute, KINDS[mute.kind].label) for mute in ctx.project.mutes.select_related("muted_by")],
        thresholds=configuration.thresholds(ctx.project.id),
    )


@page("findings")
def summary(ctx: PageContext) -> HttpResponse:
    """A skill's counts, which its page fetches afterwards."""
    counts = queries.counts(replace(question_of(ctx.request.GET, ctx.project), muted=None))
    return ctx.render(
        "findings/summary.html",
        pairs=_labelled([count for count in counts if not count.muted]),
        muted=sum(count.findings for count in counts if count.muted),
    )


def _labelled(counts: list[FindingCount]) -> list[tuple[FindingCount, Any, str]]:
    return [(count, KINDS[count.kind].label, KINDS[count.kind].tone) for count in counts]
