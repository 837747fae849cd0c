"""Importing many cases at once, all or none.

An exported row has a `revision`: the case's id and a short digest of each field that an import can change.
An import uses the revision to tell edits in the file from changes made on the server since the export.

What each row adds to a case is recorded as a contribution, so that an erasure can take back just that part.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit
from skillops.accounts.roles import Actor
from skillops.core.errors import Conflict, InvalidRequest, TooLarge
from skillops.masking.models import Remasking
from skillops.quality.evals import case_fields, cases, contributions
from skillops.quality.evals.case_fields import CaseMasker
from skillops.quality.evals.models import Case, Contribution, EvalAudit

REVISION_FIELDS = (*case_fields.ANSWER_FIELDS, "note", "trace_id", "user_id")


def revision(case: Case) -> str:
    # The leading "c" stops a spreadsheet from reading the revision as a number or a date.
    return "-".join([f"c{case.pk}", *(_short_digest(getattr(case, name)) for name in REVISION_FIELDS)])


def _edits_since_export(case: Case, revision: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The `values` that were edited in the file. Refuses a field that changed on the server too."""
    case_key, *digests = revision.split("-")
    if case_key != f"c{case.pk}" or len(digests) != len(REVISION_FIELDS):
        return dict(values)  # written by hand, or exported from another project
    exported = dict(zip(REVISION_FIELDS, digests, strict=True))
    edits = {name: value for name, value in values.items() if _short_digest(value) != exported.get(name)}
    affected = cases.with_linked_fields(edits)
    for name in REVISION_FIELDS:
        current = getattr(case, name)
        is_stale = _short_digest(current) != exported[name]
        if name in affected and is_stale and (name not in values or values[name] != current):
            text = _(
                "Case %(case)d was changed after this file was exported, and now has %(value)s. "
                "Export it again, or empty the row's revision to overwrite that."
            )
            text %= {"case": case.pk, "value": case_fields.json_line(current)[:200]}
            raise Conflict(text, field=name)
    return edits


def _short_digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:6]


@dataclass(frozen=True)
class Row:
    line: int
    values: dict[str, Any]  # the cells: some of `case_fields.FIELDS`, and an export's `revision`


# Rows with their validated fields, by the digest of their question: request, history and offered skills.
RowsByDigest = dict[str, list[tuple[Row, dict[str, Any]]]]


@dataclass(frozen=True)
class ImportResult:
    added: int
    changed: int
    unchanged: int
    kept: list[int]  # ids of cases that keep a change made on the server after the export
    unregistered: list[str]  # skills that the rows name and the registry lacks


@contextmanager
def at_line(line: int) -> Iterator[None]:
    """Add the file's line number to any refusal raised inside."""
    try:
        yield
    except InvalidRequest as error:
        text = _("Line %(line)d, %(field)s: %(problem)s") if error.field else _("Line %(line)d: %(problem)s")
        text %= {"line": line, "field": error.field, "problem": error}
        raise type(error)(text, field=error.field) from None


def import_rows(*, actor: Actor, rows: Iterable[Row], source: str = "") -> ImportResult:
    """Add each row as a case, or update the case that has the same question. No case is deleted."""
    by_question = _group_by_question(rows, CaseMasker(actor.project.id))
    with transaction.atomic():
        project = cases.lock_for_edit(actor)
        by_digest = {case.digest: case for case in project.cases.all()}
        added = [
            Case(project=project, digest=digest, created_by=actor.user, **duplicates[0][1])
            for digest, duplicates in by_question.items()
            if digest not in by_digest
        ]
        cases.require_capacity(actor.project, len(added))
        n_changed, kept_ids = 0, []
        for digest in [digest for digest in by_question if digest in by_digest]:
            case, (row, fields) = by_digest[digest], by_question[digest][0]
            values = {name: fields[name] for name in row.values if name != "revision"}
            with at_line(row.line):
                edits = _edits_since_export(case, str(row.values.get("revision") or ""), values)
                n_changed += _update(actor, case, edits)
            if audit.snapshot(case, values) != values:
                kept_ids.append(case.pk)
                # Record the current values, or undoing a verdict or an erasure would restore the file's.
                fields.update(audit.snapshot(case, case_fields.FIELDS))
        if any(case.trace_id for case in added):
            Remasking.objects.create(project=actor.project)  # an old export may hold values masked since
        if Case.objects.bulk_create(added, batch_size=500):
            details = {"file": source, "added": len(added), "first": added[0].pk, "last": added[-1].pk}
            audit.record(project, actor.user, EvalAudit.CASE_IMPORTED, project.subject, details)
        _record_contributions(actor, by_digest | {case.digest: case for case in added}, by_question)
    # `negative_for` names a skill that the router must not choose.
    names = {rows[0][1][name] for rows in by_question.values() for name in ("expected_skill", "negative_for")}
    unregistered = sorted(names - {"", *actor.project.skills.values_list("name", flat=True)})
    n_unchanged = len(by_question) - len(added) - n_changed
    return ImportResult(len(added), n_changed, n_unchanged, kept_ids, unregistered)


def _update(actor: Actor, case: Case, edits: dict[str, Any]) -> bool:
    """Apply the edits, and return whether they changed the case."""
    if audit.snapshot(case, edits) == edits:
        return False
    before = audit.snapshot(case, case_fields.FIELDS)
    contributions.record_edit(case, cases.revise(actor, case, edits))
    # A case that already names a user or trace keeps those ids. The row's user is a further contribution.
    if not (before["trace_id"] or before["user_id"]):
        contributions.update_origin_ids(case, before)
    return True


def _record_contributions(actor: Actor, by_digest: dict[str, Case], by_question: RowsByDigest) -> None:
    by_case = defaultdict(list)
    for stored in Contribution.objects.filter(case__project=actor.project):
        by_case[stored.case_id].append(stored)
    to_create = []
    for digest, duplicates in by_question.items():
        case = by_digest[digest]
        earlier = by_case[case.pk]  # the case's stored contributions
        by_source: dict[tuple[str, str], dict[str, Any]] = {}
        for _row, fields in duplicates:
            by_source.setdefault((fields["trace_id"], fields["user_id"]), fields)
        for index, fields in enumerate(by_source.values()):
            origin = contributions.new_origin(case, fields, raw=fields)  # records who supplied the request
            contribution = contributions.for_duplicate(origin, earlier) if earlier or index else origin
            if contribution:
                to_create.append(contribution)
    Contribution.objects.bulk_create(to_create, batch_size=500)


def _group_by_question(rows: Iterable[Row], masker: CaseMasker) -> RowsByDigest:
    """Validate and group the rows. Rows with the same question must have the same answer."""
    groups: RowsByDigest = defaultdict(list)
    for count, row in enumerate(rows, 1):
        if count > cases.MAX_CASES:
            raise TooLarge(_("A file holds at most %d cases.") % cases.MAX_CASES, field="file")
        with at_line(row.line):
            fields = case_fields.validate(masker.fields(row.values))
            (duplicates := groups[case_fields.digest(fields)]).append((row, fields))
            first_row, first_fields = duplicates[0]
            for name in case_fields.ANSWER_FIELDS:
                if first_fields[name] != fields[name]:
                    message = _("Line %d has the same request with another answer.")
                    raise InvalidRequest(message % first_row.line, field=name)
    if not groups:
        raise InvalidRequest(_("The file holds no cases."), field="file")
    return groups
