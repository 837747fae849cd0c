"""Short builders of spans, for testing trace assembly without a database. Times are in milliseconds."""

import json

from ingest.process.assembly import AssemblyRules, assemble_all
from skillops.telemetry.spans import Span

START_US = 1_790_000_000_000_000


def span(span_id, parent="", *, at=0, ms=10, kind="other", **fields):
    """A span of trace "t" that starts `at` ms after START_US and lasts `ms`."""
    return Span("t", span_id, START_US + at * 1000, parent, ms, kind, **fields)


def call(span_id, parent="", skill="weather", **fields):
    return span(span_id, parent, kind="skill", name=skill, **fields)


def failure(*arguments, **fields):
    return call(*arguments, status="failed", **fields)


def llm(span_id, parent="", tokens=None, *, asks=(), **fields):
    """A model call. `tokens` is its input count, and `asks` the skills or (call id, skill) pairs it chose."""
    if asks:
        pairs = [("", ask) if isinstance(ask, str) else ask for ask in asks]
        fields |= {"requested": json.dumps(pairs), "next_action": "call_skill", "next_skill": pairs[0][1]}
    return span(span_id, parent, **{"kind": "llm", "input_tokens": tokens, **fields})


def rows(spans):
    """Assemble the spans as one trace, and return all the derived rows."""
    return assemble_all([spans], AssemblyRules())


def calls(*spans):
    """Assemble the spans, and return the calls by span id."""
    return {row.span_id: row for row in rows(spans).calls if not row.deleted}


def model_calls(*spans):
    """Assemble the spans, and return the model calls by span id."""
    return {row.span_id: row for row in rows(spans).model_calls if not row.deleted}


def tangled_trace(rng):
    """Random spans with ties in time, cycles, missing parents, MCP wrappers, fallbacks and repeated ids."""
    ids = [f"s{n}" for n in range(rng.randint(1, 14))]
    spans = []
    for span_id in ids + rng.choices(ids, k=2):
        id_and_parent = span_id, rng.choice([*ids, "", "", "gone"])
        fields = {
            "at": rng.choice([0, 0, 5, 20, 40, 60, 3_600_000]),
            "ms": rng.choice([None, 1, 10]),
            "session_id": rng.choice(["", "", "x", "y"]),
            "context": rng.choice(["", "p", "q"]),
            "status": rng.choice(["success", "success", "failed", "failed", "paused"]),
            "stored_ns": len(spans),
        }
        match rng.choice(["call", "call", "llm", "llm", "agent", "route", "other"]):
            case "call":
                fields |= {
                    "role": rng.choice(["", "mcp_client", "mcp_server"]),
                    "call_id": rng.choice(["", "c"]),
                }
                if rng.random() < 0.15:
                    fields |= {
                        "fallback": rng.choice(["retry", "alternate", "exhausted"]),
                        "fallback_of": rng.choice(ids),
                    }
                spans.append(call(*id_and_parent, rng.choice("ab"), **fields))
            case "llm":
                asks = rng.choice([(), ["a"], [("c", "a"), ("d", "b")]])
                spans.append(
                    llm(*id_and_parent, rng.choice([None, 10, 20]), asks=asks, model="gpt-4o-mini", **fields)
                )
            case kind:
                spans.append(
                    span(*id_and_parent, kind=kind, input_tokens=rng.choice([None, None, 30]), **fields)
                )
    return spans
