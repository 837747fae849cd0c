"""The demo's registry and rollouts. The clock is set back, so their history comes from the real code."""

from datetime import datetime, timedelta

from django.db import transaction

from skillops import clock
from skillops.accounts import users
from skillops.accounts.models import Project, Role, User
from skillops.accounts.roles import Actor
from skillops.definitions.manifest import Behaviour, Details, Manifest
from skillops.demo import catalogue
from skillops.demo.catalogue import SKILLS
from skillops.demo.story import (
    COUPON_PERCENT,
    INTERNAL_USERS,
    SEARCH_PERCENT,
    SEARCH_STAGE,
    SEARCH_WHITELIST,
    Story,
)
from skillops.guard import scheduler
from skillops.publishing import baseline, registration
from skillops.registry import skills
from skillops.registry.release import INTERNAL_GROUP, Stage, Step
from skillops.rollouts import control, enforcement, groups, rule_sets
from skillops.rollouts.approval_gate import ActionRequest
from skillops.rollouts.approvals import change_requests, first_ratings
from skillops.rollouts.control import Audience
from skillops.rollouts.models import Fetch

# A skill and a dependency that are left out of the registry, so that there is drift to show.
UNREGISTERED_SKILL = "bestseller_list"
UNDECLARED_DEPENDENCY = "sms_notify"
HOUR = timedelta(hours=1)
# Why each skill got its second version.
REASONS = {
    "order_query": "Answer delivery questions from the order too",
    "refund_apply": "Partial refunds, with the reason that finance asked for",
    "coupon_issue": "Larger coupons for late deliveries",
    "product_search": "Search by meaning instead of keywords",
}


@transaction.atomic
def prepare(project: Project, story: Story) -> None:
    """Register the versions that the traffic runs. Do this before the traffic: findings need them."""
    if skills.catalogue(project).baseline_at:  # already done by an interrupted load
        return
    engineer, lead = staff(project)
    with clock.at(story.whole.start):
        _record_baseline(engineer, lead)
    for name, moment in (
        ("coupon_issue", story.bad_coupon.start - HOUR),
        ("order_query", story.stolen_requests.start),
        ("product_search", story.search_rollout.start - 2 * SEARCH_STAGE),
    ):
        with clock.at(moment):
            _register(engineer, name)


@transaction.atomic
def load(project: Project, story: Story, runtime: User) -> None:
    """Replay the rollouts. This comes after the traffic, which the guard needs."""
    if skills.named(project, "refund_apply").versions.count() > 1:  # already done by an interrupted load
        return
    engineer, lead = staff(project)
    _roll_out_bad_coupon(engineer, lead, story)
    with clock.at(story.stolen_requests.start):
        request = _request(engineer, "order_query")
        control.roll_out(request, version="1.1.0", step=Step(Stage.FULL))
    _roll_out_search(engineer, story.search_rollout.start)
    with clock.at(story.whole.end - 2 * HOUR):
        request = _register(engineer, "refund_apply")
        plan = [Step(Stage.PERCENT, 10), Step(Stage.PERCENT, 50), Step(Stage.FULL)]
        audience = Audience(SEARCH_WHITELIST[:5])
        control.roll_out(request, version="2.2.0", step=Step(Stage.WHITELIST), audience=audience, plan=plan)
    with clock.at(story.whole.end):  # a runtime fetches the rule set, so that the skills show as enforced
        runtime_actor = Actor(runtime, project, Role.RUNTIME)
        enforcement.record_fetch(runtime_actor, rule_sets.current(project), Fetch.How.RULE_SET)


def staff(project: Project) -> tuple[Actor, Actor]:
    """Return the engineer and the lead. Both can approve, so the demo needs no real member."""
    return _member(project, "demo-engineer", Role.APPROVER), _member(project, "demo-lead", Role.ADMIN)


def _member(project: Project, name: str, role: str) -> Actor:
    """A member without a password, so that nobody can sign in as them."""
    user = users.get_or_create(name)
    users.grant_at_least(user=user, project=project, role=role)
    return Actor(user, project, role)


def _record_baseline(engineer: Actor, lead: Actor) -> None:
    baseline_skills = [skill for skill in SKILLS.values() if skill.name != UNREGISTERED_SKILL]
    for index, skill in enumerate(baseline_skills):
        registration.register(actor=lead, manifest=_manifest(skill, skill.first))
        launch_date = clock.now().date() - timedelta(weeks=2 * (len(baseline_skills) - index))
        skills.update_details(actor=lead, name=skill.name, details=Details(launch_date=launch_date))
    baseline.record(actor=lead, live=[baseline.LiveVersion(skill.name) for skill in baseline_skills])
    ratings = {rating.entry.skill.name: rating.risk for rating in first_ratings.waiting(engineer)}
    first_ratings.confirm(actor=engineer, ratings=ratings)
    groups.set_members(actor=lead, name=INTERNAL_GROUP, members=INTERNAL_USERS)


def _roll_out_bad_coupon(engineer: Actor, lead: Actor, story: Story) -> None:
    with clock.at(story.bad_coupon.start - HOUR):
        request = _request(engineer, "coupon_issue")
        step = Step(Stage.PERCENT, COUPON_PERCENT)
        change = control.roll_out(request, version="1.3.0", step=step).change
    assert change
    with clock.at(story.bad_coupon.start):
        change_requests.approve(actor=lead, change_id=change.pk, comment="Marketing has agreed to the budget")
    with clock.at(story.bad_coupon.end):
        scheduler.check(skills.named(lead.project, "coupon_issue"))  # the guard, which rolls it back


def _roll_out_search(engineer: Actor, start: datetime) -> None:
    percents = [Step(Stage.PERCENT, SEARCH_PERCENT), Step(Stage.PERCENT, 50)]
    plan = [Step(Stage.WHITELIST), *percents, Step(Stage.FULL)]
    with clock.at(start - 2 * SEARCH_STAGE):
        request = _request(engineer, "product_search")
        audience = Audience(SEARCH_WHITELIST)
        control.roll_out(request, version="2.0.0", step=Step(Stage.INTERNAL), audience=audience, plan=plan)
    for moment in (start - SEARCH_STAGE, start):
        with clock.at(moment):
            control.advance(ActionRequest(engineer, "product_search"))


def _register(actor: Actor, name: str) -> ActionRequest:
    skill = SKILLS[name]
    assert skill.second
    registration.register(actor=actor, manifest=_manifest(skill, skill.second), reason=REASONS[name])
    return _request(actor, name)


def _request(actor: Actor, name: str) -> ActionRequest:
    return ActionRequest(actor, name, REASONS[name])


def _manifest(skill: catalogue.Skill, version: catalogue.Version) -> Manifest:
    return Manifest(
        name=skill.name,
        declared_version=version.number,
        source=f"skills/{skill.name}/skill.yaml",
        behaviour=Behaviour(
            description=version.description,
            risk=skill.risk,
            parameters=version.parameters,
            endpoint=skill.name.replace("_", "."),
            timeout_ms=version.timeout_ms,
            idempotency=skill.idempotency,
            retry_on_timeout=skill.retry_on_timeout,
            depends_on=tuple(name for name in skill.depends_on if name != UNDECLARED_DEPENDENCY),
        ),
        details=Details(display_name=skill.display_name, owner=skill.owner, systems=list(skill.systems)),
    )
