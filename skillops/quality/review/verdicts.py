"""Giving verdicts, undoing them, and making cases of them."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from skillops.definitions import names
from skillops.masking.models import Remasking
from skillops.quality.evals import case_fields, cases, runs
from skillops.quality.evals.case_fields import CaseMasker
from skillops.quality.evals.models import Case
from skillops.quality.review.models import CaseVerdict, ReviewAudit, Verdict
from skillops.quality.suspects import choices
from skillops.quality.suspects.models import CallId, Choice, Suspect
from skillops.quality.suspects.weeks import Week

Kind = Verdict.Kind

MAX_CALLS = 1000  # that one batch of verdicts may cover
# A judged case that still fails after this long returns to the review queue.
CASE_REVIEW_INTERVAL = timedelta(days=7)
CHOICE_FIELDS = [field.name for field in Choice._meta.fields]


@dataclass(frozen=True)
class VerdictInput:
    """What a member says about a choice, before it is checked against that choice."""

    kind: str
    expected_skill: str = ""  # only for `wrong_skill`
    expected_params: str = ""  # JSON text
    cause: str = ""  # why the choice was wrong: a `Verdict.Cause`
    note: str = ""

    def expected(self, chosen: str) -> str:
        """The skill that should have been called. Refuses an answer that does not fit the `chosen` skill."""
        field = "expected_skill"
        if self.kind == Kind.WRONG_SKILL:
            if not self.expected_skill:
                raise InvalidRequest(_("Name the skill that should have been called."), field=field)
            if self.expected_skill == chosen:
                message = _("%(skill)s is the skill that was called. Name another, or judge it correct.")
                raise InvalidRequest(message % {"skill": chosen}, field=field)
            return self.expected_skill
        if not chosen and self.kind != Kind.CORRECT:
            message = _("No skill was called here. Judge that correct, or name a skill.")
            raise InvalidRequest(message, field="kind")
        expected = "" if self.kind == Kind.NO_SKILL else chosen
        if self.expected_skill not in ("", expected):
            raise InvalidRequest(_("Only the verdict wrong_skill names another skill."), field=field)
        return expected

    def params(self, expected: str) -> str:
        """The expected params, in the form that a case stores."""
        if (text := case_fields.clean_params(self.expected_params)) and not expected:
            message = _("Where no skill is expected, no params are either.")
            raise InvalidRequest(message, field="expected_params")
        return text


@dataclass(frozen=True)
class VerdictBatch:
    """The verdicts that one action gave to a group of calls. They share the id `Verdict.batch`."""

    first: Verdict | CaseVerdict  # stands for all of them
    calls: int  # how many calls were judged; 0 for a verdict on a case

    @property
    def case(self) -> Case | None:
        if isinstance(self.first, CaseVerdict):
            return self.first.case
        first = self.first
        # The request may have been a case already, which the verdict then confirmed or corrected.
        twins = first.project.cases.filter(request=first.request.strip(), expected_skill=first.expected_skill)
        return _case_made_from(first) or next((case for case in twins if case.history == first.history), None)


def _case_made_from(verdict: Verdict) -> Case | None:
    """The case that this verdict created or added to, if any."""
    lookup = {"contributions__batch": verdict.batch, "contributions__trace_id": verdict.trace_id}
    return verdict.project.cases.filter(**lookup).first()


def active(project: Project, week: Week | None = None) -> QuerySet[Verdict]:
    """The verdicts that have not been undone."""
    rows = project.verdicts.filter(undone_at=None)
    return rows.filter(start_us__gte=week.start_us, start_us__lt=week.end_us) if week else rows


def recent_on_cases(project: Project) -> QuerySet[CaseVerdict]:
    return project.case_verdicts.filter(undone_at=None, at__gt=clock.now() - CASE_REVIEW_INTERVAL)


def get_batch(project: Project, batch: str) -> VerdictBatch:
    if batch.isalnum():
        rows = active(project).filter(batch=batch)
        if first := rows.first() or project.case_verdicts.filter(batch=batch, undone_at=None).first():
            return VerdictBatch(first, rows.count())
    raise NotFound(_("There is no such verdict, or it has been undone."))


def give(
    *,
    actor: Actor,
    calls: Sequence[CallId],
    answer: VerdictInput,
    sample: bool = False,
    make_case: bool = False,
) -> VerdictBatch:
    """Judge all of `calls` alike, atomically. Expected params and `make_case` apply only to the first.

    `sample` says that the call is being judged as part of the random sample.
    """
    actor.require(Right.EDIT)
    project = actor.project
    calls = list(dict.fromkeys((ids.canonical(trace), ids.canonical(span)) for trace, span in calls))
    if not 0 < len(calls) <= MAX_CALLS:
        raise InvalidRequest(_("A verdict covers 1 to %(most)d calls.") % {"most": MAX_CALLS}, field="calls")
    trace_ids = {trace for trace, _span in calls}
    suspects = Suspect.objects.filter(scan__project=project, trace_id__in=trace_ids)
    scanned = {suspect.call_id: suspect for suspect in suspects.order_by("sampled", "id")}
    batch_fields = {"project": project, "by": actor.user, "batch": uuid.uuid4().hex, "at": clock.now()}
    call_fields, rows = _load_choices(project, calls, scanned), []
    answer = _mask_input(project, answer, call_fields[0])
    for choice in call_fields:
        expected = answer.expected(choice["skill"])
        fields = {"kind": answer.kind, "expected_skill": expected, "cause": answer.cause, "note": answer.note}
        rows.append(Verdict(**choice, **batch_fields, **fields))
    first, suspect = rows[0], scanned.get(calls[0])
    first.expected_params = answer.params(first.expected_skill)
    cases.require_known_skill(project, first.expected_skill, [first.skill, *first.candidates])
    # A sampled call that also ranks as a suspect may have been picked for looking wrong.
    first.sampled = len(rows) == 1 and bool(suspect and suspect.sampled and (sample or not suspect.rank))
    with transaction.atomic():
        projects.lock(project)
        for earlier in active(project).filter(trace_id__in=trace_ids):
            if earlier.call_id in calls:
                raise _already_judged(earlier)
        Verdict.objects.bulk_create(rows)
        if make_case:
            _to_case(actor, first)
    return VerdictBatch(first, len(rows))


def _mask_input(project: Project, answer: VerdictInput, choice: Mapping[str, Any]) -> VerdictInput:
    if answer.note:
        Remasking.objects.create(project=project)  # queues masking the note as its trace is masked
    free_text = {"note": answer.note, "expected_params": answer.expected_params}
    question = case_fields.from_choice(choice, expected_skill="")
    return replace(answer, **CaseMasker(project.id).fields(free_text, question))


def _load_choices(project: Project, calls: list[CallId], scanned: dict[CallId, Suspect]) -> list[dict]:
    """Each call's fields, from a scan's copy if there is one, since its trace may have expired."""
    by_call = {call: audit.snapshot(suspect, CHOICE_FIELDS) for call, suspect in scanned.items()}
    for choice in choices.find(project, [call for call in calls if call not in scanned]):
        by_call[choice["trace_id"], choice["span_id"]] = choice
    # `choices.get` raises the error for a call that does not exist.
    return [by_call.get(call) or choices.get(project, *call) for call in calls]


def _already_judged(earlier: Verdict | CaseVerdict) -> Conflict:
    message = _("%(name)s judged this first: %(verdict)s. Undo that verdict to give another.")
    return Conflict(message % {"name": earlier.by, "verdict": describe(earlier)})


def describe(verdict: Verdict | CaseVerdict) -> str:
    if verdict.kind == Kind.WRONG_SKILL:
        return _("Should have been %(skill)s") % {"skill": verdict.expected_skill}
    return str(Kind(verdict.kind).label)


@transaction.atomic
def give_on_case(*, actor: Actor, case_id: int, answer: VerdictInput) -> VerdictBatch:
    """Judge the router's choice for a failing case. If the answer differs, the case is corrected."""
    project = cases.lock_for_edit(actor)
    if earlier := recent_on_cases(project).filter(case_id=case_id).first():
        raise _already_judged(earlier)
    failing_by_id = {case.pk: (case, chosen) for case, chosen in runs.failing_cases(project)}
    if case_id not in failing_by_id:
        raise NotFound(_("That case is not failing."), field="case_id")
    case, chosen = failing_by_id[case_id]
    answer = _mask_input(project, answer, vars(case))
    expected = answer.expected(chosen)
    cases.require_known_skill(project, expected, [chosen, case.expected_skill, *case.candidates])
    # "Correct" says that the router's params were right, so the case's differing params are dropped.
    keeps_params = expected == case.expected_skill and answer.kind != Kind.CORRECT
    new_answer = {
        "expected_skill": expected,
        "expected_params": answer.params(expected) or (case.expected_params if keeps_params else ""),
        "negative_for": "" if case.negative_for == expected else case.negative_for,
    }
    corrected, batch = audit.changes(audit.snapshot(case, new_answer), new_answer), uuid.uuid4().hex
    cases.correct(actor, case, new_answer, batch)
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
    return VerdictBatch(verdict, calls=0)


