"""The Findings page: the period's findings, their counts by kind and skill, and the mutes."""

from collections import Counter
from dataclasses import replace
from typing import Any

from django.http import HttpResponse

from dashboards.common import filter_bar
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from dashboards.findings.api import FindingQuery, build_finding_filter
from skillops.findings import configuration, queries
from skillops.findings.kinds import KINDS
from skillops.findings.queries import FindingCount
from skillops.storage.clickhouse import parallel

PAGE_SIZE = 50
MAX_COUNT_ROWS = 12


class FindingsPageQuery(FindingQuery):
    all = Text("Set to show the counts of every skill and kind.")


@page("findings")
def findings_page(ctx: PageContext) -> HttpResponse:
    query = ctx.query(FindingsPageQuery)
    finding_filter = build_finding_filter(query, ctx.project)
    filters_future = parallel.start(filter_bar.build, ctx)
    counts_future = parallel.start(queries.counts, replace(finding_filter, kinds=list(KINDS), muted=None))
    findings, next_cursor = queries.page(finding_filter, limit=PAGE_SIZE, cursor=ctx.cursor)
    counts = counts_future.result()
    visible_counts = [count for count in counts if finding_filter.muted in (None, count.muted)]
    totals_by_kind = Counter[str]()
    for count in visible_counts:
        totals_by_kind[count.kind] += count.findings
    count_rows = [count for count in visible_counts if count.kind in finding_filter.kinds]
    return ctx.render(
        "findings/page.html",
        filters=filters_future.result(),
        findings=findings,
        next_cursor=next_cursor,
        total=totals_by_kind.total(),
        kinds=[(name, kind.label, kind.tone, totals_by_kind[name]) for name, kind in KINDS.items()],
        count_rows=_with_label_and_css_class(count_rows if query["all"] else count_rows[:MAX_COUNT_ROWS]),
        has_more_counts=len(count_rows) > MAX_COUNT_ROWS and not query["all"],
        muted_count=sum(count.findings for count in counts if count.muted),
        showing_muted=finding_filter.muted is not False,
        mutes=[(mute, KINDS[mute.kind].label) for mute in ctx.project.mutes.select_related("muted_by")],
        thresholds=configuration.thresholds(ctx.project.id),
    )


@page("findings")
def summary(ctx: PageContext) -> HttpResponse:
    """One skill's finding counts, which the skill's page loads separately."""
    counts = queries.counts(replace(build_finding_filter(ctx.query(FindingQuery), ctx.project), muted=None))
    return ctx.render(
        "findings/summary.html",
        count_rows=_with_label_and_css_class([count for count in counts if not count.muted]),
        muted_count=sum(count.findings for count in counts if count.muted),
    )


def _with_label_and_css_class(counts: list[FindingCount]) -> list[tuple[FindingCount, Any, str]]:
    return [(count, KINDS[count.kind].label, KINDS[count.kind].tone) for count in counts]
