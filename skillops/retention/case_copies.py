"""Removing an end user's words from eval cases, and from the results that evals have stored about them.

A case's contributions record what each verdict, import or edit added to it. An origin brought the request.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from skillops.accounts import audit
from skillops.accounts.models import Project
from skillops.core import ids
from skillops.quality.evals import case_fields, contributions, remote_router
from skillops.quality.evals.cases import AUDITED_FIELDS
from skillops.quality.evals.models import Answer, Case, Contribution, EvalAudit, Outcome, Run
from skillops.retention.end_users import EndUser
from skillops.storage.relational import query_batches
from skillops.telemetry.queries import traces

History = list[dict[str, str]]

RECENT_RUNS = 20  # how many of the latest evals keep their cached answers
# The body of a router's error response, which may repeat the request or a description.
_ROUTER_ERROR_BODY = re.compile(r"(?<=^HTTP \d\d\d): .*", re.DOTALL)


def histories_without_user(
    project: Project, is_users_text: Callable[[str], bool], is_users_session: Callable[[str], bool]
) -> dict[int, History]:
    """By case id, each history that quotes the erased user's sessions, without that user's turns."""
    by_case = {}
    origins = Contribution.objects.filter(case__project=project).exclude(trace_id="")
    for pk, trace_id, history in origins.values_list("case", "trace_id", "case__history"):
        if (rest := [turn for turn in history if not is_users_text(turn["content"])]) != history:
            turn = traces.load_summary(project.id, trace_id)
            if turn is None or is_users_session(turn.session_id):  # an unknown session may be theirs
                by_case[pk] = rest
    return by_case


def erase(
    project: Project, user: EndUser, batches: Collection[str], histories: Mapping[int, History]
) -> tuple[int, set[int]]:
    """Delete the cases that only this user brought, and rebuild those that they share with others.

    `batches` are the `Verdict.batch` ids of the user's calls. The caller holds the project's lock.
    Returns how many cases were deleted, and the ids of the cases that remain but lost something.
    """
    all_contributions = Contribution.objects.filter(case__project=project)
    rows = all_contributions.values_list("case", "batch", "trace_id", "user_id")
    affected = {pk for pk, batch, *source in rows if user.owns(*source) or batch in batches}
    # A case with no contribution is known only by its own ids.
    orphans = project.cases.values_list("pk", "trace_id", "user_id").filter(contributions=None)
    affected |= {pk for pk, trace_id, user_id in orphans if user.owns(ids.canonical(trace_id), user_id)}
    deleted, changed = 0, set()
    for pk in sorted(affected | histories.keys()):
        # Read it only now, since an earlier case of this loop may have been merged into it.
        if not (case := project.cases.filter(pk=pk).first()):
            continue
        before = audit.snapshot(case, case_fields.FIELDS)
        remaining, removed = _remove_contributions(case, user, batches)
        if not (any(part.is_origin for part in remaining) and any(not part.undone for part in remaining)):
            case.delete()
            deleted += 1
            continue
        fields = contributions.rebuild_fields(case, remaining) if removed else dict(before)
        fields["history"] = histories.get(case.pk, case.history)
        if (kept_id := rewrite(case, fields)) != pk:
            deleted += 1
            changed.add(kept_id)
        elif removed or fields != before:
            changed.add(pk)
    return deleted, changed


def rewrite(case: Case, fields: Mapping[str, Any]) -> int:
    """Store new fields, merging the case into any case that it now duplicates. Returns the kept id."""
    cases, digest = Case.objects.filter(project=case.project_id), case_fields.digest(fields)
    if duplicate := cases.filter(digest=digest).exclude(pk=case.pk).first():
        _merge(case, duplicate)
        return duplicate.pk
    cases.filter(pk=case.pk).update(**fields, digest=digest)
    return case.pk


def _merge(case: Case, duplicate: Case) -> None:
    """Delete `case`, and rebuild `duplicate` from the contributions of both."""
    project, before = duplicate.project, audit.snapshot(duplicate, AUDITED_FIELDS)
    case.contributions.update(case=duplicate)
    project.case_verdicts.filter(case=case).update(case=duplicate)
    case.outcomes.exclude(run__outcomes__case=duplicate).update(case=duplicate)
    fields = contributions.rebuild_fields(duplicate, list(duplicate.contributions.all()))
    project.cases.filter(pk=duplicate.pk).update(**fields)
    changes = audit.changes(before, {name: fields[name] for name in AUDITED_FIELDS})
    changes["joined_by"] = case.pk  # "joined" is the audit log's word for merged
    deleted = audit.snapshot(case, AUDITED_FIELDS) | {"joined": duplicate.pk}
    audit.record(project, audit.SERVER, EvalAudit.CASE_DELETED, f"case:{case.pk}", deleted)
    audit.record(project, audit.SERVER, EvalAudit.CASE_CHANGED, f"case:{duplicate.pk}", changes)
    case.delete()


def _remove_contributions(
    case: Case, user: EndUser, batches: Collection[str]
) -> tuple[list[Contribution], bool]:
    """Remove what came from the user. Returns the remaining contributions, and whether any changed."""
    remaining, is_after_user, removed = [], False, False
    for contribution in case.contributions.all():
        if user.owns(contribution.trace_id, contribution.user_id):
            contribution.delete()
            is_after_user = removed = True
            continue
        before = dict(contribution.answer), contribution.note
        # An editor had the user's request and params in view, and may have copied from them.
        if is_after_user and not contribution.is_origin:
            contribution.note = ""
            if contribution.answer.get("expected_params"):
                del contribution.answer["expected_params"]
        if contribution.batch in batches:  # one note was written for all of the verdict's calls
            contribution.note = ""
        if (contribution.answer, contribution.note) != before:
            contribution.save()
            removed = True
        remaining.append(contribution)
    return remaining, removed


def clear_results(project: Project, changed: Collection[int]) -> None:
    """Remove the params and router errors that may quote an erased user from what is stored about cases.

    `changed` holds the ids of the cases that lost something. A deleted case's results are deleted with it.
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
    """Remove case params from old audit entries, unless the case is intact. New entries hold none."""
    intact = {f"case:{pk}" for pk in project.cases.exclude(pk__in=changed).values_list("pk", flat=True)}
    edits = project.audit_entries.filter(action=EvalAudit.CASE_CHANGED)
    entries = list(edits.filter(details__has_key="expected_params"))
    verdicts = {None, *project.verdicts.values_list("pk", flat=True)} if entries else set()
    # A missing verdict was erased, and its case's later entries may hold its params as their old value.
    intact -= {entry.subject for entry in entries if entry.details.get("verdict") not in verdicts}
    for entry in entries:
        if entry.subject not in intact:
            del entry.details["expected_params"]
            entry.details["edited"] = [*entry.details.get("edited", ()), "expected_params"]
            audit.redact(entry.pk, reason=entry.reason, details=entry.details)


