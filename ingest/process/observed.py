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
from skillops.registry import periods, sightings
from skillops.registry.sightings import NewSighting
from skillops.telemetry.spans import Span

logger = logging.getLogger(__name__)

MAX_DEFINITION_LENGTH = 100_000  # characters; of a longer definition, only the tool's name is recorded

_NAME_ONLY = Tool()
Moment = tuple[int, str]  # a span's start and its trace's id


@dataclass(slots=True)
class _ShownList:
    """The spans that have the same list of tools."""

    tools: Tools
    offered: bool
    environment: str
    server: str
    moments: list[Moment] = field(default_factory=list)


def record(project_id: int, spans: Sequence[Span], skill_names: SkillNames) -> None:
    """Record each definition with its spans' times. This never raises, since the spans matter more."""
    try:
        sightings.store(project_id, _sightings(_shown_lists(spans, skill_names)))
    except Exception as error:
        # They are recorded when a later span shows them, or when these spans are reprocessed.
        logger.warning("Tool definitions were not recorded: %s", error, exc_info=not jobs.is_outage(error))


def _sightings(lists: Iterable[_ShownList]) -> Iterator[NewSighting]:
    shown = defaultdict[tuple[str, str, str, str, bool], list[tuple[Tool, Moment, Moment, str]]](list)
    for each in lists:
        text = periods.to_text(periods.shortened((at_us, at_us) for at_us, _ in each.moments))
        first, last = min(each.moments), max(each.moments)
        server, environment = each.server.replace("\0", ""), each.environment.replace("\0", "")
        for name, tool in each.tools.items():
            if names.is_valid(name):
                if len(tool.description or "") + len(tool.parameters_json or "") > MAX_DEFINITION_LENGTH:
                    tool = _NAME_ONLY
                shown[name, server, environment, tool.digest, each.offered].append((tool, first, last, text))
    for key, copies in shown.items():
        (tool, *_), firsts, lasts, texts = zip(*copies, strict=True)
        (first_us, first_trace), (last_us, last_trace) = min(firsts), max(lasts)
        traces = sightings.trace_hash(first_trace), sightings.trace_hash(last_trace)
        yield NewSighting(
            *key, tool.description, tool.parameters_json, first_us, last_us, *traces, "".join(texts)
        )


def _shown_lists(spans: Sequence[Span], skill_names: SkillNames) -> Iterable[_ShownList]:
    """Group the spans by their whole list, so that the work for each span does not grow with the list."""
    lists: dict[tuple[int, bool, str, str], _ShownList] = {}
    named_tools, one_tool = cache(_named_tools), cache(lambda name, tool: Tools({name: tool}))

    def add(defined: Tools, offered: bool, span: Span, server: str = "") -> None:
        if (shown := lists.get(key := (id(defined), offered, span.environment, server))) is None:
            shown = lists[key] = _ShownList(defined, *key[1:])
        shown.moments.append((span.start_us, span.trace_id))

    for span in spans:
        if defined := tools.defined_by(span):
            add(defined, span.kind != "skill", span)
        if span.candidates:
            add(named_tools(span.candidates), True, span)
    for name, tool, span, server in skill_names.served:
        add(one_tool(name, tool), span.kind != "skill", span, server)
    return lists.values()


def _named_tools(candidates: str) -> Tools:
    return Tools({name: _NAME_ONLY for name in msgspec.json.decode(candidates) if tools.is_name(name)})
