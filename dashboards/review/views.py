"""The review page: a week's queue, one item at a time."""

from datetime import timedelta
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.common import filter_bar
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from dashboards.review.api import QueueQuery
from dashboards.suspects.api import SuspectFilters, suspect_filters
from skillops import clock
from skillops.core.errors import InvalidRequest
from skillops.quality.evals import cases
from skillops.quality.review import queue, verdicts
from skillops.quality.review.models import Verdict
from skillops.quality.suspects.models import FILTERS, Scan
from skillops.quality.suspects.weeks import Week

UNDO_WITHIN = timedelta(hours=1)  # how long a reviewer's last verdict stays on the page, with its Undo
# With fewer calls than this, or this early in the week, the page suggests reviewing last week instead.
FEW_CALLS, EARLY_IN_WEEK = 200, timedelta(days=2)
CAUSE_SHORTCUTS = "drl"  # the keyboard shortcut of each `Verdict.Cause`, in order


class ReviewPageQuery(SuspectFilters):
    week = Text()
    item = Text("The key of the item to show.")


def requested_week(ctx: PageContext) -> Week:
    return Week.named(ctx.query(ReviewPageQuery)["week"], ctx.project.zone)


def week_picker(week: Week) -> dict[str, Any]:
    """The context for review/week_picker.html."""
    current_week = Week.containing(clock.now(), week.zone)
    return {
        "week": week,
        "previous_week": week.shifted(-1),
        "next_week": week.shifted(1) if week.monday < current_week.monday else None,
        "is_current_week": week == current_week,
    }


def _selects(ctx: PageContext, scan: Scan | None) -> list[filter_bar.Select]:
    """A control for each filter that is set, or in which the week's suspects differ."""
    query, selects = ctx.query(ReviewPageQuery), []
    for name in FILTERS:
        values = set(scan.suspects.exclude(rank=None).values_list(name, flat=True)) if scan else set()
        if query[name] or len(values) > 1:
            selects.append(filter_bar.select(name, values, query[name]))
    return selects


@page("review")
def review(ctx: PageContext) -> HttpResponse:
    project, week, query = ctx.project, requested_week(ctx), QueueQuery(data=ctx.request.GET)
    filters = suspect_filters(ctx.query(ReviewPageQuery))
    if not query.is_valid():
        raise InvalidRequest(_("A queue holds 1 to %(most)d groups.") % {"most": queue.MAX_GROUPS})
    group_count, item_key = query.validated_data["groups"], ctx.query(ReviewPageQuery)["item"]
    review_queue = queue.build(ctx.actor, week, group_count, filters)
    item_keys = [item.key for item in review_queue.items]
    item = review_queue.item(item_key) if item_key in item_keys else review_queue.next_free()
    position = item_keys.index(item.key) if item else 0
    last_verdict = verdicts.latest_batch_of(ctx.actor, week, UNDO_WITHIN)
    scan = project.scans.filter(start_us=week.start_us, end_us=week.end_us).last()
    is_early = clock.now().astimezone(week.zone).date() - week.monday < EARLY_IN_WEEK
    larger_count = min(group_count + queue.DEFAULT_GROUPS, queue.MAX_GROUPS)
    return ctx.render(
        "review/queue.html",
        **week_picker(week),
        queue=review_queue,
        is_filtered=bool(filters),
        selects=_selects(ctx, review_queue.scan),
        group_count=group_count,
        larger_group_count=larger_count if review_queue.more and larger_count > group_count else 0,
        item=item,
        details=item and queue.item_details(project, item),
        previous_key=item_keys[position - 1] if item_keys else "",
        next_key=item_keys[(position + 1) % len(item_keys)] if item else "",
        skill_names=cases.known_skills(project, item.subject.candidates) if item else [],
        causes=zip(CAUSE_SHORTCUTS, Verdict.Cause, strict=True),
        last_verdict=last_verdict,
        undo_item_key=review_queue.item_key_for_batch(last_verdict.first.batch) if last_verdict else "",
        pending_scan=scan if scan and scan.state == Scan.State.PENDING else None,
        failed_scan=scan if scan and scan.state == Scan.State.FAILED else None,
        has_few_calls=is_early or bool(review_queue.scan and review_queue.scan.calls < FEW_CALLS),
    )
