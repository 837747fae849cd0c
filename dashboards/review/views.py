"""The week's queue, one item at a time."""

from datetime import timedelta

from django.http import HttpResponse
from django.utils.translation import gettext as _

from dashboards.common.pages import PageContext, page
from skillops import clock
from skillops.core.errors import InvalidRequest
from skillops.quality.evals import skill_names
from skillops.quality.review import queue, verdicts
from skillops.quality.review.models import Verdict
from skillops.quality.suspects.models import Scan
from skillops.quality.suspects.weeks import Week

UNDO_KEY_REACHES = timedelta(hours=1)
# With fewer calls, or this early in it, a week is probably not the one that the reviewer came for.
FEW_CALLS, EARLY = 200, timedelta(days=2)


def chosen_week(ctx: PageContext) -> Week:
    return Week.named(ctx.request.GET.get("week", ""), ctx.project.zone)


def week_picker(week: Week) -> dict[str, object]:
    """For review/week_picker.html."""
    now = Week.holding(clock.now(), week.zone)
    return {
        "week": week,
        "earlier": week.shifted(-1),
        "later": week.shifted(1) if week.monday < now.monday else None,
        "is_current": week == now,
    }


@page("review")
def review(ctx: PageContext) -> HttpResponse:
    project, query = ctx.project, ctx.request.GET
    week, groups = chosen_week(ctx), _groups(query.get("groups", ""))
    found = queue.build(ctx.actor, week, groups)
    keys = [item.key for item in found.items]
    item = found.item(query["item"]) if query.get("item") in keys else found.next_free()
    place = keys.index(item.key) if item else 0
    last = verdicts.latest_by(ctx.actor, week, UNDO_KEY_REACHES)
    attempt = project.scans.filter(start_us=week.start_us, end_us=week.end_us).last()
    early = clock.now().astimezone(week.zone).date() - week.monday < EARLY
    return ctx.render(
        "review/queue.html",
        **week_picker(week),
        queue=found,
        groups=groups,
        more=min(groups + queue.DEFAULT_GROUPS, queue.MAX_GROUPS)
        if found.more and groups < queue.MAX_GROUPS
        else 0,
        item=item,
        reading=item and queue.item_details(project, item),
        previous=keys[place - 1] if keys else "",
        next=keys[(place + 1) % len(keys)] if item else "",
        skills=skill_names.known_skills(project, item.subject.candidates) if item else [],
        causes=zip("drl", Verdict.Cause, strict=True),
        last=last,
        last_item=found.judged_in(last.first.batch) if last else "",
        scanning=attempt if attempt and attempt.state == Scan.State.PENDING else None,
        failed=attempt if attempt and attempt.state == Scan.State.FAILED else None,
        little=early or bool(found.scan and found.scan.calls < FEW_CALLS),
    )


def _groups(text: str) -> int:
    if not text:
        return queue.DEFAULT_GROUPS
    if text.isdecimal() and len(text) < 9 and 0 < int(text) <= queue.MAX_GROUPS:
        return int(text)
    raise InvalidRequest(
        _("A queue holds 1 to %(most)d groups.") % {"most": queue.MAX_GROUPS}, field="groups"
    )
