"""Giving verdicts, undoing them, and making cases of them."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core import ids
from skillops.core.errors import Conflict, InvalidRequest, NotFound
from skillops.evals import case_fields, cases, runs
from skillops.evals.case_masking import CaseMasker
from skillops.evals.models import Case
from skillops.masking.models import Remasking
from skillops.review import answers
from skillops.review.answers import Answer, Kind
from skillops.review.models import CaseVerdict, Verdict
from skillops.suspects import choices
from skillops.suspects.models import Choice, Suspect
from skillops.suspects.weeks import Week

Call = tuple[str, str]  # trace id and span id

MAX_CALLS = 1000
# A case that still fails after this long is asked about again.
CASE_RESTS = timedelta(days=7)
COPIED = [field.name for field in Choice._meta.fields]


@dataclass(frozen=True)
class Batch:
    """What one action recorded. Its first verdict stands for the rest."""

    first: Verdict | CaseVerdict
    calls: int

    @property
    def case(self) -> Case | None:
        if isinstance(self.first, CaseVerdict):
            return self.first.case
        first = self.first
        # The request may have been a case already, which the verdict then confirmed or corrected.
        alike = first.project.cases.filter(request=first.request.strip(), expected_skill=first.expected_skill)
        return _made_from(first) or next((case for case in alike if case.history == first.history), None)


def _made_from(verdict: Verdict) -> Case | None:
    made = {"contributions__batch": verdict.batch, "contributions__trace_id": verdict.trace_id}
    return verdict.project.cases.filter(**made).first()


def standing(project: Project, week: Week | None = None) -> QuerySet[Verdict]:
    found = project.verdicts.filter(undone_at=None)
    return found.filter(start_us__gte=week.start_us, start_us__lt=week.end_us) if week else found


def on_cases(project: Project) -> QuerySet[CaseVerdict]:
    return project.case_verdicts.filter(undone_at=None, at__gt=clock.now() - CASE_RESTS)


def named(project: Project, batch: str) -> Batch:
    if batch.isalnum():
        given = standing(project).filter(batch=batch)
        if first := given.first() or project.case_verdicts.filter(batch=batch, undone_at=None).first():
            return Batch(first, given.count())
    raise NotFound(_("There is no such verdict, or it has been undone."))


def give(
    *, actor: Actor, calls: Sequence[Call], answer: Answer, sample: bool = False, make_case: bool = False
) -> Batch:
    """One verdict for all of `calls`, or for none. Expected params and the case belong to the first.

    `sample` says that the call is judged because it is in the random sample.
    """
    actor.require(Right.EDIT)
    project = actor.project
    calls = list(dict.fromkeys((ids.canonical(trace), ids.canonical(span)) for trace, span in calls))
    if not 0 < len(calls) <= MAX_CALLS:
        raise InvalidRequest(_("A verdict covers 1 to %(most)d calls.") % {"most": MAX_CALLS}, field="calls")
    suspects = Suspect.objects.filter(scan__project=project, trace_id__in={trace for trace, _span in calls})
    scanned = {(one.trace_id, one.span_id): one for one in suspects.order_by("sampled", "id")}
    shared = {"project": project, "by": actor.user, "batch": uuid.uuid4().hex, "at": clock.now()}
    judged, rows = _choices(project, calls, scanned), []
    answer = _masked(project, answer, judged[0])
    for choice in judged:
        expected = answer.expected(choice["skill"])
        said = {"kind": answer.kind, "expected_skill": expected, "cause": answer.cause, "note": answer.note}
        rows.append(Verdict(**choice, **shared, **said))
    first, suspect = rows[0], scanned.get(calls[0])
    first.expected_params = answer.params(first.expected_skill)
    answers.require_known(project, first.expected_skill, [first.skill, *first.candidates])
    # A sampled call that also ranks as a suspect may have been picked for looking wrong.
    first.sampled = len(rows) == 1 and bool(suspect and suspect.sampled and (sample or not suspect.rank))
    with transaction.atomic():
        projects.lock(project)
        wanted = set(calls)
        for earlier in standing(project).filter(trace_id__in={trace for trace, _span in calls}):
            if (earlier.trace_id, earlier.span_id) in wanted:
                raise _taken(earlier)
        Verdict.objects.bulk_create(rows)
        if make_case:
            cases.from_verdict(actor=actor, verdict=first)
    return Batch(first, len(rows))


def _masked(project: Project, answer: Answer, choice: Mapping[str, Any]) -> Answer:
    if answer.note:
        Remasking.objects.create(project=project)  # it may name someone whom the trace has masked
    typed = {"note": answer.note, "expected_params": answer.expected_params}
    question = case_fields.from_traffic(choice, "")
    return replace(answer, **CaseMasker(project.id).fields(typed, question))


def _choices(project: Project, calls: list[Call], scanned: dict[Call, Suspect]) -> list[dict[str, Any]]:
    """A scan's copy serves even when the trace has expired."""
    found = {call: audit.snapshot(suspect, COPIED) for call, suspect in scanned.items()}
    for one in choices.several(project, [call for call in calls if call not in scanned]):
        found[one["trace_id"], one["span_id"]] = one
    # `choices.of` words the refusal of a call that does not exist.
    read = (found.get(call) or choices.of(project, *call) for call in calls)
    return [{name: one[name] for name in COPIED} for one in read]


