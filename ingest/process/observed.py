"""Recording the tool definitions that a round's spans show."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import msgspec

from ingest.common import tools
from ingest.common.tools import Tool, Tools
from ingest.process.servers import SkillNames
from skillops.core import jobs
from skillops.definitions import names
from skillops.registry import sightings
from skillops.registry.sightings import NewSighting
from skillops.telemetry.spans import Span

logger = logging.getLogger(__name__)

MAX_DEFINITION_LENGTH = 100_000  # characters; of a longer definition, only the skill's name is recorded

_NAME_ONLY = Tool()
Moment = tuple[int, str]  # a span's start and its trace's id


@dataclass(slots=True)
class _ShownList:
    """The spans that have the same list of tools."""

    tools: Tools
    offered: bool
    environment: str
    first: Moment
    last: Moment
    trace_ids: set[str] = field(default_factory=set)


def record(project_id: int, spans: Sequence[Span], skill_names: SkillNames) -> None:
    """Record each definition with its spans' times. This never raises, since the spans matter more."""
    try:
        if found := list(_sightings(spans, skill_names)):
            sightings.store(project_id, found)
    except Exception as error:
        # They are recorded when a later span shows them, or when these spans are reprocessed.
        logger.warning("Tool definitions were not recorded: %s", error, exc_info=not jobs.is_outage(error))


def _sightings(spans: Sequence[Span], skill_names: SkillNames) -> Iterator[NewSighting]:
    shown: dict[tuple[str, str, str, bool], list[tuple[Tool, str, _ShownList]]] = defaultdict(list)
    server_calls: dict[str, set[tuple[str, str]]] = defaultdict(set)  # (tool, server) pairs, by trace
    for span in spans:
        if span.server and span.kind == "skill":
            server_calls[span.trace_id].add((span.name, span.server))
    for each in _shown_lists(spans):
        # A list names no servers, but the calls in its traces do.
        called = {
            pair for trace_id in each.trace_ids & server_calls.keys() for pair in server_calls[trace_id]
        }
        with_server = {name for name, _ in called}
        without_server = ((name, "") for name in each.tools if name not in with_server)
        for name, server in (*called, *without_server):
            if (tool := each.tools.get(name)) and names.is_valid(name):
                if len(tool.description or "") + len(tool.parameters_json or "") > MAX_DEFINITION_LENGTH:
                    tool = _NAME_ONLY
                skill = skill_names.name_of(name, server, each.environment)
                key = skill, each.environment.replace("\0", ""), tool.digest, each.offered
                shown[key].append((tool, name if server else "", each))
    for key, copies in shown.items():
        first_us, first_trace = min(each.first for _, _, each in copies)
        last_us, last_trace = max(each.last for _, _, each in copies)
        tool, server_tool = copies[0][0], max(name for _, name, _ in copies)
        traces = sightings.trace_hash(first_trace), sightings.trace_hash(last_trace)
        yield NewSighting(
            *key, tool.description, tool.parameters_json, first_us, last_us, *traces, server_tool
        )


def _shown_lists(spans: Sequence[Span]) -> Iterable[_ShownList]:
    """Group the spans by their whole list, so that the work for each span does not grow with the list."""
    lists: dict[tuple[int, bool, str], _ShownList] = {}
    named_tools = cache(_named_tools)

    def add(defined: Tools, offered: bool, span: Span) -> None:
        moment = span.start_us, span.trace_id
        if (shown := lists.get(key := (id(defined), offered, span.environment))) is None:
            shown = lists[key] = _ShownList(defined, offered, span.environment, moment, moment)
        elif moment > shown.last:
            shown.last = moment
        elif moment < shown.first:
            shown.first = moment
        shown.trace_ids.add(span.trace_id)

    for span in spans:
        if defined := tools.defined_by(span):
            add(defined, span.kind != "skill", span)
        if span.candidates:
            add(named_tools(span.candidates), True, span)
    return lists.values()


def _named_tools(candidates: str) -> Tools:
    return Tools({name: _NAME_ONLY for name in msgspec.json.decode(candidates) if tools.is_name(name)})
