"""Short builders of spans, for testing trace assembly without a database. Times are in milliseconds."""

import json

from ingest.process.assembly import AssemblyRules, assemble_all
from skillops.telemetry.spans import Span

START_US = 1_790_000_000_000_000


def span(span_id, parent="", *, at=0, ms=10, kind="other", **fields):
    return Span("t", span_id, START_US + at * 1000, parent, ms, kind, **fields)


def call(span_id, parent="", skill="weather", **fields):
    return span(span_id, parent, kind="skill", name=skill, **fields)


def failure(*arguments, **fields):
    return call(*arguments, status="failed", **fields)


def llm(span_id, parent="", tokens=None, *, asks=(), **fields):
    """`asks` holds skills, or (call id, skill) pairs."""
    if asks:
        pairs = [("", ask) if isinstance(ask, str) else ask for ask in asks]
        fields |= {"requested": json.dumps(pairs), "next_action": "call_skill", "next_skill": pairs[0][1]}
    return span(span_id, parent, **{"kind": "llm", "input_tokens": tokens, **fields})


def rows(spans):
    return assemble_all([spans], AssemblyRules())


def calls(*spans):
    return {row.span_id: row for row in rows(spans).calls if not row.deleted}


def model_calls(*spans):
    return {row.span_id: row for row in rows(spans).model_calls if not row.deleted}
