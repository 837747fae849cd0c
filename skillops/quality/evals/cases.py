"""Finding and changing a project's cases. Every change is audited, since it can unblock a rollout.

Every change is also recorded as a contribution, so that an undo or an erasure can take back just that part.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core import times
from skillops.core.errors import Conflict, InvalidRequest, NotFound, TooLarge
from skillops.masking.models import Remasking
from skillops.quality.evals import case_fields, contributions
from skillops.quality.evals.case_fields import ANSWER_FIELDS, FIELDS, CaseMasker
from skillops.quality.evals.models import Case, Contribution, EvalAudit
from skillops.quality.suspects.models import Suspect
from skillops.telemetry.queries import metrics
from skillops.telemetry.scope import Scope

MAX_CASES = 10_000
# The audit log quotes these fields. It only names the other fields, which may hold an end user's words.
AUDITED_FIELDS = ("expected_skill", "negative_for")
SKILL_AND_PARAMS = {"expected_skill", "expected_params"}
_FILTER_BY_KIND = {  # a positive case expects a skill, and a negative case names a skill to avoid
    "": Q(),
    "positive": ~Q(expected_skill=""),
    "negative": ~Q(negative_for=""),
    "none": Q(expected_skill=""),
}


def get(project: Project, case_id: int) -> Case:
    if case := project.cases.filter(pk=case_id).first():
        return case
    raise NotFound(_("There is no case %d. It may have been deleted.") % case_id)


@transaction.atomic
def add(*, actor: Actor, batch: str = "", **values: Any) -> Case:
    """Add a case from `case_fields.FIELDS`. An exact repeat returns the existing case.

    The same question with another answer is a conflict. `batch` is a `Verdict.batch`, for undoing this later.
    """
    lock_for_edit(actor)
    fields = case_fields.validate(CaseMasker(actor.project.id).fields(values))
    if same_case := _with_same_question(actor.project, fields):
        if any(getattr(same_case, name) != fields[name] for name in ANSWER_FIELDS):
            raise _duplicate_error(same_case)
        _add_contribution(same_case, contributions.new_origin(same_case, fields, values, batch))
        return same_case
    require_capacity(actor.project, 1)
    case = actor.project.cases.create(**fields, digest=case_fields.digest(fields), created_by=actor.user)
    contributions.new_origin(case, fields, values, batch).save()
    _audit(actor, case, EvalAudit.CASE_ADDED, audit.snapshot(case, AUDITED_FIELDS))
    return case


@transaction.atomic
def update(*, actor: Actor, case_id: int, base: Mapping[str, Any] | None = None, **values: Any) -> Case:
    """Edit a case. With `base`, the case as the editor read it, other members' changes are kept."""
    lock_for_edit(actor)
    case = get(actor.project, case_id)
    before = audit.snapshot(case, FIELDS)
    edits = values if base is None else _own_edits(case, base, values)
    if changed := revise(actor, case, CaseMasker(actor.project.id).fields(edits, before)):
        contributions.record_edit(case, changed)
    if "trace_id" in changed or "user_id" in changed:
        contributions.update_origin_ids(case, before)
    return case


