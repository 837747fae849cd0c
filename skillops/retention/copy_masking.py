"""Masking a trace's values in what the relational database has copied from it or noted about it.

A trace "reveals" a value when a late span shows that the value is sensitive. Earlier copies still hold it.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from skillops import clock
from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.core import times
from skillops.masking import policies
from skillops.masking.masker import Masker
from skillops.masking.repeated_values import RepeatDetector
from skillops.quality.evals import case_fields, quotes
from skillops.quality.evals.models import Answer, Case, Contribution, EvalAudit, Outcome, Run
from skillops.quality.suspects.models import Scan, Suspect
from skillops.quality.suspects.queries import Turn, turns_before
from skillops.quality.text.follow_ups import HISTORY_TURNS
from skillops.registry.models import Version
from skillops.retention import case_copies, queries
from skillops.telemetry import stored_spans

# The columns, and the keys at any depth of a JSON column, that can hold an end user's words.
TEXT_FIELDS = {"request", "content", "note", "comment", "example", "error"}
JSON_TEXT_FIELDS = {"params", "expected_params"}
CHOICE_FIELDS = ("request", "history", "params")


class _TraceMasker:
    """Applies some traces' masks to other text. Few traces have copies, so each is read on demand."""

    def __init__(
        self, project_id: int, masker: Masker, turns: Collection[Turn], revealing: Collection[Turn]
    ) -> None:
        self.project_id, self.masker = project_id, masker
        self.start_us = {trace_id: start_us for start_us, trace_id, _session_id in turns}
        self.since_us = min(self.start_us.values())
        stored_at = stored_spans.first_stored_at(project_id, self.start_us)
        # No older row can be a copy. Unlike the traces' start times, this time is from the server's clock.
        self.first_stored = min(stored_at.values(), default=clock.now())
        self._revealing = {trace: stored_at[trace] for _, trace, _ in revealing if trace in stored_at}
        self._sessions = defaultdict(list)
        for _start_us, trace_id, session_id in sorted(turns):  # a `Turn` is these three values of a trace
            if session_id:
                self._sessions[session_id].append(trace_id)
        self._detectors: dict[str, RepeatDetector] = {}  # by trace; each finds the values that it masked

    def sources(self, start_us: int, trace_id: str, session_id: str) -> set[str]:
        """The traces that a copy of this trace may quote: the trace itself, and its earlier turns."""
        earlier = [trace for trace in self._sessions.get(session_id, ()) if self.start_us[trace] < start_us]
        return {trace_id, *earlier[-HISTORY_TURNS:]} & self.start_us.keys()

    def sources_by_trace(self, trace_ids: Collection[str]) -> dict[str, set[str]]:
        """The `sources` of each trace, for rows that lack the trace's session and start time."""
        return {turn[1]: self.sources(*turn) for turn in _locate(self.project_id, trace_ids, self.since_us)}

    def traces_quoted(self, text: str, written_at: datetime | None) -> set[str]:
        """The traces whose revealed values are in this text. Use it for text that names no trace."""
        if not (text and written_at):
            return set()
        earlier = [trace for trace, stored_at in self._revealing.items() if stored_at < written_at]
        self.load_detectors(earlier)
        return {trace for trace in earlier if self._detectors[trace].in_value(text)}

    def masked(self, value: Any, trace_ids: Collection[str], field: str = "") -> Any:
        """`value` with these traces' values masked, in the text fields at any depth."""
        if isinstance(value, list):
            return [self.masked(item, trace_ids, field) for item in value]
        if isinstance(value, dict):
            return {key: self.masked(value[key], trace_ids, field or _text_field(key)) for key in value}
        if field and value:
            self.load_detectors(trace_ids)
            for trace_id in sorted(trace_ids):
                value = self.masker.replace(self._detectors[trace_id], value, field in JSON_TEXT_FIELDS)[0]
        return value

    def update(self, rows: QuerySet, trace_ids: Collection[str], *columns: str) -> None:
        self.load_detectors(trace_ids)
        # Lock the rows, or this could write back what an erasure has just removed.
        with transaction.atomic():
            for row in list(rows.select_for_update(of=["self"]).values("pk", *columns)):
                if (new := self.masked(row, trace_ids)) != row:
                    rows.model.objects.filter(pk=new.pop("pk")).update(**new)

    def load_detectors(self, trace_ids: Collection[str]) -> None:
        if unread := set(trace_ids) - self._detectors.keys():
            self._detectors |= stored_spans.repeat_detectors(self.project_id, self.masker, unread)


