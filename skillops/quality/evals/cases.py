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
# The audit log quotes these and only names the other fields, which may hold an end user's words.
AUDITED_FIELDS = ("expected_skill", "negative_for")
SKILL_AND_PARAMS = {"expected_skill", "expected_params"}
KINDS = {
    "": Q(),
    "positive": ~Q(expected_skill=""),
    "negative": ~Q(negative_for=""),
    "none": Q(expected_skill=""),
}


def get(project: Project, case_id: int) -> Case:
    if found := project.cases.filter(pk=case_id).first():
        return found
    raise NotFound(_("There is no case %d. It may have been deleted.") % case_id)


@transaction.atomic
def add(*, actor: Actor, batch: str = "", **given: Any) -> Case:
    """Add a case from `case_fields.FIELDS`. An exact repeat returns the existing case.

    The same question with another answer is a conflict. Undoing the verdict `batch` removes what this adds.
    """
    lock_for_edit(actor)
    fields = case_fields.validate(CaseMasker(actor.project.id).fields(given))
    if known := _with_same_question(actor.project, fields):
        if any(getattr(known, name) != fields[name] for name in ANSWER_FIELDS):
            raise _duplicate_error(known)
        _add_contribution(known, contributions.new_origin(known, fields, given, batch))
        return known
    require_capacity(actor.project, 1)
    case = actor.project.cases.create(**fields, digest=case_fields.digest(fields), created_by=actor.user)
    contributions.new_origin(case, fields, given, batch).save()
    _audit(actor, case, EvalAudit.CASE_ADDED, audit.snapshot(case, AUDITED_FIELDS))
    return case


@transaction.atomic
def update(*, actor: Actor, case_id: int, base: Mapping[str, Any] | None = None, **given: Any) -> Case:
    """Edit a case. `base` is the case as the editor read it; with it, others' changes since are kept."""
    lock_for_edit(actor)
    case = get(actor.project, case_id)
    before = audit.snapshot(case, FIELDS)
    edits = given if base is None else _own_edits(case, base, given)
    if changed := revise(actor, case, CaseMasker(actor.project.id).fields(edits, before)):
        contributions.record_edit(case, changed)
    if "trace_id" in changed or "user_id" in changed:
        contributions.update_origin_ids(case, before)
    return case


def _own_edits(case: Case, base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that this editor changed. Refuses if someone has changed the same ones in another way."""
    current, read = audit.snapshot(case, FIELDS), _as_read(case, base)
    wanted = case_fields.clean(read | dict(given))
    edits = {name: value for name, value in wanted.items() if value != read[name]}
    clashes = [name for name in with_linked_fields(edits) if current[name] not in (read[name], wanted[name])]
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


def add_or_correct(actor: Actor, given: Mapping[str, Any], *, batch: str, verdict_id: int) -> Case:
    """Add the case that a verdict states. If its request is a case already, correct that one's answer."""
    fields = case_fields.validate(given)
    if not (known := _with_same_question(actor.project, fields)):
        return add(actor=actor, batch=batch, **given)
    new = contributions.new_origin(known, fields, given, batch)
    cleared = {} if known.expected_skill == given["expected_skill"] else dict.fromkeys(ANSWER_FIELDS, "")
    revise(actor, known, cleared | new.answer, verdict=verdict_id)
    _add_contribution(known, new)
    return known


def correct(actor: Actor, case: Case, answer: Mapping[str, Any], batch: str) -> None:
    """Change the case's answer until the verdict `batch` is undone."""
    if revise(actor, case, answer):
        case.contributions.create(batch=batch, answer=audit.snapshot(case, ANSWER_FIELDS))


def undo_verdict(actor: Actor, batch: str) -> None:
    """Take back what the verdict added to cases. A case that others also made or edited stays."""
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


def require_capacity(project: Project, more: int) -> None:
    if more and project.cases.count() + more > MAX_CASES:
        raise TooLarge(_("A project holds at most %d cases. Delete some first.") % MAX_CASES)


def revise(actor: Actor, case: Case, given: Mapping[str, Any], **cause: object) -> list[str]:
    """Save and audit a change, and return the fields that changed. The caller records the contribution."""
    before = audit.snapshot(case, FIELDS)
    fields = case_fields.validate(before | dict(given))
    if not (changes := audit.changes(before, fields)):
        return []
    if (duplicate := _with_same_question(actor.project, fields)) and duplicate != case:
        raise _duplicate_error(duplicate)
    for name, value in fields.items():
        setattr(case, name, value)
    case.digest = case_fields.digest(fields)
    case.save()
    details = {name: changes[name] for name in AUDITED_FIELDS if name in changes}
    if edited := [name for name in changes if name not in AUDITED_FIELDS]:
        details["edited"] = edited
    _audit(actor, case, EvalAudit.CASE_CHANGED, details | cause)
    return list(changes)


def _add_contribution(case: Case, new: Contribution) -> None:
    if contribution := contributions.for_duplicate(new, list(case.contributions.all())):
        contribution.save()


def _with_same_question(project: Project, fields: Mapping[str, Any]) -> Case | None:
    return project.cases.filter(digest=case_fields.digest(fields)).first()


def _duplicate_error(case: Case) -> Conflict:
    return Conflict(_("This request is already case %d. Edit that one.") % case.pk, field="request")


def _audit(actor: Actor, case: Case, action: str, details: Mapping[str, Any], reason: str = "") -> None:
    if case.trace_id:
        Remasking.objects.create(project=actor.project)  # the case may name someone whom the trace has masked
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
    if kind not in KINDS:
        raise InvalidRequest(_("The kind of a case is positive, negative or none."), field="kind")
    if "\0" in skill + q:
        raise InvalidRequest(_("%s holds a NUL character.") % ("q" if "\0" in q else "skill"))
    found = project.cases.filter(KINDS[kind]).select_related("created_by").order_by("-id")
    if skill:
        sides = {"positive": Q(expected_skill=skill), "negative": Q(negative_for=skill)}
        found = found.filter(sides.get(kind, sides["positive"] | sides["negative"]))
    return found.filter(Q(request__icontains=q) | Q(note__icontains=q)) if q else found


RECENT_TRAFFIC_US = 35 * times.DAY


def known_skills(project: Project, also: Iterable[str] = ()) -> list[str]:
    """The skills that are registered or that a scan has seen: a team may review before it has a registry."""
    seen = Suspect.objects.filter(scan__project=project).order_by().values_list("skill", "suggested_skill")
    names = {name for pair in seen.distinct() for name in pair}
    return sorted({*project.skills.values_list("name", flat=True), *names, *also} - {""})


def require_known_skill(project: Project, name: str, also: Iterable[str]) -> None:
    """Refuse an unknown skill. A misspelt name would become a case that no router can pass."""
    if not name or name in (known := known_skills(project, also)):
        return
    # Asked last, so that most verdicts need no ClickHouse.
    recent = Scope(project.id, times.now_us() - RECENT_TRAFFIC_US, times.now_us())
    if name in (called := metrics.by_skill(recent, ["calls"])):
        return
    if closest := get_close_matches(name, [*known, *called], 1):
        text = _("There is no skill named %(name)s. Did you mean %(meant)s?")
        text %= {"name": name, "meant": closest[0]}
    else:
        text = _("There is no skill named %(name)s. Register it first.") % {"name": name}
    raise InvalidRequest(text, field="expected_skill")
