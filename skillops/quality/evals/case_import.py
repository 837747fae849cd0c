"""Applying many cases at once: all of them, or none."""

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
from skillops.quality.evals.case_masking import CaseMasker
from skillops.quality.evals.models import Case, Contribution, EvalAudit

REVISION_FIELDS = (*case_fields.ANSWER, "note", "trace_id", "user_id")


def revision(case: Case) -> str:
    # It starts with a letter, so that no spreadsheet reads it as a number or a date.
    return "-".join([f"c{case.pk}", *(_short_digest(getattr(case, name)) for name in REVISION_FIELDS)])


def _edits_since_export(case: Case, revision: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` without what the file left as it was exported. Refuses if both sides changed a field."""
    key, *digests = revision.split("-")
    if key != f"c{case.pk}" or len(digests) != len(REVISION_FIELDS):
        return dict(given)  # written by hand, or exported from another project
    exported = dict(zip(REVISION_FIELDS, digests, strict=True))
    mine = {name: value for name, value in given.items() if _short_digest(value) != exported.get(name)}
    decided = cases.with_linked_fields(mine)
    for name in REVISION_FIELDS:
        now = getattr(case, name)
        if (
            name in decided
            and _short_digest(now) != exported[name]
            and (name not in given or given[name] != now)
        ):
            raise Conflict(
                _(
                    "Case %(case)d was changed after this file was exported, and now has %(value)s. "
                    "Export it again, or empty the row's revision to overwrite that."
                )
                % {"case": case.pk, "value": case_fields.one_line(now)[:200]},
                field=name,
            )
    return mine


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
    try:
        yield
    except InvalidRequest as error:
        text = (
            _("Line %(line)d, %(field)s: %(problem)s") if error.field else _("Line %(line)d: %(problem)s")
        ) % {"line": line, "field": error.field, "problem": error}
        raise type(error)(text, field=error.field) from None


def import_rows(*, actor: Actor, rows: Iterable[Row], source: str = "") -> ImportResult:
    """A row whose question is a case already changes the fields that it has. No case is deleted."""
    wanted = _group_by_question(rows, CaseMasker(actor.project.id))
    with transaction.atomic():
        cases.lock_for_edit(actor)
        known = {case.digest: case for case in actor.project.cases.all()}
        new = [
            Case(project=actor.project, digest=digest, created_by=actor.user, **same[0][1])
            for digest, same in wanted.items()
            if digest not in known
        ]
        cases.require_capacity(actor.project, len(new))
        changed, kept = 0, []
        for digest in [digest for digest in wanted if digest in known]:
            case, (row, fields) = known[digest], wanted[digest][0]
            given = {name: fields[name] for name in row.given if name != "revision"}
            with at_line(row.line):
                edits = _edits_since_export(case, str(row.given.get("revision") or ""), given)
                changed += _update(actor, case, edits)
            if audit.snapshot(case, given) != given:
                kept.append(case.pk)
                # Or undoing a verdict, or an erasure, would bring the file's old values back.
                fields.update(audit.snapshot(case, case_fields.FIELDS))
        if any(case.trace_id for case in new):
            Remasking.objects.create(project=actor.project)  # an old export has what was masked since
        if Case.objects.bulk_create(new, batch_size=500):
            audit.record(
                project=actor.project,
                by=actor.user,
                action=EvalAudit.CASE_IMPORTED,
                subject=f"project:{actor.project.slug}",
                details={"file": source, "added": len(new), "first": new[0].pk, "last": new[-1].pk},
            )
        _record_contributions(actor, known | {case.digest: case for case in new}, wanted)
    named = {same[0][1][name] for same in wanted.values() for name in ("expected_skill", "negative_for")}
    unregistered = sorted(named - {"", *actor.project.skills.values_list("name", flat=True)})
    return ImportResult(len(new), changed, len(wanted) - len(new) - changed, kept, unregistered)


def _update(actor: Actor, case: Case, given: dict[str, Any]) -> bool:
    if audit.snapshot(case, given) == given:
        return False
    before = audit.snapshot(case, case_fields.FIELDS)
    contributions.record_edit(case, cases.revise(actor, case, given))
    # Where the case names a user already, a row that names another is a second user with the same request.
    if not (before["trace_id"] or before["user_id"]):
        contributions.update_origin_ids(case, before)
    return True


def _record_contributions(actor: Actor, by_digest: dict[str, Case], wanted: RowsByDigest) -> None:
    known = defaultdict(list)
    for one in Contribution.objects.filter(case__project=actor.project):
        known[one.case_id].append(one)
    new = []
    for digest, same in wanted.items():
        case = by_digest[digest]
        earlier = known[case.pk]
        by_source: dict[tuple[str, str], dict[str, Any]] = {}
        for _row, fields in same:
            by_source.setdefault((fields["trace_id"], fields["user_id"]), fields)
        for place, fields in enumerate(by_source.values()):
            origin = contributions.origin(case, fields, fields)
            if contribution := contributions.for_duplicate(origin, earlier) if earlier or place else origin:
                new.append(contribution)
    Contribution.objects.bulk_create(new, batch_size=500)


def _group_by_question(rows: Iterable[Row], masker: CaseMasker) -> RowsByDigest:
    found: RowsByDigest = defaultdict(list)
    for count, row in enumerate(rows, 1):
        if count > cases.MAX_CASES:
            raise TooLarge(_("A file holds at most %d cases.") % cases.MAX_CASES, field="file")
        with at_line(row.line):
            fields = case_fields.validate(masker.fields(row.given))
            (same := found[case_fields.digest(fields)]).append((row, fields))
            first, earlier = same[0]
            for name in case_fields.ANSWER:
                if earlier[name] != fields[name]:
                    raise InvalidRequest(
                        _("Line %d has the same request with another answer.") % first.line, field=name
                    )
    if not found:
        raise InvalidRequest(_("The file holds no cases."), field="file")
    return found
