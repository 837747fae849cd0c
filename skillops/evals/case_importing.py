"""Applying many cases at once: all of them, or none."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit
from skillops.accounts.roles import Actor
from skillops.errors import Refused, TooLarge
from skillops.evals import case_fields, cases
from skillops.evals.models import Case


@dataclass(frozen=True)
class Row:
    line: int
    given: dict[str, Any]


@dataclass(frozen=True)
class Imported:
    added: int
    changed: int
    unchanged: int
    unregistered: list[str]  # skills that the rows name


@contextmanager
def at_line(line: int) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        text = (
            _("Line %(line)d, %(field)s: %(problem)s") if error.field else _("Line %(line)d: %(problem)s")
        ) % {"line": line, "field": error.field, "problem": error}
        raise type(error)(text, field=error.field) from None


def apply(*, actor: Actor, rows: Iterable[Row], source: str = "") -> Imported:
    """A row whose question is a case already changes the fields that it has. No case is deleted."""
    wanted = _distinct(rows)
    with transaction.atomic():
        cases.begin(actor)
        known = {case.digest: case for case in actor.project.cases.all()}
        new = [
            Case(project=actor.project, digest=digest, created_by=actor.user, **fields)
            for digest, (_row, fields) in wanted.items()
            if digest not in known
        ]
        cases.require_room(actor.project, len(new))
        changed = 0
        for digest, (row, fields) in wanted.items():
            given = {name: fields[name] for name in row.given}
            if digest in known and audit.state(known[digest], given) != given:
                with at_line(row.line):
                    cases.revise(actor, known[digest], given)
                changed += 1
        if Case.objects.bulk_create(new, batch_size=500):
            audit.record(
                project=actor.project,
                by=actor.user,
                action="case.imported",
                subject=f"project:{actor.project.slug}",
                details={"file": source, "added": len(new), "first": new[0].pk, "last": new[-1].pk},
            )
    named = {fields[name] for _row, fields in wanted.values() for name in ("expected_skill", "negative_for")}
    unregistered = sorted(named - {"", *actor.project.skills.values_list("name", flat=True)})
    return Imported(len(new), changed, len(wanted) - len(new) - changed, unregistered)


def _distinct(rows: Iterable[Row]) -> dict[str, tuple[Row, dict[str, Any]]]:
    found: dict[str, tuple[Row, dict[str, Any]]] = {}
    for count, row in enumerate(rows, 1):
        if count > cases.MAX_CASES:
            raise TooLarge(_("A file holds at most %d cases.") % cases.MAX_CASES, field="file")
        with at_line(row.line):
            fields = case_fields.checked(row.given)
            first, earlier = found.setdefault(case_fields.digest(fields), (row, fields))
            for name in case_fields.ANSWER:
                if earlier[name] != fields[name]:
                    raise Refused(
                        _("Line %d has the same request with another answer.") % first.line, field=name
                    )
    if not found:
        raise Refused(_("The file holds no cases."), field="file")
    return found