@transaction.atomic
def undo(*, actor: Actor, batch: str) -> None:
    """Undo a batch of verdicts, and take back what it added to cases."""
    project = cases.lock_for_edit(actor)
    verdict_batch = get_batch(project, batch)
    first = verdict_batch.first
    cases.undo_verdict(actor, batch)
    rows = project.case_verdicts if isinstance(first, CaseVerdict) else project.verdicts
    rows.filter(batch=batch).update(undone_at=clock.now())
    details = {"kind": first.kind, "given_by": str(first.by), "calls": verdict_batch.calls}
    audit.record(project, actor.user, ReviewAudit.VERDICT_UNDONE, f"verdict:{batch}", details)


@transaction.atomic
def make_case(*, actor: Actor, batch: str) -> Case:
    verdict_batch = get_batch(cases.lock_for_edit(actor), batch)
    if isinstance(verdict_batch.first, CaseVerdict):
        return verdict_batch.first.case
    return _case_made_from(verdict_batch.first) or _to_case(actor, verdict_batch.first)


def _to_case(actor: Actor, verdict: Verdict) -> Case:
    if not verdict.request.strip():
        raise InvalidRequest(_("The request of this call was not recorded, so it cannot become a case."))
    fields = case_fields.from_choice(vars(verdict), verdict.expected_skill)
    fields["note"] = verdict.note[: case_fields.MAX_CHARACTERS]
    if verdict.skill != verdict.expected_skill and names.is_valid(verdict.skill):
        fields["negative_for"] = verdict.skill  # the skill that must not be chosen
    with suppress(InvalidRequest):  # recorded params may have been cut or redacted
        if verdict.expected_skill:
            fields["expected_params"] = case_fields.clean_params(verdict.expected_params)
    return cases.add_or_correct(actor, fields, batch=verdict.batch, verdict_id=verdict.pk)


def latest_batch_of(actor: Actor, week: Week, within: timedelta) -> VerdictBatch | None:
    """The actor's last batch of verdicts, if it was given `within` this time."""
    latest_of_each = (
        rows.filter(by=actor.user, at__gt=clock.now() - within).order_by("at", "id").last()
        for rows in (active(actor.project, week), recent_on_cases(actor.project))
    )
    last = max(filter(None, latest_of_each), key=lambda verdict: verdict.at, default=None)
    return get_batch(actor.project, last.batch) if last else None