def _own_edits(case: Case, base: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that this editor changed. Refuses if another member has changed them differently."""
    current, old = audit.snapshot(case, FIELDS), _as_read(case, base)
    new = case_fields.clean(old | dict(values))
    edits = {name: value for name, value in new.items() if value != old[name]}
    clashes = [name for name in with_linked_fields(edits) if current[name] not in (old[name], new[name])]
    _refuse_if_changed(case, clashes)
    return edits


def with_linked_fields(changed: Collection[str]) -> set[str]:
    """The changed fields, with both skill and params if either changed: params belong to one skill."""
    return {*changed, *(SKILL_AND_PARAMS if SKILL_AND_PARAMS.intersection(changed) else ())}


def _as_read(case: Case, base: Mapping[str, Any]) -> dict[str, Any]:
    return case_fields.clean(audit.snapshot(case, FIELDS) | dict(base))


def _refuse_if_changed(case: Case, fields: Collection[str]) -> None:
    if not (changed := [name for name in FIELDS if name in fields]):
        return
    values = "; ".join(f"{name}: {case_fields.json_line(getattr(case, name))[:200]}" for name in changed)
    message = _(
        "Someone changed this case after you opened it, so nothing was saved. It now has %s. "
        "Copy what you typed, and open the case again."
    )
    raise Conflict(message % values, field=changed[0])


@transaction.atomic
def remove(*, actor: Actor, case_id: int, base: Mapping[str, Any] | None = None, reason: str = "") -> None:
    """Delete a case. With `base`, refuses if the case has changed since it was read."""
    lock_for_edit(actor)
    case = get(actor.project, case_id)
    _refuse_if_changed(case, audit.changes(_as_read(case, base or {}), audit.snapshot(case, FIELDS)))
    _audit(actor, case, EvalAudit.CASE_DELETED, audit.snapshot(case, AUDITED_FIELDS), reason)
    case.delete()


def add_or_correct(actor: Actor, values: Mapping[str, Any], *, batch: str, verdict_id: int) -> Case:
    """Add the case that a verdict states, or correct the answer of a case with the same question."""
    fields = case_fields.validate(values)
    if not (same_case := _with_same_question(actor.project, fields)):
        return add(actor=actor, batch=batch, **values)
    origin = contributions.new_origin(same_case, fields, values, batch)  # records who brought the request
    cleared = {} if same_case.expected_skill == values["expected_skill"] else dict.fromkeys(ANSWER_FIELDS, "")
    revise(actor, same_case, cleared | origin.answer, verdict=verdict_id)
    _add_contribution(same_case, origin)
    return same_case


def correct(actor: Actor, case: Case, answer: Mapping[str, Any], batch: str) -> None:
    """Change the case's answer. Undoing the verdicts with the id `batch` restores the old answer."""
    if revise(actor, case, answer):
        case.contributions.create(batch=batch, answer=audit.snapshot(case, ANSWER_FIELDS))


def undo_verdict(actor: Actor, batch: str) -> None:
    """Take back what these verdicts added to cases. A case with other contributions is kept."""
    for case in actor.project.cases.filter(contributions__batch=batch).distinct():
        case.contributions.filter(batch=batch).update(undone=True)
        if case.contributions.filter(undone=False).exists():
            fields = contributions.rebuild_fields(case, list(case.contributions.all()))
            revise(actor, case, fields, undone=batch)
        else:
            details = audit.snapshot(case, AUDITED_FIELDS) | {"undone": batch}
            _audit(actor, case, EvalAudit.CASE_DELETED, details)
            case.delete()


def lock_for_edit(actor: Actor) -> Project:
    """Call this, in a transaction, before `add_or_correct`, `correct`, `undo_verdict` or `revise`."""
    actor.require(Right.EDIT)
    return projects.lock(actor.project)


def require_capacity(project: Project, new_cases: int) -> None:
    if new_cases and project.cases.count() + new_cases > MAX_CASES:
        raise TooLarge(_("A project holds at most %d cases. Delete some first.") % MAX_CASES)


def revise(actor: Actor, case: Case, values: Mapping[str, Any], **audit_details: object) -> list[str]:
    """Save and audit a change, and return the fields that changed. The caller records the contribution."""
    before = audit.snapshot(case, FIELDS)
    fields = case_fields.validate(before | dict(values))
    if not (changes := audit.changes(before, fields)):
        return []
    if (duplicate := _with_same_question(actor.project, fields)) and duplicate != case:
        raise _duplicate_error(duplicate)
    for name, value in fields.items():
        setattr(case, name, value)
    case.digest = case_fields.digest(fields)
    case.save()
    details = {name: changes[name] for name in AUDITED_FIELDS if name in changes}
    if edited_fields := [name for name in changes if name not in AUDITED_FIELDS]:
        details["edited"] = edited_fields
    _audit(actor, case, EvalAudit.CASE_CHANGED, details | audit_details)
    return list(changes)


def _add_contribution(case: Case, origin: Contribution) -> None:
    if contribution := contributions.for_duplicate(origin, list(case.contributions.all())):
        contribution.save()


def _with_same_question(project: Project, fields: Mapping[str, Any]) -> Case | None:
    """The case with this request, history and candidates, which together are a case's question."""
    return project.cases.filter(digest=case_fields.digest(fields)).first()


def _duplicate_error(case: Case) -> Conflict:
    return Conflict(_("This request is already case %d. Edit that one.") % case.pk, field="request")


def _audit(actor: Actor, case: Case, action: str, details: Mapping[str, Any], reason: str = "") -> None:
    if case.trace_id:
        Remasking.objects.create(project=actor.project)  # queues masking the case as its trace is masked
    audit.record(actor.project, actor.user, action, f"case:{case.pk}", details, reason)


@dataclass(frozen=True)
class SkillCaseCounts:
    skill: str
    registered: bool
    positive: int
    negative: int


def counts_by_skill(project: Project) -> list[SkillCaseCounts]:
    """The number of positive and negative cases of each skill that is registered or that a case names."""
    answers = list(project.cases.values_list("expected_skill", "negative_for"))
    positive, negative = (Counter(answer[side] for answer in answers) for side in (0, 1))
    registered = set(project.skills.values_list("name", flat=True))
    skills = sorted({*registered, *positive, *negative} - {""})
    return [SkillCaseCounts(skill, skill in registered, positive[skill], negative[skill]) for skill in skills]


def search(project: Project, *, skill: str = "", kind: str = "", q: str = "") -> QuerySet[Case]:
    """The matching cases, newest first. `kind` is "positive", "negative" or "none" (no skill expected)."""
    if kind not in _FILTER_BY_KIND:
        raise InvalidRequest(_("The kind of a case is positive, negative or none."), field="kind")
    if "\0" in skill + q:
        raise InvalidRequest(_("%s holds a NUL character.") % ("q" if "\0" in q else "skill"))
    rows = project.cases.filter(_FILTER_BY_KIND[kind]).select_related("created_by").order_by("-id")
    if skill:
        sides = {"positive": Q(expected_skill=skill), "negative": Q(negative_for=skill)}
        rows = rows.filter(sides.get(kind, sides["positive"] | sides["negative"]))
    return rows.filter(Q(request__icontains=q) | Q(note__icontains=q)) if q else rows


RECENT_TRAFFIC_US = 35 * times.DAY


def known_skills(project: Project, also: Iterable[str] = ()) -> list[str]:
    """Skills that are registered or that a scan has seen, since a team may review without a registry."""
    pairs = Suspect.objects.filter(scan__project=project).order_by().values_list("skill", "suggested_skill")
    names = {name for pair in pairs.distinct() for name in pair}
    return sorted({*project.skills.values_list("name", flat=True), *names, *also} - {""})


def require_known_skill(project: Project, name: str, also: Iterable[str]) -> None:
    """Refuse an unknown skill. A misspelt name would become a case that no router can pass."""
    if not name or name in (names := known_skills(project, also)):
        return
    # Traffic is checked last, so that most verdicts need no ClickHouse query.
    recent = Scope(project.id, times.now_us() - RECENT_TRAFFIC_US, times.now_us())
    if name in (in_traffic := metrics.by_skill(recent, ["calls"])):
        return
    if closest := get_close_matches(name, [*names, *in_traffic], 1):
        text = _("There is no skill named %(name)s. Did you mean %(meant)s?")
        text %= {"name": name, "meant": closest[0]}
    else:
        text = _("There is no skill named %(name)s. Register it first.") % {"name": name}
    raise InvalidRequest(text, field="expected_skill")
