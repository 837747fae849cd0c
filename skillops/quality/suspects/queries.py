"""The choices that a router made, turns with no call among them, and the turns that came before."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from skillops.core.escaped_json import readable
from skillops.core.times import HOUR, MINUTE
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry import stored_spans

PAGE_ROWS = 20_000
REQUEST_LENGTH = 2000
PLAN_LENGTH = 8
# A page looks this far past its ends for the other calls made for a request.
MARGIN_US = 15 * MINUTE
AT_ONCE_US = 10_000_000
HISTORY_TURNS = 3
HISTORY_HOURS = 24

_WINDOW = "project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s"
_HOURS = f"hour BETWEEN intDiv(%(start)s, {HOUR}) AND intDiv(%(end)s, {HOUR})"
_CHOSEN = "NOT deleted AND called_by = '' AND fallback = ''"
_UNANSWERED = "NOT deleted AND calls = 0 AND request != ''"
_REQUEST = f"leftUTF8(context, {REQUEST_LENGTH})"
_CALL = f"trace_id, span_id, start_us, session_id, user_id, skill, version, {_REQUEST}, params, candidates"
_TURN = "trace_id, span_id, start_us, session_id, user_id, '', '', request, '', ''"


class RoutingChoice(NamedTuple):
    """What a scan needs to know of a choice."""

    trace_id: str
    span_id: str
    start_us: int
    session_id: str
    request: str
    lot: int  # a fixed random number
    skill: str = ""  # empty for a turn with no call
    candidates: str = ""
    confidence: float | None = None
    replaced: bool = False  # an alternate took over
    step: int = 1  # among the calls made for this request
    plan: Sequence[str] = ()  # their skills, where there are several
    switched_to: str = ""
    failed: bool = False
    asked_back: bool = False  # the agent answered with a question


class StoredChoice(NamedTuple):
    trace_id: str
    span_id: str
    start_us: int
    session_id: str
    user_id: str
    skill: str
    version: str
    request: str
    params: str
    candidates: str


class Piece(NamedTuple):
    """Those rows of a window that meet a condition."""

    condition: str
    values: dict[str, Any]  # with the window's `start` and `end`


def count(project_id: int, start_us: int, end_us: int) -> int:
    rows = client.select(
        project_id,
        f"""
        SELECT count() FROM calls FINAL WHERE {_WINDOW} AND {_CHOSEN}
        UNION ALL SELECT count() FROM turns FINAL WHERE {_WINDOW} AND {_HOURS} AND {_UNANSWERED}
        """,
        {"start": start_us, "end": end_us},
    )
    return sum(found for (found,) in rows)


def pages(project_id: int, start_us: int, end_us: int) -> Iterator[list[RoutingChoice]]:
    """Every choice once. A page is a stretch of its table's order, so that it reads little else."""
    window = {"start": start_us, "end": end_us}
    for piece, first, last in _stretches(project_id, "calls", "start_us", _CHOSEN, window):
        near = {"start": first or start_us, "end": last + 1 if last else end_us}
        yield _calls(project_id, Piece(piece.condition, piece.values | near))
    for piece, *_ in _stretches(project_id, "turns", "hour", f"{_HOURS} AND {_UNANSWERED}", window):
        yield _turns(project_id, piece)


def sample_page(project_id: int, start_us: int, end_us: int) -> list[RoutingChoice]:
    """About a page of the period's choices, in whole traces."""
    if not (parts := math.ceil(count(project_id, start_us, end_us) / PAGE_ROWS)):
        return []
    piece = Piece(f"modulo(cityHash64(trace_id), {parts}) = 0", {"start": start_us, "end": end_us})
    return _calls(project_id, piece) + _turns(project_id, piece)


