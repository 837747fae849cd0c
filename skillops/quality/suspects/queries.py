"""Reads routing choices from ClickHouse, and the turns that came before them.

A choice is a top-level call that a model chose, or a trace that has a request but no call. A call's
`context` is its request, and `chosen_by` is the model call that chose it. `wanted` is a table of ids.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import starmap
from typing import Any, NamedTuple

import msgspec

from skillops.core.escaped_json import readable
from skillops.core.times import HOUR, MINUTE
from skillops.quality.suspects.models import CallId
from skillops.quality.text.follow_ups import HISTORY_TURNS
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry import stored_spans
from skillops.telemetry.spans import BUILT_IN_SERVER

PAGE_ROWS = 20_000
MAX_REQUEST_LENGTH = 2000
MAX_PLAN_LENGTH = 8  # skills in `RoutingChoice.plan`
# A page reads this far beyond its time range, to find the other calls that were made for a request.
MARGIN_US = 15 * MINUTE
# A request's second call is a switch if it is to another skill, and starts this soon after the first ended.
# A tool that follows a SKILL.md's activation is no switch, since it carries out that skill.
MAX_SWITCH_GAP_US = 10_000_000
HISTORY_HOURS = 24  # how far back a session's earlier turns are looked for

_WINDOW = "project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s"
_HOURS = f"hour BETWEEN intDiv(%(start)s, {HOUR}) AND intDiv(%(end)s, {HOUR})"
# Top-level and a first attempt. A user's own choice cannot be a mis-route, and nor can a step such as reading
# a file, which a coding agent takes for any request.
IS_ROUTED = (
    "NOT deleted AND called_by = '' AND fallback = '' "
    f"AND trigger != 'user' AND server != '{BUILT_IN_SERVER}'"
)
HAS_NO_CALL = "NOT deleted AND calls = 0 AND request != ''"
_REQUEST = f"leftUTF8(context, {MAX_REQUEST_LENGTH})"
_TURN_COLUMNS = ("trace_id", "span_id", "start_us", "session_id", "user_id", "agent")
_CALL_COLUMNS = (*_TURN_COLUMNS, "skill", "version", "params", "server")

Turn = tuple[int, str, str]  # start, trace id and session id


class RoutingChoice(NamedTuple):
    """A routing choice, with the signals that a scan scores it by."""

    trace_id: str
    span_id: str
    start_us: int
    session_id: str
    request: str
    draw_order: int  # a hash of the ids, which gives a repeatable random order for sampling
    skill: str = ""  # empty for a turn with no call
    candidates: str = ""  # a JSON list of the skills on offer
    confidence: float | None = None
    replaced: bool = False  # the call failed, and an alternate skill took over
    step: int = 1  # the call's position among the calls made for this request
    plan: Sequence[str] = ()  # the skills of all this request's calls, if there are several
    switched_to: str = ""  # on a request's first call, the skill that the agent switched to
    failed: bool = False
    asked_back: bool = False  # the agent answered with a question

    @property
    def call_id(self) -> CallId:
        return self.trace_id, self.span_id


class Selection(NamedTuple):
    """A SQL condition that selects some of a period's rows."""

    condition: str
    values: dict[str, Any]  # to bind, including the period's `start` and `end`


def count(project_id: int, start_us: int, end_us: int) -> int:
    sql = f"""
        SELECT count() FROM calls FINAL WHERE {_WINDOW} AND {IS_ROUTED}
        UNION ALL SELECT count() FROM turns FINAL WHERE {_WINDOW} AND {_HOURS} AND {HAS_NO_CALL}
    """
    return sum(rows for (rows,) in client.select(project_id, sql, {"start": start_us, "end": end_us}))


def pages(project_id: int, start_us: int, end_us: int) -> Iterator[list[RoutingChoice]]:
    """Yield the period's choices in pages. Each page is a range of the sort key, so it reads little."""
    window = {"start": start_us, "end": end_us}
    for selection, first, last in _page_ranges(project_id, "calls", "start_us", IS_ROUTED, window):
        page_window = {"start": first or start_us, "end": last + 1 if last else end_us}
        yield _choices_with_a_call(project_id, Selection(selection.condition, selection.values | page_window))
    for selection, *_ in _page_ranges(project_id, "turns", "hour", f"{_HOURS} AND {HAS_NO_CALL}", window):
        yield _choices_without_a_call(project_id, selection)


