"""Removing an end user's words from eval cases, and from what runs have made of those."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core import ids
from skillops.quality.evals import case_fields, catalogues, contributions, remote_router
from skillops.quality.evals.cases import AUDITED_FIELDS
from skillops.quality.evals.models import Answer, Case, Contribution, EvalAudit, Outcome, Run
from skillops.retention.end_users import EndUser
from skillops.telemetry.queries import traces

History = list[dict[str, str]]

RECENT_RUNS = 20
BATCH_SIZE = 5000
# The body of a router's refusal, which may repeat the request or a description.
_ROUTER_ERROR_BODY = re.compile(r"(?<=^HTTP \d\d\d): .*", re.DOTALL)


@dataclass
class ErasedCases:
    deleted: int = 0
    changed: set[int] = field(default_factory=set)  # the cases that stay, without what came from the user


def histories_without_user(
    project: Project, is_theirs: Callable[[str], bool], was_in: Callable[[str], bool]
) -> dict[int, History]:
    """By case, the histories that quote the user from a session of theirs, without those turns."""
    found = {}
    origins = Contribution.objects.filter(case__project=project).exclude(trace_id="")
    for key, trace_id, history in origins.values_list("case", "trace_id", "case__history"):
        if (rest := [turn for turn in history if not is_theirs(turn["content"])]) != history:
            turn = traces.load_summary(project.id, trace_id)
            if turn is None or was_in(turn.session_id):  # in doubt, the words go
                found[key] = rest
    return found


def erase(
    project: Project, user: EndUser, batches: Collection[str], histories: Mapping[int, History]
) -> ErasedCases:
    """`batches` are the verdicts that covered a call of the user's. The caller holds the project's lock."""
    everyones = Contribution.objects.filter(case__project=project)
    affected = {
        key
        for key, trace_id, user_id, batch in everyones.values_list("case", "trace_id", "user_id", "batch")
        if user.owns(trace_id, user_id) or batch in batches
    }
    shown = project.cases.values_list("pk", "trace_id", "user_id").filter(contributions=None)
    affected |= {key for key, trace_id, user_id in shown if user.owns(ids.canonical(trace_id), user_id)}
    erased = ErasedCases()
    for key in sorted(affected | histories.keys()):
        # Read only now, since an earlier one may have joined it.
        if not (case := project.cases.filter(pk=key).first()):
            continue
        before = audit.snapshot(case, case_fields.FIELDS)
        remaining, removed = _remove_contributions(case, user, batches)
        if not (any(one.is_origin for one in remaining) and any(not one.undone for one in remaining)):
            case.delete()
            erased.deleted += 1
            continue
        fields = contributions.rebuild_fields(case, remaining) if removed else dict(before)
        fields["history"] = histories.get(case.pk, case.history)
        if (kept := rewrite(case, fields)) != key:
            erased.deleted += 1
            erased.changed.add(kept)
        elif removed or fields != before:
            erased.changed.add(key)
    return erased


def rewrite(case: Case, fields: Mapping[str, Any]) -> int:
    """Returns the id of the case, or of the one that it has joined because they now ask the same."""
    cases, digest = Case.objects.filter(project=case.project_id), case_fields.digest(fields)
    if twin := cases.filter(digest=digest).exclude(pk=case.pk).first():
        _merge(case, twin)
        return twin.pk
    cases.filter(pk=case.pk).update(**fields, digest=digest)
    return case.pk


def _merge(case: Case, twin: Case) -> None:
    """`twin` becomes what it would be if all the sources of both had been its own."""
    project, before = twin.project, audit.snapshot(twin, AUDITED_FIELDS)
    case.contributions.update(case=twin)
    project.case_verdicts.filter(case=case).update(case=twin)
    case.outcomes.exclude(run__outcomes__case=twin).update(case=twin)
    fields = contributions.rebuild_fields(twin, list(twin.contributions.all()))
    project.cases.filter(pk=twin.pk).update(**fields)
    changes = audit.changes(before, {name: fields[name] for name in AUDITED_FIELDS})
    for action, one, details in (
        (EvalAudit.CASE_DELETED, case, audit.snapshot(case, AUDITED_FIELDS) | {"joined": twin.pk}),
        (EvalAudit.CASE_CHANGED, twin, changes | {"joined_by": case.pk}),
    ):
        audit.record(
            project=project, by=audit.SERVER, action=action, subject=f"case:{one.pk}", details=details
        )
    case.delete()


def _remove_contributions(
    case: Case, user: EndUser, batches: Collection[str]
) -> tuple[list[Contribution], bool]:
    """Returns those that remain, and whether anything was removed."""
    remaining, after_theirs, removed = [], False, False
    for one in case.contributions.all():
        if user.owns(one.trace_id, one.user_id):
            one.delete()
            after_theirs = removed = True
            continue
        before = dict(one.answer), one.note
        # An editor had the user's request and params in view, and may have copied from them.
        if after_theirs and not one.is_origin:
            one.note = ""
            if one.answer.get("expected_params"):
                del one.answer["expected_params"]
        if one.batch in batches:  # one note was written for all of the verdict's calls
            one.note = ""
        if (one.answer, one.note) != before:
            one.save()
            removed = True
        remaining.append(one)
    return remaining, removed


def clear_results(project: Project, changed: Collection[int]) -> None:
    """Remove the params and router's messages that may be an erased user's from what is kept about cases.

    `changed` are the cases that lost something. What belonged to the deleted ones went with them.
    """
    for outcome in Outcome.objects.filter(case__in=changed):
        outcome.expected_params = outcome.before["params"] = outcome.after["params"] = ""
        outcome.save()
    for verdict in project.case_verdicts.filter(case__in=changed):
        if "expected_params" in verdict.corrected:
            verdict.corrected["expected_params"] = audit.change("", "")
        verdict.note = ""
        verdict.save()
    _redact_audited_params(project, changed)
    _strip_router_errors(project)
    delete_stale_answers(project, changed)


def _redact_audited_params(project: Project, changed: Collection[int]) -> None:
    """The first release quoted params in the audit log. They stay only where the case is still as it was."""
    intact = {f"case:{key}" for key in project.cases.exclude(pk__in=changed).values_list("pk", flat=True)}
    logged = list(
        project.audit_entries.filter(action=EvalAudit.CASE_CHANGED, details__has_key="expected_params")
    )
    verdicts = {None, *project.verdicts.values_list("pk", flat=True)} if logged else set()
    # Only an erasure deletes a verdict. Later entries of that case may have its params as their old value.
    intact -= {entry.subject for entry in logged if entry.details.get("verdict") not in verdicts}
    for entry in logged:
        if entry.subject not in intact:
            del entry.details["expected_params"]
            entry.details["edited"] = [*entry.details.get("edited", ()), "expected_params"]
            audit.redact(entry.pk, reason=entry.reason, details=entry.details)


def _strip_router_errors(project: Project) -> None:
    """In every run, since a router that keeps failing has one case's error copied to all the others."""
    for key, error in project.eval_runs.filter(error__startswith="HTTP ").values_list("pk", "error"):
        project.eval_runs.filter(pk=key).update(error=_ROUTER_ERROR_BODY.sub("", error))
    project.eval_runs.exclude(Run.UNFINISHED).exclude(failures={}).update(failures={})
    cut = []
    for outcome in Outcome.objects.filter(run__project=project, kind=Outcome.Kind.ERROR).iterator():
        if marks := [
            mark for mark in (outcome.before, outcome.after) if _ROUTER_ERROR_BODY.search(mark["error"])
        ]:
            for mark in marks:
                mark["error"] = _ROUTER_ERROR_BODY.sub("", mark["error"])
            cut.append(outcome)
    Outcome.objects.bulk_update(cut, ["before", "after"], batch_size=200)