def _stretches(
    project_id: int, table: str, time: str, wanted: str, window: dict[str, int]
) -> Iterator[tuple[Piece, int, int]]:
    """Each with the `time` at its ends, or 0 at an end of the window. Any cuts will do, so without FINAL."""
    after = f"({time} > %(first)s OR ({time} = %(first)s AND trace_id > %(first_id)s))"
    up_to = f"({time} < %(last)s OR ({time} = %(last)s AND trace_id <= %(last_id)s))"
    values: dict[str, Any] = window | {"first": 0, "first_id": ""}
    while cut := client.select(
        project_id,
        f"SELECT {time}, trace_id FROM {table} WHERE {_WINDOW} AND {wanted} AND {after} "
        f"ORDER BY project, {time}, trace_id LIMIT 1 OFFSET {PAGE_ROWS}",
        values,
    ):
        [(last, last_id)] = cut
        yield (
            Piece(f"{after} AND {up_to}", values | {"last": last, "last_id": last_id}),
            values["first"],
            last,
        )
        values = window | {"first": last, "first_id": last_id}
    yield Piece(after, values), values["first"], 0


def _calls(project_id: int, piece: Piece) -> list[RoutingChoice]:
    rows = client.select(
        project_id,
        f"""
        SELECT trace_id, c.span, c.start AS start_us, session, request, cityHash64(trace_id, c.span),
            c.skill, c.candidates, c.confidence, c.replaced, step, if(length(plan) > 1, plan, []),
            if(step = 1, switched_to, ''), c.failed
        FROM (
            SELECT trace_id, {_REQUEST} AS request, any(session_id) AS session,
                arraySort(x -> (x.start, x.span), groupArray(CAST(
                    (start_us, span_id, skill, candidates, confidence, outcome = 'alternate', chosen_by,
                        start_us + ifNull(duration_ms, 0) * 1000, status = 'failed'),
                    'Tuple(start Int64, span String, skill String, candidates String,
                        confidence Nullable(Float64), replaced Bool, chooser String, ended Float64,
                        failed Bool)'
                ))) AS made,
                arraySlice(arrayDistinct(arrayMap(x -> x.skill, made)), 1, {PLAN_LENGTH}) AS plan,
                made[1] AS one, made[2] AS two,
                if(two.skill != one.skill AND (one.chooser = '' OR one.chooser != two.chooser)
                    AND two.start > one.start AND two.start - one.ended BETWEEN -1000 AND {AT_ONCE_US},
                    two.skill, '') AS switched_to
            FROM calls FINAL
            PREWHERE project = %(project)s
                AND start_us >= %(start)s - {MARGIN_US} AND start_us < %(end)s + {MARGIN_US}
                AND trace_id IN (SELECT trace_id FROM calls WHERE {_WINDOW} AND {piece.condition})
            WHERE {_CHOSEN} GROUP BY trace_id, request
        ) ARRAY JOIN made AS c, arrayEnumerate(made) AS step
        WHERE start_us >= %(start)s AND start_us < %(end)s AND {piece.condition}
        """,
        piece.values,
    )
    return [one._replace(request=readable(one.request)) for one in starmap(RoutingChoice, rows)]


def _turns(project_id: int, piece: Piece) -> list[RoutingChoice]:
    rows = client.select(
        project_id,
        f"""
        SELECT trace_id, span_id, start_us, session_id, request, cityHash64(trace_id, span_id),
            match(reply, '[?？][[:space:]]*$')
        FROM turns FINAL WHERE {_WINDOW} AND {_HOURS} AND {piece.condition} AND {_UNANSWERED}
        """,
        piece.values,
    )
    if not rows:
        return []
    starts = [start_us for _, _, start_us, *_ in rows]
    asking = client.select(
        project_id,
        f"SELECT trace_id FROM spans WHERE project = %(project)s AND {_HOURS} AND trace_id IN wanted "
        "AND next_action = 'ask_user'",
        {"start": min(starts), "end": max(starts) + MARGIN_US},
        tables=[ExternalTable("wanted", [("trace_id", "String")], [row[:1] for row in rows])],
    )
    asked = {trace_id for (trace_id,) in asking}
    return [RoutingChoice(*row[:-1])._replace(asked_back=bool(row[-1]) or row[0] in asked) for row in rows]


