"""Holds a rollout whose routing has shifted, queues the moved requests for review, and tells people once."""

from django.db import transaction
from django.utils.translation import gettext_lazy as _

from skillops import clock
from skillops.accounts import audit, projects
from skillops.guard import figures, reasons, rollback, watches
from skillops.guard.analysis import Analysis
from skillops.guard.routing import samples
from skillops.guard.watches import Watch
from skillops.quality.review import moved
from skillops.registry.models import Skill
from skillops.rollouts import holds


def hold(watch: Watch, analysis: Analysis) -> None:
    """If more skills turn out to be part of an open hold's shift, they are added to it without a message."""
    if not (analysis.window and (shift := analysis.proven_shift)):
        return
    known = set(watch.holds.open.details["skills"]) if watch.holds.open else set()
    if (shifted := known.union(shift.gained, shift.lost)) == known:
        return
    # Read ClickHouse before taking the lock, so that nobody's change waits for it.
    check, rollout = watch.routing_check(analysis.window), watch.rollout
    sample = samples.moved_requests(watch.skill.project, check.gained_requests(shift))
    evidence = figures.routing(watch, analysis)
    with transaction.atomic():
        projects.lock(watch.skill.project)
        skill = Skill.objects.get(pk=watch.skill.pk).in_environment(watch.skill.environment)
        fresh = {each.rollout.first_event: each for each in watches.watched(skill, clock.now())}
        if rollout.first_event not in fresh or fresh[rollout.first_event].holds != watch.holds:
            return
        details = holds.details(skill, rollout.first_event, rollout.version, sorted(shifted))
        details["guard"] = {"routing": evidence, "said": reasons.placeholders(watch, analysis)}
        reason = reasons.reason(watch, analysis)
        audit.record(
            skill.project, rollback.ACTOR, holds.HoldAudit.SHIFT_FOUND, skill.subject, details, reason
        )
        moved.store(skill, rollout.version, check.scope, sample)
        if known:
            return
        advice = _("The rollout cannot widen until someone accepts the shift or rolls it back.")
        title = _("Needs review: %(skill)s %(version)s changes which skills are chosen")
        examples = {"example_traces": [row["trace_id"] for row in sample]}
        rollback.announce(watch, analysis, examples, title, advice)