def delete_stale_answers(project: Project, changed: Collection[int]) -> None:
    """An answer does not say whose case it was for. Its params stay only if an unchanged case asks for it."""
    answers = dict(Answer.objects.filter(project=project).exclude(params="").values_list("question", "pk"))
    if not answers:
        return
    cases = list(project.cases.exclude(pk__in=changed).only("project", "candidates", "digest"))
    runs = project.eval_runs.select_related("old", "new", "old_router", "router")[:RECENT_RUNS]
    for router, snapshot in {
        side for run in runs for side in ((run.old_router, run.old), (run.router, run.new))
    }:
        for question in _questions(router.identity, snapshot.tools, cases):
            answers.pop(question, None)
    stray = list(answers.values())
    for first in range(0, len(stray), BATCH_SIZE):
        Answer.objects.filter(pk__in=stray[first : first + BATCH_SIZE]).delete()


def _questions(router: tuple[str, ...], tools: catalogues.Tools, cases: list[Case]) -> list[str]:
    """As `evals.running` names them."""
    digests = {name: catalogues.digest(one) for name, one in tools.items()}
    offers = {
        candidates: catalogues.digest([router, remote_router.offered_tools(digests, candidates)])
        for candidates in {tuple(case.candidates) for case in cases}
    }
    return [catalogues.digest([offers[tuple(case.candidates)], case.digest]) for case in cases]
