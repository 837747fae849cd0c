"""The approval pages: the inbox, and one change request."""

from datetime import datetime
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from rest_framework import serializers

from dashboards.approvals.api import MAX_IDS_SHOWN
from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.definitions.risk import Risk
from skillops.guard import reports
from skillops.guard.analysis import Assessment
from skillops.quality.evals.catalogues import CurrentEvalInputs
from skillops.registry import exposure, version_titles
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release, Step
from skillops.rollouts import summaries
from skillops.rollouts.approvals import briefings, change_requests, first_ratings
from skillops.rollouts.approvals.briefings import RequestedChange
from skillops.rollouts.models import Change

PAGE_SIZE = 25
# When the users on a list would get the candidate.
WHEN_LABELS = {
    "now": gettext_lazy("On approval"),
    "held": gettext_lazy("Once it is back online or resumed"),
    "planned": gettext_lazy("At a later step of the plan"),
    "unplanned": gettext_lazy("Not at this stage"),
}


class ApprovalsPageQuery(serializers.Serializer):
    mine = Text("Set to list only your own closed requests.")
    all = Text("Set to show every user id.")


@page("changes")
def inbox(ctx: PageContext) -> HttpResponse:
    for_me, for_others = briefings.split_pending(ctx.actor)
    ratings = first_ratings.waiting(ctx.actor)
    rating_requests = {rating.request for rating in ratings}  # these are listed with the first ratings
    for_me, for_others = (
        [change for change in changes if change not in rating_requests] for changes in (for_me, for_others)
    )
    closed_requests = change_requests.in_project(ctx.project).exclude(state=Change.State.PENDING)
    if ctx.query(ApprovalsPageQuery)["mine"]:
        closed_requests = closed_requests.filter(requested_by=ctx.actor.user)
    closed_page, next_cursor = ctx.paged(closed_requests.order_by("-closed_at", "-id"), PAGE_SIZE)
    eval_inputs = CurrentEvalInputs(ctx.project)
    rows = {
        change: _request_context(change) | {"eval_status": briefings.eval_evidence(change, eval_inputs)}
        for change in (*for_me, *for_others)
    }
    return ctx.render(
        "approvals/inbox.html",
        ratings=ratings,
        may_confirm=any(not rating.objection for rating in ratings),
        for_me=[rows[change] for change in for_me],
        for_others=[
            rows[change] | {"approvers": briefings.eligible_approvers(change, ctx.actor)}
            for change in for_others
        ],
        closed_requests=[_request_context(change) for change in closed_page],
        next_cursor=next_cursor,
        has_destination=briefings.are_announced(ctx.project),
    )


@page("changes")
def change_request(ctx: PageContext, change_id: int) -> HttpResponse:
    change = change_requests.find(ctx.actor, change_id)
    briefing = briefings.build(change, ctx.actor)
    terms = briefing.terms  # what is asked for a skill; None for a group
    excerpt = partial(_ids_excerpt, max_ids=None if ctx.query(ApprovalsPageQuery)["all"] else MAX_IDS_SHOWN)
    return ctx.render(
        "approvals/change_request.html",
        **_request_context(change),
        briefing=briefing,
        affected_skills=reports.skill_health(ctx.project, briefing.affected_skills),
        requested_change=terms,
        promotion=change.promotion and _promotion(change.promotion),
        is_pending=change.state == Change.State.PENDING,
        # The guard watches only rollouts. A rating is not a rollout, nor is bringing a stable version back.
        is_rollout=change.action != Action.RATE and (terms is None or terms.diff is not None),
        comparison=_before_and_after(change.skill, terms) if change.skill and terms else [],
        stable_title=terms and change.skill and version_titles.title(change.skill, terms.after.stable),
        plan_after=[summaries.planned_step(step) for step in terms.after.plan] if terms else [],
        plan_before=[summaries.planned_step(step) for step in terms.before.plan] if terms else [],
        user_lists=[
            (users, WHEN_LABELS.get(users.when or ""), excerpt(users.added), excerpt(users.kept))
            for users in briefing.rosters  # the lists of users who would get the candidate
        ],
        joined_rollouts=[
            (joined, summaries.current_audience(joined.release), WHEN_LABELS[joined.when])
            for joined in briefing.joins  # the rollouts that a group's new members would join
        ],
        has_destination=briefings.are_announced(ctx.project),
    )


def _request_context(change: Change) -> dict[str, Any]:
    return {
        "change": change,
        "summary": summaries.request(change),
        "remaining_plan": summaries.remaining_plan(change),
    }


def _promotion(evidence: dict[str, Any]) -> dict[str, Any]:
    """A promotion's stored evidence, with the values that the page formats."""
    return evidence | {
        "at": datetime.fromisoformat(evidence["at"]),
        "ms": evidence["seconds"] * 1000,
        "audience": summaries.step(Step(evidence["stage"], evidence["percent"])),
        "assessment": evidence["guard"] and Assessment(evidence["guard"]["verdict"]),
    }


def _ids_excerpt(users: list[str], max_ids: int | None) -> dict[str, Any]:
    shown_ids = users[:max_ids]
    return {"count": len(users), "text": "\n".join(shown_ids), "omitted_count": len(users) - len(shown_ids)}


def _before_and_after(skill: Skill, terms: RequestedChange) -> list[tuple[str, str, str]]:
    """The rows of the comparison table: a label, and the values before and after approval."""
    before, after = _describe_release(skill, terms.before), _describe_release(skill, terms.after)
    if terms.version:
        before |= _describe_limits(terms.before)
        after |= _describe_limits(terms.after)
    return [(name, before[name], after[name]) for name in before if before[name] or after[name]]


def _describe_limits(release: Release) -> dict[str, str]:
    def describe(multiple: float | None) -> str:
        if not (release.candidate or release.stable):
            return ""
        return _("No limit") if multiple is None else _("%s the stable version's") % f"{multiple:g}×"

    return {
        _("Latency limit"): describe(release.limits.latency),
        _("Cost limit"): describe(release.limits.cost),
    }


def _describe_release(skill: Skill, release: Release) -> dict[str, str]:
    level = str(Risk(release.risk).label)
    switches = {
        _("Taken offline"): release.switched_off,
        _("Rollout paused"): release.paused,
        _("Whitelist switched off"): release.whitelist_off,
    }
    return {
        _("Stable version"): version_titles.title(skill, release.stable),
        _("Candidate"): version_titles.title(skill, release.candidate),
        _("Who gets the candidate"): summaries.current_audience(release),
        _("Internal group"): release.internal_group if release.candidate else "",
        _("Users on the whitelist"): f"{len(release.whitelist):,}" if release.candidate else "",
        _("Groups on the whitelist"): ", ".join(sorted(release.groups)) if release.candidate else "",
        _("Switches"): ", ".join(label for label, is_set in switches.items() if is_set),
        _("Risk"): _("%s, unconfirmed") % level if exposure.awaits_confirmation(release) else level,
    }