def _strip_router_errors(project: Project) -> None:
    """Cut the bodies off router errors in every run: one case's error may be copied to all the others."""
    for pk, error in project.eval_runs.filter(error__startswith="HTTP ").values_list("pk", "error"):
        project.eval_runs.filter(pk=pk).update(error=_ROUTER_ERROR_BODY.sub("", error))
    project.eval_runs.exclude(Run.UNFINISHED).exclude(failures={}).update(failures={})
    stripped = []
    for outcome in Outcome.objects.filter(run__project=project, kind=Outcome.Kind.ERROR).iterator():
        replies = outcome.before, outcome.after
        if any(_ROUTER_ERROR_BODY.search(reply["error"]) for reply in replies):
            for reply in replies:
                reply["error"] = _ROUTER_ERROR_BODY.sub("", reply["error"])
            stripped.append(outcome)
    Outcome.objects.bulk_update(stripped, ["before", "after"], batch_size=200)


def delete_stale_answers(project: Project, changed: Collection[int]) -> None:
    """Delete the cached answers that have params, except a recent run's answers for unchanged cases.

    An answer does not say which case it was for, so any other answer may hold an erased or masked value.
    """
    answers = dict(Answer.objects.filter(project=project).exclude(params="").values_list("question", "pk"))
    if not answers:
        return
    cases = list(project.cases.exclude(pk__in=changed).only("project", "candidates", "digest"))
    runs = project.eval_runs.select_related("old", "new", "old_router", "router")[:RECENT_RUNS]
    sides = {side for run in runs for side in ((run.old_router, run.old), (run.router, run.new))}
    for router, snapshot in sides:
        for question in remote_router.question_keys(router, snapshot.tools, cases):
            answers.pop(question, None)
    for stale in query_batches(list(answers.values())):
        Answer.objects.filter(pk__in=stale).delete()
