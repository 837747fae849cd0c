"""Importing many cases at once, all or none.

An exported row has a `revision`: the case's id and a short digest of each field that an import can change.
With it, an import tells edits in the file from changes made on the server since the export.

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
    # It starts with a letter, so that no spreadsheet reads it as a number or a date.
    return "-".join([f"c{case.pk}", *(_short_digest(getattr(case, name)) for name in REVISION_FIELDS)])


def _edits_since_export(case: Case, revision: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `given` that were edited in the file. Refuses if the server's copy changed one too."""
    key, *digests = revision.split("-")
    if key != f"c{case.pk}" or len(digests) != len(REVISION_FIELDS):
        return dict(given)  # written by hand, or exported from another project
    exported = dict(zip(REVISION_FIELDS, digests, strict=True))
    edits = {name: value for name, value in given.items() if _short_digest(value) != exported.get(name)}
    affected = cases.with_linked_fields(edits)
    for name in REVISION_FIELDS:
        current = getattr(case, name)
        changed_here = _short_digest(current) != exported[name]
        if name in affected and changed_here and (name not in given or given[name] != current):
            text = _(
                "Case %(case)d was changed after this file was exported, and now has %(value)s. "
                "Export it again, or empty the row's revision to overwrite that."
            )
            raise Conflict(
                text % {"case": case.pk, "value": case_fields.json_line(current)[:200]}, field=name
            )
    return edits


def _short_digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:6]


@dataclass(frozen=True)
class Row:
    line: int
    given: dict[str, Any]  # some of `case_fields.FIELDS`, and an export's `revision`


# By the digest of its question, each row with its checked fields.
RowsByDigest = dict[str, list[tuple[Row, dict[str, Any]]]]


@dataclass(frozen=True)
class ImportResult:
    added: int
    changed: int
    unchanged: int
    kept: list[int]  # cases that keep a change made after the file was exported
    unregistered: list[str]  # skills that the rows name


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
    """Add each row as a case. If its question is a case already, update that one. No case is deleted."""
    by_question = _group_by_question(rows, CaseMasker(actor.project.id))
    with transaction.atomic():
        project = cases.lock_for_edit(actor)
        known = {case.digest: case for case in project.cases.all()}
        new = [
            Case(project=project, digest=digest, created_by=actor.user, **duplicates[0][1])
            for digest, duplicates in by_question.items()
            if digest not in known
        ]
        cases.require_capacity(actor.project, len(new))
        changed, kept = 0, []
        for digest in [digest for digest in by_question if digest in known]:
            case, (row, fields) = known[digest], by_question[digest][0]
            given = {name: fields[name] for name in row.given if name != "revision"}
            with at_line(row.line):
                edits = _edits_since_export(case, str(row.given.get("revision") or ""), given)
                changed += _update(actor, case, edits)
            if audit.snapshot(case, given) != given:
                kept.append(case.pk)
                # Record the current values, or undoing a verdict or an erasure would restore the file's.
                fields.update(audit.snapshot(case, case_fields.FIELDS))
        if any(case.trace_id for case in new):
            Remasking.objects.create(project=actor.project)  # an old export may hold values masked since
        if Case.objects.bulk_create(new, batch_size=500):
            details = {"file": source, "added": len(new), "first": new[0].pk, "last": new[-1].pk}
            audit.record(project, actor.user, EvalAudit.CASE_IMPORTED, project.subject, details)
        _record_contributions(actor, known | {case.digest: case for case in new}, by_question)
    named = {rows[0][1][name] for rows in by_question.values() for name in ("expected_skill", "negative_for")}
    unregistered = sorted(named - {"", *actor.project.skills.values_list("name", flat=True)})
    return ImportResult(len(new), changed, len(by_question) - len(new) - changed, kept, unregistered)


def _update(actor: Actor, case: Case, given: dict[str, Any]) -> bool:
    """Apply the edits, and return whether they changed the case."""
    if audit.snapshot(case, given) == given:
        return False
    before = audit.snapshot(case, case_fields.FIELDS)
    contributions.record_edit(case, cases.revise(actor, case, given))
    # If the case names a user already, a row that names another is a second user with the same request.
    if not (before["trace_id"] or before["user_id"]):
        contributions.update_origin_ids(case, before)
    return True


def _record_contributions(actor: Actor, by_digest: dict[str, Case], by_question: RowsByDigest) -> None:
    known = defaultdict(list)
    for stored in Contribution.objects.filter(case__project=actor.project):
        known[stored.case_id].append(stored)
    new = []
    for digest, duplicates in by_question.items():
        case = by_digest[digest]
        earlier = known[case.pk]
        by_source: dict[tuple[str, str], dict[str, Any]] = {}
        for _row, fields in duplicates:
            by_source.setdefault((fields["trace_id"], fields["user_id"]), fields)
        for index, fields in enumerate(by_source.values()):
            origin = contributions.new_origin(case, fields, fields)
            if contribution := contributions.for_duplicate(origin, earlier) if earlier or index else origin:
                new.append(contribution)
    Contribution.objects.bulk_create(new, batch_size=500)


def _group_by_question(rows: Iterable[Row], masker: CaseMasker) -> RowsByDigest:
    """Validate and group the rows. Rows with the same question must have the same answer."""
    groups: RowsByDigest = defaultdict(list)
    for count, row in enumerate(rows, 1):
        if count > cases.MAX_CASES:
            raise TooLarge(_("A file holds at most %d cases.") % cases.MAX_CASES, field="file")
        with at_line(row.line):
            fields = case_fields.validate(masker.fields(row.given))
            (duplicates := groups[case_fields.digest(fields)]).append((row, fields))
            first, earlier = duplicates[0]
            for name in case_fields.ANSWER_FIELDS:
                if earlier[name] != fields[name]:
                    message = _("Line %d has the same request with another answer.")
                    raise InvalidRequest(message % first.line, field=name)
    if not groups:
        raise InvalidRequest(_("The file holds no cases."), field="file")
    return groups