def sample_page(project_id: int, start_us: int, end_us: int) -> list[RoutingChoice]:
    """Return a sample of the period's choices, about a page long, made of whole traces."""
    if not (slices := math.ceil(count(project_id, start_us, end_us) / PAGE_ROWS)):
        return []
    selection = Selection(f"modulo(cityHash64(trace_id), {slices}) = 0", {"start": start_us, "end": end_us})
    return _choices_with_a_call(project_id, selection) + _choices_without_a_call(project_id, selection)


def _page_ranges(
    project_id: int, table: str, time: str, condition: str, window: dict[str, int]
) -> Iterator[tuple[Selection, int, int]]:
    """Yield each page's selection, and its first and last `time` value (0 where it is open-ended).

    This needs no FINAL: a replaced row only makes a page a little shorter.
    """
    after = f"({time} > %(first)s OR ({time} = %(first)s AND trace_id > %(first_id)s))"
    up_to = f"({time} < %(last)s OR ({time} = %(last)s AND trace_id <= %(last_id)s))"
    sql = f"""
        SELECT {time}, trace_id FROM {table} WHERE {_WINDOW} AND {condition} AND {after}
        ORDER BY project, {time}, trace_id LIMIT 1 OFFSET {PAGE_ROWS}
    """
    values: dict[str, Any] = window | {"first": 0, "first_id": ""}
    while page_end := client.select(project_id, sql, values):
        [(last, last_id)] = page_end
        page = Selection(f"{after} AND {up_to}", values | {"last": last, "last_id": last_id})
        yield page, values["first"], last
        values = window | {"first": last, "first_id": last_id}
    yield Selection(after, values), values["first"], 0


def _choices_with_a_call(project_id: int, selection: Selection) -> list[RoutingChoice]:
    sql = f"""
        SELECT trace_id, c.span, c.start AS start_us, session, request, cityHash64(trace_id, c.span),
            c.skill, c.candidates, c.confidence, c.replaced, step, if(length(plan) > 1, plan, []),
            if(step = 1, switched_to, ''), c.failed
        FROM (
            SELECT trace_id, {_REQUEST} AS request, any(session_id) AS session,
                arraySort(x -> (x.start, x.span), groupArray(CAST(
                    (start_us, span_id, skill, candidates, confidence, outcome = 'alternate', chosen_by,
                        start_us + ifNull(duration_ms, 0) * 1000, status = 'failed', trigger != ''),
                    'Tuple(start Int64, span String, skill String, candidates String,
                        confidence Nullable(Float64), replaced Bool, chooser String, ended Float64,
                        failed Bool, activates Bool)'
                ))) AS steps,
                arraySlice(arrayDistinct(arrayMap(x -> x.skill, steps)), 1, {MAX_PLAN_LENGTH}) AS plan,
                steps[1] AS call1, steps[2] AS call2,
                if(call2.skill != call1.skill AND (call1.chooser = '' OR call1.chooser != call2.chooser)
                    AND call2.start > call1.start AND call1.activates <= call2.activates
                    AND call2.start - call1.ended BETWEEN -1000 AND {MAX_SWITCH_GAP_US},
                    call2.skill, '') AS switched_to
            FROM calls FINAL
            PREWHERE project = %(project)s
                AND start_us >= %(start)s - {MARGIN_US} AND start_us < %(end)s + {MARGIN_US}
                AND trace_id IN (SELECT trace_id FROM calls WHERE {_WINDOW} AND {selection.condition})
            WHERE {IS_ROUTED} GROUP BY trace_id, request
        ) ARRAY JOIN steps AS c, arrayEnumerate(steps) AS step
        WHERE start_us >= %(start)s AND start_us < %(end)s AND {selection.condition}
    """
    rows = client.select(project_id, sql, selection.values)
    return [choice._replace(request=readable(choice.request)) for choice in starmap(RoutingChoice, rows)]


def _choices_without_a_call(project_id: int, selection: Selection) -> list[RoutingChoice]:
    sql = f"""
        SELECT trace_id, span_id, start_us, session_id, request, cityHash64(trace_id, span_id),
            match(reply, '[?？][[:space:]]*$')
        FROM turns FINAL WHERE {_WINDOW} AND {_HOURS} AND {selection.condition} AND {HAS_NO_CALL}
    """
    if not (rows := client.select(project_id, sql, selection.values)):
        return []
    starts = [start_us for _, _, start_us, *_ in rows]
    asking_rows = client.select(
        project_id,
        f"SELECT trace_id FROM spans WHERE project = %(project)s AND {_HOURS} AND trace_id IN wanted "
        "AND next_action = 'ask_user'",
        {"start": min(starts), "end": max(starts) + MARGIN_US},
        tables=[ExternalTable.of_strings("wanted", "trace_id", (row[0] for row in rows))],
    )
    asking_traces = {trace_id for (trace_id,) in asking_rows}
    return [
        RoutingChoice(*row[:-1])._replace(asked_back=bool(row[-1]) or row[0] in asking_traces) for row in rows
    ]


