"""Reads routing choices from ClickHouse, and the turns that came before them.

A choice is a top-level call that is not a fallback, or a trace that has a request but no call.
"""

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
MAX_REQUEST_LENGTH = 2000
MAX_PLAN_LENGTH = 8
# A page reads this far beyond its time range, to find the other calls that were made for a request.
MARGIN_US = 15 * MINUTE
# A request's second call is a switch if it is to another skill, and starts this soon after the first ended.
MAX_SWITCH_GAP_US = 10_000_000
HISTORY_TURNS = 3
HISTORY_HOURS = 24

_WINDOW = "project = %(project)s AND start_us >= %(start)s AND start_us < %(end)s"
_HOURS = f"hour BETWEEN intDiv(%(start)s, {HOUR}) AND intDiv(%(end)s, {HOUR})"
_IS_ROUTED = "NOT deleted AND called_by = '' AND fallback = ''"
_HAS_NO_CALL = "NOT deleted AND calls = 0 AND request != ''"
_REQUEST = f"leftUTF8(context, {MAX_REQUEST_LENGTH})"
_CALL_COLUMNS = (
    f"trace_id, span_id, start_us, session_id, user_id, skill, version, {_REQUEST}, params, candidates"
)
_SUMMARY_COLUMNS = "trace_id, span_id, start_us, session_id, user_id, '', '', request, '', ''"


class RoutingChoice(NamedTuple):
    """A routing choice, with the signals that a scan scores it by."""

    trace_id: str
    span_id: str
    start_us: int
    session_id: str
    request: str
    lot: int  # a hash of the ids, which gives a repeatable random order for sampling
    skill: str = ""  # empty for a turn with no call
    candidates: str = ""
    confidence: float | None = None
    replaced: bool = False  # an alternate took over
    step: int = 1  # its position among the calls made for this request
    plan: Sequence[str] = ()  # their skills, where there are several
    switched_to: str = ""  # on a first step, the skill that the agent switched to
    failed: bool = False
    asked_back: bool = False  # the agent answered with a question


class StoredChoice(NamedTuple):
    """A routing choice, with the fields that a suspect or a case copies."""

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


class Selection(NamedTuple):
    """A SQL condition that selects some of a period's rows."""

    condition: str
    values: dict[str, Any]  # to bind, including the period's `start` and `end`


def count(project_id: int, start_us: int, end_us: int) -> int:
    rows = client.select(
        project_id,
        f"""
        SELECT count() FROM calls FINAL WHERE {_WINDOW} AND {_IS_ROUTED}
        UNION ALL SELECT count() FROM turns FINAL WHERE {_WINDOW} AND {_HOURS} AND {_HAS_NO_CALL}
        """,
        {"start": start_us, "end": end_us},
    )
    return sum(found for (found,) in rows)


def pages(project_id: int, start_us: int, end_us: int) -> Iterator[list[RoutingChoice]]:
    """Yield each of the period's choices once. A page is a range of its table's sort key, to read little."""
    window = {"start": start_us, "end": end_us}
    for selection, first, last in _page_ranges(project_id, "calls", "start_us", _IS_ROUTED, window):
        near = {"start": first or start_us, "end": last + 1 if last else end_us}
        yield _choices_with_a_call(project_id, Selection(selection.condition, selection.values | near))
    for selection, *_ in _page_ranges(project_id, "turns", "hour", f"{_HOURS} AND {_HAS_NO_CALL}", window):
        yield _choices_without_a_call(project_id, selection)


def sample_page(project_id: int, start_us: int, end_us: int) -> list[RoutingChoice]:
    """Return a sample of the period's choices, about a page long, made of whole traces."""
    if not (parts := math.ceil(count(project_id, start_us, end_us) / PAGE_ROWS)):
        return []
    selection = Selection(f"modulo(cityHash64(trace_id), {parts}) = 0", {"start": start_us, "end": end_us})
    return _choices_with_a_call(project_id, selection) + _choices_without_a_call(project_id, selection)


def _page_ranges(
    project_id: int, table: str, time: str, wanted: str, window: dict[str, int]
) -> Iterator[tuple[Selection, int, int]]:
    """Yield each page's selection, and its first and last value of the column `time` (0 at either end).

    This needs no FINAL: a replaced row only makes a page a little shorter.
    """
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
            Selection(f"{after} AND {up_to}", values | {"last": last, "last_id": last_id}),
            values["first"],
            last,
        )
        values = window | {"first": last, "first_id": last_id}
    yield Selection(after, values), values["first"], 0


