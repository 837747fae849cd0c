"""Expiring and erasing what the relational database has copied from traces, such as suspects and verdicts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from django.db import transaction
from django.db.models import F, Model, QuerySet

from skillops.accounts import projects
from skillops.accounts.models import AuditEntry, Project
from skillops.core import times
from skillops.idempotency import claims
from skillops.idempotency.models import Claim
from skillops.quality.evals.models import Answer, Outcome, Run, Snapshot
from skillops.quality.review.models import Verdict
from skillops.quality.suspects.models import Feedback, Scan, Suspect, sample_key
from skillops.registry import sightings
from skillops.registry.models import Sighting
from skillops.retention import case_copies, erasures, queries, redaction
from skillops.retention.end_users import PREFIX_LENGTH, EndUser, digester
from skillops.retention.models import Checkpoint, Erasure
from skillops.rollouts.models import Evidence
from skillops.storage.relational import query_batches
from skillops.telemetry.models import Resettlement  # a reprocessing job

# The tables from which an erasure removes something. A test fails until each new model is classified.
MODELS_WITH_USER_DATA: tuple[type[Model], ...] = (
    *redaction.FREE_TEXT_FIELDS,
    *(Suspect, Feedback, Outcome, Answer, Run, Snapshot, AuditEntry, Resettlement, Erasure, Sighting),
    *(Claim, Evidence),
)
# The fields that a verdict loses when its trace expires. The verdict still counts in the weekly reports.
BLANK_VERDICT = {"request": "", "history": [], "params": "", "expected_params": "", "note": ""}
BLANK_VERDICT |= {"user_id": "", "session_id": ""}


def older_than(
    project: Project, before_us: int
) -> tuple[QuerySet[Suspect], QuerySet[Feedback], QuerySet[Verdict]]:
    return (
        _suspects(project).filter(start_us__lt=before_us),
        project.feedback.filter(at__lt=times.to_datetime(before_us)),
        project.verdicts.filter(start_us__lt=before_us).exclude(**BLANK_VERDICT),
    )


def expire(project: Project, before_hour: int) -> None:
    """Expire the copies of traces before this hour. Call this while ClickHouse still has the traces.

    Cases stay, since a member chose to keep each case.
    """
    suspects, feedback, verdicts = older_than(project, before_hour * times.HOUR)
    _expire_suspects(suspects)
    feedback.delete()
    verdicts.update(**BLANK_VERDICT)
    sightings.expire(project, before_hour * times.HOUR)
    # Once their traces are gone, an erasure could not tell whose requests these examples were.
    examples = {example for _, example in _examples(project)}
    expiring = queries.expired_request_prefixes(project.id, before_hour, examples, PREFIX_LENGTH)
    _remove_examples(project, lambda example: example in expiring)


@transaction.atomic
def _expire_suspects(suspects: QuerySet[Suspect]) -> None:
    """Delete these suspects. A scan keeps the `sample_key` of each sampled suspect that it loses."""
    expired = defaultdict(set)
    for scan_id, *call in suspects.filter(sampled=True).values_list("scan", "trace_id", "span_id"):
        expired[scan_id].add(sample_key(*call))
    for scan in Scan.objects.filter(pk__in=expired).select_for_update():
        scan.expired_sample = sorted(expired[scan.pk].union(scan.expired_sample))
        scan.save(update_fields=["expired_sample"])
    suspects.delete()


def erase(job: Erasure, checkpoint: Checkpoint, requests: Iterable[tuple[str, str]] = ()) -> None:
    """Remove the user from every copy. Safe to repeat.

    `checkpoint` is what the erasure has learned so far: the user's traces, and digests of their words.
    `requests` pairs each of the user's requests with its params, while ClickHouse still has them.
    """
    project, digest = job.project, digester(job.project_id)
    user, row = EndUser(job.user_id, checkpoint.trace_ids), Erasure.objects.filter(pk=job.pk)

    def is_users_text(text: str) -> bool:
        return digest(text[:PREFIX_LENGTH]) in checkpoint.openings  # digests of how the user's messages start

    def is_users_session(session_id: str) -> bool:
        return digest(session_id) in checkpoint.sessions

    # Redact first, since that learns the user's words from the copies that are deleted below.
    redactor = redaction.Redaction(project, user, f"[erased #{job.pk}]", requests)
    redacted = redactor.apply(still_listed=erasures.whitelists_with(project, job.user_id))
    quoting_versions = sorted({*row.get().still_quoted, *redactor.quoting_versions()})
    row.update(redacted=F("redacted") + redacted, still_quoted=quoting_versions)
    new_histories = {}
    if checkpoint.openings:
        _remove_examples(project, is_users_text)
        # A later trace of the session, from another user or with no user id, may quote this user.
        for rows in (_suspects(project), project.verdicts.all()):
            stored = rows.values_list("pk", "session_id", "history").iterator()
            histories = {pk: turns for pk, session, turns in stored if turns and is_users_session(session)}
            for pk, history in histories.items():
                if (rest := [turn for turn in history if not is_users_text(turn["content"])]) != history:
                    rows.filter(pk=pk).update(history=rest)
        new_histories = case_copies.histories_without_user(project, is_users_text, is_users_session)
    with transaction.atomic():
        projects.lock(project)
        notes = project.verdicts.exclude(note="").values_list("trace_id", "user_id", "batch")
        batches = {batch for trace_id, user_id, batch in notes if user.owns(trace_id, user_id)}
        project.verdicts.filter(batch__in=batches).update(note="")  # one note covers all of a batch's calls
        deleted_cases, changed_cases = case_copies.erase(project, user, batches, new_histories)
        deleted = _delete_rows(project, job.user_id, sorted(checkpoint.trace_ids))
        # Remember these cases for the next pass: a running eval may yet store their old params.
        checkpoint.cases |= changed_cases
        row.update(  # add to the erasure's counts, and store the checkpoint, which is `clues`
            cases=F("cases") + deleted_cases,
            copies=F("copies") + deleted,
            redacted=F("redacted") + len(changed_cases),
            clues=row.select_for_update().get().clues | {"cases": sorted(checkpoint.cases)},
        )
    case_copies.clear_results(project, checkpoint.cases)


def _delete_rows(project: Project, user_id: str, trace_ids: list[str]) -> int:
    choices: list[QuerySet] = [_suspects(project), project.verdicts.all()]
    to_delete = [rows.filter(user_id=user_id) for rows in choices if user_id]
    for some_ids in query_batches(trace_ids):
        to_delete += [rows.filter(trace_id__in=some_ids) for rows in (*choices, project.feedback.all())]
        # Blank a reprocessing job's cursor too. The job then only repeats that hour.
        project.resettlements.filter(after_trace_id__in=some_ids).update(after_trace_id="")
    if user_id:
        to_delete.append(claims.of_user(project, user_id))
    sightings.erase(project, trace_ids)
    erased = set(trace_ids)
    for evidence in Evidence.objects.filter(skill__project=project):  # the worker gathers it again
        if any((agent["example"] or {}).get("trace_id") in erased for agent in evidence.agents or ()):
            evidence.delete()
    return sum(rows.delete()[0] for rows in to_delete)


def _examples(project: Project) -> Iterator[tuple[int, str]]:
    """Each request that a suspect's reasons quote as an example, with the suspect's id."""
    for pk, reasons in _suspects(project).values_list("pk", "reasons").iterator():
        yield from ((pk, reason["example"][:PREFIX_LENGTH]) for reason in reasons if "example" in reason)


def _remove_examples(project: Project, is_unwanted: Callable[[str], bool]) -> None:
    for pk in {pk for pk, example in _examples(project) if is_unwanted(example)}:
        row = Suspect.objects.filter(pk=pk)
        for reasons in row.values_list("reasons", flat=True):
            row.update(reasons=[_without_example(reason) for reason in reasons])


def _without_example(reason: dict[str, str]) -> dict[str, str]:
    if "example" not in reason:
        return reason
    return {"code": reason["code"].replace("similar_requests", "close_call"), "other": reason["other"]}


def _suspects(project: Project) -> QuerySet[Suspect]:
    return Suspect.objects.filter(scan__project=project).order_by()