def _taken(earlier: Verdict | CaseVerdict) -> Conflict:
    return Conflict(
        _("%(name)s judged this first: %(verdict)s. Undo that verdict to give another.")
        % {"name": earlier.by, "verdict": words(earlier)}
    )


def words(verdict: Verdict | CaseVerdict) -> str:
    if verdict.kind == Kind.WRONG_SKILL:
        return _("Should have been %(skill)s") % {"skill": verdict.expected_skill}
    return str(Kind(verdict.kind).label)


@transaction.atomic
def give_on_case(*, actor: Actor, case_id: int, answer: Answer) -> Batch:
    """Judge what the router chose for a failing case. An answer other than the case's corrects the case."""
    actor.require(Right.EDIT)
    project = projects.lock(actor.project)
    if earlier := on_cases(project).filter(case_id=case_id).first():
        raise _taken(earlier)
    failing = {case.pk: (case, chosen) for case, chosen in runs.failing_cases(project)}
    if case_id not in failing:
        raise NotFound(_("That case is not failing."), field="case_id")
    case, chosen = failing[case_id]
    answer = _masked(project, answer, vars(case))
    expected = answer.expected(chosen)
    answers.require_known(project, expected, [chosen, case.expected_skill, *case.candidates])
    # Judged correct, the router's params are right, so those that it failed on are not.
    keeps_params = expected == case.expected_skill and answer.kind != Kind.CORRECT
    label = {
        "expected_skill": expected,
        "expected_params": answer.params(expected) or (case.expected_params if keeps_params else ""),
        "negative_for": "" if case.negative_for == expected else case.negative_for,
    }
    corrected, batch = audit.changes(audit.snapshot(case, label), label), uuid.uuid4().hex
    cases.correct(actor, case, label, batch)
    verdict = project.case_verdicts.create(
        case_id=case_id,
        skill=chosen,
        kind=answer.kind,
        expected_skill=expected,
        corrected=corrected,
        cause=answer.cause or (Verdict.Cause.LABEL if corrected else ""),
        note=answer.note,
        batch=batch,
        by=actor.user,
    )
    return Batch(verdict, 0)


@transaction.atomic
def undo(*, actor: Actor, batch: str) -> None:
    """Also takes back what the verdict added to cases."""
    actor.require(Right.EDIT)
    project = projects.lock(actor.project)
    given = named(project, batch)
    first = given.first
    cases.undo_verdict(actor=actor, batch=batch)
    rows = project.case_verdicts if isinstance(first, CaseVerdict) else project.verdicts
    rows.filter(batch=batch).update(undone_at=clock.now())
    audit.record(
        project=project,
        by=actor.user,
        action="verdict.undone",
        subject=f"verdict:{batch}",
        details={"kind": first.kind, "given_by": str(first.by), "calls": given.calls},
    )


@transaction.atomic
def make_case(*, actor: Actor, batch: str) -> Case:
    actor.require(Right.EDIT)
    given = named(projects.lock(actor.project), batch)
    if isinstance(given.first, CaseVerdict):
        return given.first.case
    return _made_from(given.first) or cases.from_verdict(actor=actor, verdict=given.first)


def latest_of(actor: Actor, week: Week, within: timedelta) -> Batch | None:
    own = (
        found.filter(by=actor.user, at__gt=clock.now() - within).order_by("at", "id").last()
        for found in (standing(actor.project, week), on_cases(actor.project))
    )
    last = max(filter(None, own), key=lambda verdict: verdict.at, default=None)
    return named(actor.project, last.batch) if last else None