def _choices_with_a_call(project_id: int, selection: Selection) -> list[RoutingChoice]:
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
                ))) AS steps,
                arraySlice(arrayDistinct(arrayMap(x -> x.skill, steps)), 1, {MAX_PLAN_LENGTH}) AS plan,
                steps[1] AS call1, steps[2] AS call2,
                if(call2.skill != call1.skill AND (call1.chooser = '' OR call1.chooser != call2.chooser)
                    AND call2.start > call1.start
                    AND call2.start - call1.ended BETWEEN -1000 AND {MAX_SWITCH_GAP_US},
                    call2.skill, '') AS switched_to
            FROM calls FINAL
            PREWHERE project = %(project)s
                AND start_us >= %(start)s - {MARGIN_US} AND start_us < %(end)s + {MARGIN_US}
                AND trace_id IN (SELECT trace_id FROM calls WHERE {_WINDOW} AND {selection.condition})
            WHERE {_IS_ROUTED} GROUP BY trace_id, request
        ) ARRAY JOIN steps AS c, arrayEnumerate(steps) AS step
        WHERE start_us >= %(start)s AND start_us < %(end)s AND {selection.condition}
        """,
        selection.values,
    )
    return [choice._replace(request=readable(choice.request)) for choice in starmap(RoutingChoice, rows)]


def _choices_without_a_call(project_id: int, selection: Selection) -> list[RoutingChoice]:
    rows = client.select(
        project_id,
        f"""
        SELECT trace_id, span_id, start_us, session_id, request, cityHash64(trace_id, span_id),
            match(reply, '[?？][[:space:]]*$')
        FROM turns FINAL WHERE {_WINDOW} AND {_HOURS} AND {selection.condition} AND {_HAS_NO_CALL}
        """,
        selection.values,
    )
    if not rows:
        return []
    starts = [start_us for _, _, start_us, *_ in rows]
    asking_user = client.select(
        project_id,
        f"SELECT trace_id FROM spans WHERE project = %(project)s AND {_HOURS} AND trace_id IN wanted "
        "AND next_action = 'ask_user'",
        {"start": min(starts), "end": max(starts) + MARGIN_US},
        tables=[ExternalTable.of_strings("wanted", "trace_id", (row[0] for row in rows))],
    )
    asking_traces = {trace_id for (trace_id,) in asking_user}
    return [
        RoutingChoice(*row[:-1])._replace(asked_back=bool(row[-1]) or row[0] in asking_traces) for row in rows
    ]


def find(project_id: int, keys: Sequence[tuple[str, str]]) -> list[StoredChoice]:
    """Read the choices with these (trace id, span id) keys. Those that do not exist are left out."""
    if not keys or not (stored := stored_spans.trace_hours(project_id, {trace_id for trace_id, _ in keys})):
        return []
    hours = sorted({hour for _, hour in stored})
    rows = client.select(
        project_id,
        f"""
        SELECT {_CALL_COLUMNS} FROM calls FINAL
        PREWHERE {_WINDOW} AND intDiv(start_us, {HOUR}) IN %(hours)s AND (trace_id, span_id) IN wanted
        WHERE NOT deleted
        UNION ALL
        SELECT {_SUMMARY_COLUMNS} FROM turns FINAL
        PREWHERE project = %(project)s AND hour IN %(hours)s AND trace_id IN (SELECT trace_id FROM wanted)
        WHERE NOT deleted AND calls = 0 AND (trace_id, span_id) IN wanted
        """,
        {"start": hours[0] * HOUR, "end": (hours[-1] + 1) * HOUR, "hours": hours},
        tables=[ExternalTable("wanted", [("trace_id", "String"), ("span_id", "String")], keys)],
    )
    return [choice._replace(request=readable(choice.request)) for choice in starmap(StoredChoice, rows)]


def random_calls(
    project_id: int, start_us: int, end_us: int, size: int, *, skill: str | None
) -> list[tuple[str, str]]:
    """Return the (trace id, span id) of `size` routed calls with distinct requests, in a fixed order."""
    values: dict[str, Any] = {"start": start_us, "end": end_us, "size": size, "skill": skill or ""}
    # Take only a request's first call: later ones are steps of a plan, not its routing.
    return client.select(
        project_id,
        f"""
        SELECT trace_id, span_id FROM calls FINAL
        WHERE {_WINDOW} AND {_IS_ROUTED} AND has_context {"" if skill is None else "AND skill = %(skill)s"}
            AND came_after = ''
        ORDER BY cityHash64(trace_id, span_id) LIMIT 1 BY cityHash64(context)
        LIMIT %(size)s
        """,
        values,
    )


def histories(
    project_id: int, choices: Sequence[RoutingChoice | StoredChoice]
) -> dict[str, list[dict[str, str]]]:
    """Return the chat messages of the turns before each choice in its session, oldest first, by trace id."""
    if not (choices := [choice for choice in choices if choice.session_id]):
        return {}
    starts = [choice.start_us for choice in choices]
    wanted = list({(choice.trace_id, choice.session_id) for choice in choices})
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
    """Return at least every turn that `histories` may quote for these. A turn is (start, trace, session)."""
    if not (sessions := {session_id for _start_us, _trace_id, session_id in turns if session_id}):
        return set()
    rows = client.select(
        project_id,
        f"""
        SELECT start_us, trace_id, session_id FROM turns FINAL
        WHERE project = %(project)s AND {_HOURS} AND NOT deleted AND session_id IN wanted
        """,
        {"start": min(turns)[0] - HISTORY_HOURS * HOUR, "end": max(turns)[0]},
        tables=[ExternalTable.of_strings("wanted", "session_id", sessions)],
    )
    return set(rows)