def find(project_id: int, keys: Sequence[CallId]) -> list[dict[str, Any]]:
    """Read the choices that exist, each with the fields of `Choice` but `history`, and the `FILTERS`."""
    if not keys or not (stored := stored_spans.trace_hours(project_id, {trace_id for trace_id, _ in keys})):
        return []
    hours = sorted({hour for _, hour in stored})
    sql = f"""
        SELECT {_REQUEST}, candidates, {", ".join(_CALL_COLUMNS)} FROM calls FINAL
        PREWHERE {_WINDOW} AND intDiv(start_us, {HOUR}) IN %(hours)s AND (trace_id, span_id) IN wanted
        WHERE NOT deleted
        UNION ALL
        SELECT request, '', {", ".join(_TURN_COLUMNS)}, '', '', '', '' FROM turns FINAL
        PREWHERE project = %(project)s AND hour IN %(hours)s AND trace_id IN (SELECT trace_id FROM wanted)
        WHERE NOT deleted AND calls = 0 AND (trace_id, span_id) IN wanted
    """
    values = {"start": hours[0] * HOUR, "end": (hours[-1] + 1) * HOUR, "hours": hours}
    id_table = ExternalTable("wanted", [("trace_id", "String"), ("span_id", "String")], keys)
    return [
        dict(zip(_CALL_COLUMNS, columns, strict=True))
        | {"request": readable(request), "candidates": msgspec.json.decode(candidates or "[]")}
        for request, candidates, *columns in client.select(project_id, sql, values, tables=[id_table])
    ]


def random_calls(project_id: int, start_us: int, end_us: int, size: int, skill: str) -> list[CallId]:
    """Return `size` routed calls with distinct requests, in a fixed order. An empty `skill` means any."""
    # Take only a request's first call, whose `came_after` is empty. Later calls only follow from the first.
    sql = f"""
        SELECT trace_id, span_id FROM calls FINAL
        WHERE {_WINDOW} AND {IS_ROUTED} AND has_context {"AND skill = %(skill)s" if skill else ""}
            AND came_after = ''
        ORDER BY cityHash64(trace_id, span_id) LIMIT 1 BY cityHash64(context)
        LIMIT %(size)s
    """
    return client.select(project_id, sql, {"start": start_us, "end": end_us, "size": size, "skill": skill})


def histories(project_id: int, turns: Collection[Turn]) -> dict[str, list[dict[str, str]]]:
    """Return the chat messages that came before each turn in its session, oldest first, by trace id."""
    if not (turns := [(start_us, trace_id, session) for start_us, trace_id, session in turns if session]):
        return {}
    sql = f"""
        SELECT trace_id, earlier FROM (
            SELECT trace_id, groupArray((request, reply)) OVER (
                PARTITION BY session_id ORDER BY start_us, trace_id
                ROWS BETWEEN {HISTORY_TURNS} PRECEDING AND 1 PRECEDING
            ) AS earlier
            FROM turns FINAL
            WHERE project = %(project)s AND {_HOURS} AND NOT deleted AND NOT is_repeat
                AND session_id IN (SELECT session_id FROM wanted)
        ) WHERE trace_id IN (SELECT trace_id FROM wanted)
    """
    ids = list({(trace_id, session) for _start_us, trace_id, session in turns})
    table = ExternalTable("wanted", [("trace_id", "String"), ("session_id", "String")], ids)
    return {
        trace_id: [
            {"role": role, "content": text}
            for turn in history
            for role, text in zip(("user", "assistant"), turn, strict=True)
            if text
        ]
        for trace_id, history in client.select(project_id, sql, _history_window(turns), tables=[table])
    }


def _history_window(turns: Collection[Turn]) -> dict[str, int]:
    return {"start": min(turns)[0] - HISTORY_HOURS * HOUR, "end": max(turns)[0]}


def turns_before(project_id: int, turns: Collection[Turn]) -> set[Turn]:
    """Return every turn that `histories` may quote for these turns, and possibly more."""
    if not (sessions := {session_id for _start_us, _trace_id, session_id in turns if session_id}):
        return set()
    sql = f"""
        SELECT start_us, trace_id, session_id FROM turns FINAL
        WHERE project = %(project)s AND {_HOURS} AND NOT deleted AND session_id IN wanted
    """
    id_table = ExternalTable.of_strings("wanted", "session_id", sessions)
    return set(client.select(project_id, sql, _history_window(turns), tables=[id_table]))
