"""Findings as people read them: worded, and without those that are muted."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from skillops.accounts.models import Project
from skillops.findings import wording
from skillops.findings.kinds import GRAVE, Kind
from skillops.telemetry import findings
from skillops.telemetry.findings import Found, Question
from skillops.telemetry.scope import Scope
from skillops.telemetry.traces import Trace


@dataclass
class Finding:
    start_us: int
    trace_id: str
    span_id: str
    kind: str
    session_id: str
    skill: str
    version: str
    figures: dict[str, Any]
    muted: bool

    @property
    def message(self) -> str:
        return wording.message(self.kind, self.skill, self.figures)

    @property
    def label(self) -> str:
        return str(Kind(self.kind).label)

    @property
    def tone(self) -> str:
        return "" if self.muted else tone(self.kind)


def tone(kind: str) -> str:
    return "bad" if kind in GRAVE else "warn"


def question(project: Project, scope: Scope, *, kinds: Collection[str] = (), **narrowing: Any) -> Question:
    """No kinds means all of them."""
    registered = list(project.skills.values_list("name", flat=True))
    mutes = list(project.mutes.values_list("skill", "kind"))
    return Question(scope, registered, mutes, kinds or Kind.values, **narrowing)


def page(asked: Question, *, limit: int, cursor: str = "") -> tuple[list[Finding], str | None]:
    rows, following = findings.page(asked, limit=limit, cursor=cursor)
    return [_finding(row) for row in rows], following


def of_trace(project: Project, trace: Trace) -> list[Finding]:
    """In the order of the calls, the muted ones included."""
    rows = trace.flagged
    kinds = {kind for row in rows for kind in row.kinds}
    if findings.may_repeat(project.id, rows):
        kinds.add(Kind.DUPLICATE_SIDE_EFFECT.value)
    if not kinds:
        return []
    scope = Scope(project.id, rows[0].start_us, rows[-1].start_us + 1)
    asked = question(project, scope, kinds=kinds, muted=None, trace_id=trace.trace_id)
    found, _following = page(asked, limit=len(rows) * len(kinds))
    return sorted(found, key=lambda one: (one.start_us, one.span_id, Kind.values.index(one.kind)))


def _finding(row: Found) -> Finding:
    return Finding(**row._asdict() | {"figures": msgspec.json.decode(row.figures)})