def find(project_id: int, keys: Sequence[tuple[str, str]]) -> list[StoredChoice]:
    """Calls, or turns with no call, by trace and span. Those that do not exist are left out."""
    if not keys or not (places := stored_spans.trace_hours(project_id, {trace_id for trace_id, _ in keys})):
        return []
    hours = sorted({hour for _, hour in places})
    rows = client.select(
        project_id,
        f"""
        SELECT {_CALL} FROM calls FINAL
        PREWHERE {_WINDOW} AND intDiv(start_us, {HOUR}) IN %(hours)s AND (trace_id, span_id) IN wanted
        WHERE NOT deleted
        UNION ALL
        SELECT {_TURN} FROM turns FINAL
        PREWHERE project = %(project)s AND hour IN %(hours)s AND trace_id IN (SELECT trace_id FROM wanted)
        WHERE NOT deleted AND calls = 0 AND (trace_id, span_id) IN wanted
        """,
        {"start": hours[0] * HOUR, "end": (hours[-1] + 1) * HOUR, "hours": hours},
        tables=[ExternalTable("wanted", [("trace_id", "String"), ("span_id", "String")], keys)],
    )
    return [one._replace(request=readable(one.request)) for one in starmap(StoredChoice, rows)]


def random_calls(
    project_id: int, start_us: int, end_us: int, size: int, *, skill: str | None, distinct: bool
) -> list[tuple[str, str]]:
    """The trace and span of calls with a request, in a fixed random order."""
    values: dict[str, Any] = {"start": start_us, "end": end_us, "size": size, "skill": skill or ""}
    # A later call for the same request shows the plan, and not where that request belongs.
    return client.select(
        project_id,
        f"""
        SELECT trace_id, span_id FROM calls FINAL
        WHERE {_WINDOW} AND {_CHOSEN} AND has_context {"" if skill is None else "AND skill = %(skill)s"}
            {"AND came_after = ''" if distinct else ""}
        ORDER BY cityHash64(trace_id, span_id) {"LIMIT 1 BY cityHash64(context)" if distinct else ""}
        LIMIT %(size)s
        """,
        values,
    )


def histories(project_id: int, of: Sequence[RoutingChoice | StoredChoice]) -> dict[str, list[dict[str, str]]]:
    """By trace, what was said in the turns before it in its session, oldest first."""
    if not (of := [choice for choice in of if choice.session_id]):
        return {}
    starts = [choice.start_us for choice in of]
    wanted = list({(choice.trace_id, choice.session_id) for choice in of})
    rows = client.select(
        project_id,
        f"""
        SELECT trace_id, earlier FROM (
            SELECT trace_id, groupArray((request, reply)) OVER (
                PARTITION BY session_id ORDER BY start_us, trace_id
                ROWS BETWEEN {HISTORY_TURNS} PRECEDING AND 1 PRECEDING
            ) AS earlier
            FROM turns FINAL
            WHERE project = %(project)s AND {_HOURS} AND NOT deleted
                AND session_id IN (SELECT session_id FROM wanted)
        ) WHERE trace_id IN (SELECT trace_id FROM wanted)
        """,
        {"start": min(starts) - HISTORY_HOURS * HOUR, "end": max(starts)},
        tables=[ExternalTable("wanted", [("trace_id", "String"), ("session_id", "String")], wanted)],
    )
    return {
        trace_id: [
            {"role": role, "content": text}
            for turn in earlier
            for role, text in zip(("user", "assistant"), turn, strict=True)
            if text
        ]
        for trace_id, earlier in rows
    }


def turns_before(project_id: int, turns: Collection[tuple[int, str, str]]) -> set[tuple[int, str, str]]:
    """Every turn that `histories` may quote for these, and some more. Each is a start, trace and session."""
    if not (sessions := {(session_id,) for _start_us, _trace_id, session_id in turns if session_id}):
        return set()
    rows = client.select(
        project_id,
        f"""
        SELECT start_us, trace_id, session_id FROM turns FINAL
        WHERE project = %(project)s AND {_HOURS} AND NOT deleted AND session_id IN wanted
        """,
        {"start": min(turns)[0] - HISTORY_HOURS * HOUR, "end": max(turns)[0]},
        tables=[ExternalTable("wanted", [("session_id", "String")], list(sessions))],
    )
    return set(rows)
