"""The approvals inbox, and the review of one change."""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from dashboards.approvals.api import SHOWN
from dashboards.common.pages import PageContext, page
from skillops.definitions.risk import Risk
from skillops.guard import skill_health
from skillops.quality.evals.catalogues import LiveSetup
from skillops.registry import exposure
from skillops.registry.release import Action, Release
from skillops.rollouts import summaries
from skillops.rollouts.approvals import briefings, change_requests, first_ratings
from skillops.rollouts.approvals.briefings import Terms
from skillops.rollouts.models import Change

PER_PAGE = 25
WHEN = {
    "now": gettext_lazy("On approval"),
    "held": gettext_lazy("Once it is switched on or resumed"),
    "planned": gettext_lazy("At a later step of the plan"),
    "unplanned": gettext_lazy("Not at this stage"),
}


@page("changes")
def inbox(ctx: PageContext) -> HttpResponse:
    own, others = briefings.split_pending(ctx.actor)
    ratings = first_ratings.waiting(ctx.actor)
    listed_as_ratings = {one.request for one in ratings}
    own, others = ([one for one in part if one not in listed_as_ratings] for part in (own, others))
    closed = (
        change_requests.in_project(ctx.project)
        .exclude(state=Change.State.PENDING)
        .order_by("-closed_at", "-id")
    )
    if ctx.request.GET.get("mine"):
        closed = closed.filter(requested_by=ctx.actor.user)
    shown, next_cursor = ctx.paged(closed, PER_PAGE)
    now = LiveSetup(ctx.project)
    evidence = {one: {"evidence": briefings.eval_evidence(one, now)} for one in (*own, *others)}
    return ctx.render(
        "approvals/inbox.html",
        ratings=ratings,
        may_confirm=any(not one.objection for one in ratings),
        own=[_row(one) | evidence[one] for one in own],
        others=[
            _row(one) | evidence[one] | {"approvers": briefings.eligible_approvers(one, ctx.actor)}
            for one in others
        ],
        closed=[_row(one) for one in shown],
        next_cursor=next_cursor,
        announced=briefings.are_announced(ctx.project),
    )


@page("changes")
def change(ctx: PageContext, change_id: int) -> HttpResponse:
    found = change_requests.find(ctx.project, change_id)
    review, most = briefings.build(found, ctx.actor), None if ctx.request.GET.get("all") else SHOWN
    terms = review.terms
    return ctx.render(
        "approvals/change_request.html",
        **_row(found),
        review=review,
        standings=skill_health.for_skills(ctx.project, review.affected_skills),
        terms=terms,
        open=found.state == Change.State.PENDING,
        # The guard watches rollouts, which neither a rating nor a stable version's return is.
        rolls_out=found.action != Action.RATE and (terms is None or terms.diff is not None),
        sides=_sides(terms) if terms else [],
        plan=[summaries.step(one) for one in terms.after.plan] if terms else [],
        plan_before=[summaries.step(one) for one in terms.before.plan] if terms else [],
        rosters=[
            (one, WHEN.get(one.when or ""), _ids(one.added, most), _ids(one.kept, most))
            for one in review.rosters
        ],
        joins=[(one, summaries.current_audience(one.release), WHEN[one.when]) for one in review.joins],
        announced=briefings.are_announced(ctx.project),
    )


def _row(change: Change) -> dict[str, Any]:
    return {
        "change": change,
        "summary": summaries.request(change),
        "sequel": summaries.remaining_plan(change),
    }


def _ids(users: list[str], most: int | None) -> dict[str, Any]:
    return {"count": len(users), "text": "\n".join(users[:most]), "more": len(users) - len(users[:most])}


def _sides(terms: Terms) -> list[tuple[str, str, str]]:
    before, after = _facts(terms.before), _facts(terms.after)
    if terms.version:
        before |= _limits(terms.before)
        after |= _limits(terms.after)
    return [(name, before[name], after[name]) for name in before if before[name] or after[name]]


def _limits(release: Release) -> dict[str, str]:
    def words(multiple: float | None) -> str:
        if not (release.candidate or release.stable):
            return ""
        return _("No limit") if multiple is None else _("%s the stable version's") % f"{multiple:g}×"

    return {_("Latency limit"): words(release.limits.latency), _("Cost limit"): words(release.limits.cost)}


def _facts(release: Release) -> dict[str, str]:
    level = str(Risk(release.risk).label)
    switches = {
        _("Taken offline"): release.switched_off,
        _("Rollout paused"): release.paused,
        _("Whitelist switched off"): release.whitelist_off,
    }
    return {
        _("Stable version"): release.stable,
        _("Candidate"): release.candidate,
        _("Who gets the candidate"): summaries.current_audience(release),
        _("Internal group"): release.internal_group if release.candidate else "",
        _("Users on the whitelist"): f"{len(release.whitelist):,}" if release.candidate else "",
        _("Groups on the whitelist"): ", ".join(sorted(release.groups)) if release.candidate else "",
        _("Switches"): ", ".join(name for name, off in switches.items() if off),
        _("Risk"): _("%s, unconfirmed") % level if exposure.awaits_confirmation(release) else level,
    }