def _text_field(key: str) -> str:
    return key if key in TEXT_FIELDS | JSON_TEXT_FIELDS else ""


def may_store_unmasked_text(project: Project, masked_at: datetime) -> bool:
    """Whether a scan or an eval may yet store text that it read before it was masked."""
    scans = project.scans.filter(Scan.UNFINISHED, requested_at__lte=masked_at)
    return scans.exists() or project.eval_runs.filter(Run.UNFINISHED).exists()


def annotated_since(project: Project, since: datetime) -> set[str]:
    """The traces that got a comment, a note or a case edit at or after `since`."""
    edits = project.audit_entries.filter(action=EvalAudit.CASE_CHANGED, at__gte=since)
    edited = [int(subject.removeprefix("case:")) for subject in edits.values_list("subject", flat=True)]
    judged = project.case_verdicts.filter(at__gte=since).values("case")
    sources: list[QuerySet] = [
        project.feedback.filter(at__gte=since).exclude(comment=""),
        project.verdicts.filter(at__gte=since).exclude(note=""),
        _origins(project).filter(Q(case__created_at__gte=since) | Q(case__in=edited) | Q(case__in=judged)),
    ]
    return {trace_id for rows in sources for trace_id in rows.values_list("trace_id", flat=True)}


def _locate(project_id: int, trace_ids: Collection[str], since_us: int = 0) -> set[Turn]:
    keys = queries.trace_keys(project_id, trace_ids)
    return queries.locate_traces(project_id, keys, since_us // times.HOUR)


def mask(project: Project, revealing: Collection[Turn], annotated_ids: Collection[str]) -> None:
    """Mask the feedback, suspects, verdicts, cases and evals that quote these traces. Safe to repeat.

    `revealing` are the traces that revealed a value once stored. `annotated_ids` is from `annotated_since`.
    """
    annotated = _locate(project.id, annotated_ids)
    turns = {*revealing, *annotated, *turns_before(project.id, annotated)}
    if not turns or not (project_masker := policies.current_masker(project.id)):
        return
    masker = _TraceMasker(project.id, project_masker, turns, revealing)
    _mask_feedback(project, masker)
    _mask_suspects(project, masker)
    _mask_runs(project, masker)
    by_batch = _mask_verdicts(project, masker)
    sources = _sources_of_cases(project, masker, by_batch)
    # Read before the project is locked, so that no rollback waits for ClickHouse.
    masker.load_detectors(set().union(*sources.values()))
    changed = [pk for pk, trace_ids in sources.items() if _mask_case(project, pk, masker, trace_ids)]
    # A cached answer may belong to a case that has since been deleted or reworded.
    if changed or Answer.objects.filter(project=project, at__gt=masker.first_stored).exists():
        case_copies.delete_stale_answers(project, changed)


def _mask_feedback(project: Project, masker: _TraceMasker) -> None:
    """Mask the comments that arrived after their traces. The consumer masks the earlier comments."""
    rows = project.feedback.filter(at__gte=masker.first_stored).exclude(comment="")
    sources = masker.sources_by_trace(set(rows.values_list("trace_id", flat=True)))
    masker.load_detectors(set().union(*sources.values()))
    for trace_id, trace_ids in sources.items():
        if trace_ids:
            masker.update(rows.filter(trace_id=trace_id), trace_ids, "comment")


def _mask_suspects(project: Project, masker: _TraceMasker) -> None:
    suspects = Suspect.objects.filter(scan__project=project, scan__finished_at__gt=masker.first_stored)
    for pk, reasons, scanned_at, start_us, trace_id, session_id in suspects.values_list(
        "pk", "reasons", "scan__finished_at", "start_us", "trace_id", "session_id"
    ):
        examples = "\n".join(reason.get("example", "") for reason in reasons).strip()
        quoted = masker.traces_quoted(examples, scanned_at)
        if trace_ids := masker.sources(start_us, trace_id, session_id) | quoted:
            masker.update(Suspect.objects.filter(pk=pk), trace_ids, *CHOICE_FIELDS, "reasons")


def _mask_verdicts(project: Project, masker: _TraceMasker) -> dict[str, set[str]]:
    """Mask verdicts by batch, whose calls share one note. Returns the traces that each batch may quote."""
    by_batch: dict[str, set[str]] = defaultdict(set)
    recent = project.verdicts.filter(start_us__gte=masker.since_us)
    for verdict in recent.only("project", "batch", "start_us", "trace_id", "session_id"):
        if trace_ids := masker.sources(verdict.start_us, verdict.trace_id, verdict.session_id):
            by_batch[verdict.batch] |= trace_ids
    for batch, trace_ids in by_batch.items():
        rows = project.verdicts.filter(batch=batch)
        masker.update(rows, trace_ids, *CHOICE_FIELDS, "expected_params", "note")
    return by_batch


def _origins(project: Project) -> QuerySet[Contribution]:
    """The records of which traces the cases' requests came from."""
    return Contribution.objects.filter(case__project=project, is_origin=True).exclude(trace_id="")


def _sources_of_cases(
    project: Project, masker: _TraceMasker, by_batch: dict[str, set[str]]
) -> dict[int, set[str]]:
    origins = _origins(project)
    with_history = set(origins.exclude(case__history=[]).values_list("trace_id", flat=True))
    quoted = masker.sources_by_trace(with_history)
    by_case: dict[int, set[str]] = defaultdict(set)
    for pk, trace_id, batch in origins.values_list("case", "trace_id", "batch"):
        origin = {trace_id} & masker.start_us.keys()
        if trace_ids := origin.union(quoted.get(trace_id, ()), by_batch.get(batch, ())):
            by_case[pk] |= trace_ids
    return by_case


@transaction.atomic
def _mask_case(project: Project, pk: int, masker: _TraceMasker, trace_ids: Collection[str]) -> bool:
    """Mask a case and what is stored about it. Returns whether the case itself changed."""
    projects.lock(project)
    if not (case := Case.objects.filter(pk=pk).first()):
        return False
    masker.update(case.contributions.all(), trace_ids, "answer", "note")
    masker.update(project.case_verdicts.filter(case=case), trace_ids, "corrected", "note")
    masker.update(case.outcomes.all(), trace_ids, "expected_params", "before", "after")
    fields = audit.snapshot(case, case_fields.FIELDS)
    if (masked := masker.masked(fields, trace_ids)) == fields:
        return False
    case_copies.rewrite(case, masked)
    return True


def _mask_runs(project: Project, masker: _TraceMasker) -> None:
    for run in project.eval_runs.filter(finished_at__gt=masker.first_stored):
        row = project.eval_runs.filter(pk=run.pk)
        # When a router keeps failing, one case's error, which may quote that case, is copied to all the rest.
        if trace_ids := masker.traces_quoted(run.error, run.finished_at):
            masker.update(run.outcomes.filter(kind=Outcome.Kind.ERROR), trace_ids, "before", "after")
            masker.update(row, trace_ids, "error")
        if run.cause in quotes.UNREGISTERED_CAUSES and (trace_ids := _mask_draft(run, masker)):
            masker.update(row, trace_ids, "quotes")


def _mask_draft(run: Run, masker: _TraceMasker) -> set[str]:
    """Mask an evaluated draft, and return the traces that it quotes. Registered descriptions stay."""
    tools, quoted = run.new.tools, {quote["trace_id"] for quote in run.quotes or ()} & masker.start_us.keys()
    versions = Version.objects.filter(skill__project=run.project_id, skill__name__in=run.changed)
    registered = {version.behaviour.description for version in versions}
    for tool in (tools[name] for name in tools.keys() & run.changed):
        if tool["description"] not in registered:
            quoted |= masker.traces_quoted(tool["description"], run.finished_at)
            tool["description"] = masker.masked(tool["description"], quoted, "content")
    quotes.redact(run.new, tools)
    return quoted
