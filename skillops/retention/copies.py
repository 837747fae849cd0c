"""What the relational database has copied from traces, and removing it."""

from collections.abc import Callable, Iterable, Iterator

from django.db import transaction
from django.db.models import F, Model, QuerySet

from skillops.accounts import projects
from skillops.accounts.models import AuditEntry, Project
from skillops.core import times
from skillops.quality.evals.models import Answer, Outcome, Run, Snapshot
from skillops.quality.review.models import Verdict
from skillops.quality.suspects import sample
from skillops.quality.suspects.models import Feedback, Suspect
from skillops.retention import case_copies, erasures, queries
from skillops.retention import redaction as mentions
from skillops.retention.end_users import PREFIX_LENGTH, EndUser, digester
from skillops.retention.models import Checkpoint, Erasure
from skillops.telemetry.models import Resettlement

# The tables from which an erasure removes something. A test makes every new model say whether it is one.
MODELS_WITH_USER_DATA: tuple[type[Model], ...] = (
    *mentions.FREE_TEXT_FIELDS,
    *(Suspect, Feedback, Outcome, Answer, Run, Snapshot, AuditEntry, Resettlement, Erasure),
)
# What a verdict loses when its trace expires. The rest still counts in the weekly reports.
BLANK_VERDICT = {"request": "", "history": [], "params": "", "expected_params": "", "note": ""}
BLANK_VERDICT |= {"user_id": "", "session_id": ""}
BATCH_SIZE = 5000


def older_than(
    project: Project, before_us: int
) -> tuple[QuerySet[Suspect], QuerySet[Feedback], QuerySet[Verdict]]:
    return (
        _suspects(project).filter(start_us__lt=before_us),
        project.feedback.filter(at__lt=times.to_datetime(before_us)),
        project.verdicts.filter(start_us__lt=before_us).exclude(**BLANK_VERDICT),
    )


def expire(project: Project, before_hour: int) -> None:
    """While ClickHouse still has the traces. Cases stay, since a person chose to keep each."""
    suspects, feedback, verdicts = older_than(project, before_hour * times.HOUR)
    sample.expire(suspects)
    feedback.delete()
    verdicts.update(**BLANK_VERDICT)
    # Afterwards nothing could tell an erasure whose words these were.
    examples = {example for _, example in _examples(project)}
    _remove_examples(
        project,
        queries.expired_request_prefixes(project.id, before_hour, examples, PREFIX_LENGTH).__contains__,
    )


def erase(job: Erasure, clues: Checkpoint, recorded: Iterable[tuple[str, str]] = ()) -> None:
    """Safe to repeat. `recorded` are the user's requests and params, while ClickHouse still has them."""
    project, digest = job.project, digester(job.project_id)
    user, row = EndUser(job.user_id, clues.trace_ids), Erasure.objects.filter(pk=job.pk)

    def is_theirs(text: str) -> bool:
        return digest(text[:PREFIX_LENGTH]) in clues.openings

    def was_in(session_id: str) -> bool:
        return digest(session_id) in clues.sessions

    # First, since it learns the user's words from the copies that are deleted below.
    redaction = mentions.Redaction(project, user, f"[erased #{job.pk}]", recorded)
    redacted = redaction.apply(still_listed=erasures.whitelists_with(project, job.user_id))
    quoting = sorted({*row.get().still_quoted, *redaction.quoting_versions()})
    row.update(redacted=F("redacted") + redacted, still_quoted=quoting)
    if clues.openings:
        _remove_examples(project, is_theirs)
        # Someone else may have spoken next in the same session, or the user in a trace that lacks their id.
        for rows in (_suspects(project), project.verdicts.all()):
            for key, history in list(_histories(rows, was_in)):
                if (rest := [turn for turn in history if not is_theirs(turn["content"])]) != history:
                    rows.filter(pk=key).update(history=rest)
    shortened = case_copies.histories_without_user(project, is_theirs, was_in) if clues.openings else {}
    with transaction.atomic():
        projects.lock(project)
        judged = project.verdicts.exclude(note="").values_list("trace_id", "user_id", "batch")
        batches = {batch for trace_id, user_id, batch in judged if user.owns(trace_id, user_id)}
        project.verdicts.filter(batch__in=batches).update(note="")  # written for all the calls of a group
        cases = case_copies.erase(project, user, batches, shortened)
        deleted = _delete_rows(project, job.user_id, sorted(clues.trace_ids))
        # Stored with the change: an eval that is running now may yet write down those cases' old params.
        clues.cases |= cases.changed
        row.update(
            cases=F("cases") + cases.deleted,
            copies=F("copies") + deleted,
            redacted=F("redacted") + len(cases.changed),
            clues=row.select_for_update().get().clues | {"cases": sorted(clues.cases)},
        )
    case_copies.clear_results(project, clues.cases)


def _delete_rows(project: Project, user_id: str, trace_ids: list[str]) -> int:
    choices: list[QuerySet] = [_suspects(project), project.verdicts.all()]
    doomed = [rows.filter(user_id=user_id) for rows in choices if user_id]
    for first in range(0, len(trace_ids), BATCH_SIZE):
        some = trace_ids[first : first + BATCH_SIZE]
        doomed += [rows.filter(trace_id__in=some) for rows in (*choices, project.feedback.all())]
        # A running job has only to know roughly where it is.
        project.resettlements.filter(after_trace_id__in=some).update(after_trace_id="")
    return sum(rows.delete()[0] for rows in doomed)


def _histories(rows: QuerySet, wanted: Callable[[str], bool]) -> Iterator[tuple[int, list]]:
    for key, session_id, history in rows.values_list("pk", "session_id", "history").iterator():
        if history and wanted(session_id):
            yield key, history


def _examples(project: Project) -> Iterator[tuple[int, str]]:
    """The requests of others that suspects quote in their reasons."""
    for key, reasons in _suspects(project).values_list("pk", "reasons").iterator():
        yield from ((key, reason["example"][:PREFIX_LENGTH]) for reason in reasons if "example" in reason)


def _remove_examples(project: Project, unwanted: Callable[[str], bool]) -> None:
    for key in {key for key, example in _examples(project) if unwanted(example)}:
        row = Suspect.objects.filter(pk=key)
        for reasons in row.values_list("reasons", flat=True):
            row.update(reasons=[_without_example(one) if "example" in one else one for one in reasons])


def _without_example(reason: dict[str, str]) -> dict[str, str]:
    return {"code": reason["code"].replace("similar_requests", "close_call"), "other": reason["other"]}


def _suspects(project: Project) -> QuerySet[Suspect]:
    return Suspect.objects.filter(scan__project=project).order_by()
