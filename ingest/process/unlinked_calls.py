"""Finding the agent's span for a gateway's span that has no parent, since the client sent no `traceparent`.

Pairs are chosen from stored reports, the best fit first, so they do not depend on the order of arrival. Only
the traces whose pairs change are assembled again, and `trace.pairs` then makes one call of each pair.
"""

import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from ingest.common import payloads
from ingest.process import remasking
from ingest.process.trace import gateways, transcript
from ingest.process.trace.pairs import Partner, Partners
from ingest.process.trace.tree import CLOCK_SLACK_US
from skillops.core import environment_names
from skillops.core.times import HOUR
from skillops.masking.masks import MASK
from skillops.retention import ingest_filter
from skillops.telemetry import stored_spans
from skillops.telemetry.models import UnlinkedGateway
from skillops.telemetry.queries import call_reports
from skillops.telemetry.queries.call_reports import MAX_CLOCK_SKEW_US, MAX_LEAD_US, Report, SpanKey
from skillops.telemetry.spans import Span

MAX_BLIND_SKEW_US = 100_000  # allowed when neither the params nor the user can be compared
MAX_TRIED = 8  # on each side of a gateway's report, so that pairing takes linear time

_end_us = attrgetter("end_us")


def outdated_trace_ids(project_id: int, spans: Sequence[Span]) -> set[str]:
    """Return the traces, at the time of these spans, whose stored rows do not have the right partners."""
    return {
        report.key[0]
        for report, partner in _choose(_reports_near(project_id, spans))
        if (report.partner, report.partner_digest) != (partner and partner.key, _digest(partner))
    }


def partners(project_id: int, spans: Sequence[Span]) -> dict[str, Partners]:
    """Return the partners of these spans, by trace id."""
    trace_ids = {span.trace_id for span in spans}
    chosen = _choose(_reports_near(project_id, spans))
    pairs = [(report.key, partner) for report, partner in chosen if partner and report.key[0] in trace_ids]
    hours = [(partner.key[0], partner.start_us // HOUR) for _, partner in pairs if partner.is_gateways]
    stored = ingest_filter.filter_spans(project_id, stored_spans.read_spans(project_id, hours))
    by_key = {(span.trace_id, span.span_id): span for span in sorted(stored, key=lambda s: -s.stored_ns)}
    copies = {
        key: replace(span, trace_id=key[0], fingerprints="", searched_for=0)
        for key, partner in pairs
        if partner.is_gateways and (span := by_key.get(partner.key))
    }
    if copies:  # they may repeat a value that the agent's trace has had masked
        copies = dict(zip(copies, remasking.mask_incoming(project_id, list(copies.values())), strict=True))
    found: dict[str, Partners] = defaultdict(dict)
    for key, partner in pairs:
        found[key[0]][key[1]] = Partner(partner, _digest(partner), copies.get(key))
    return found


def _digest(partner: Report | None) -> int:
    taken = partner and (partner.user_id, partner.stored_ns, partner.inside)
    return zlib.crc32(msgspec.json.encode(taken)) if taken else 0


def _reports_near(project_id: int, spans: Sequence[Span]) -> dict[SpanKey, Report]:
    """Return the reports that may be paired with these spans, and their present partners."""
    intervals = [(gateways.tool_name(s), s.start_us, s.end_us) for s in spans if gateways.is_unlinked(s)]
    if intervals:
        UnlinkedGateway.objects.get_or_create(project_id=project_id)
    elif not (spans and UnlinkedGateway.objects.filter(project_id=project_id).exists()):
        return {}
    intervals += [(span.name, span.start_us, span.end_us) for span in spans if span.kind == "skill"]
    reports = call_reports.around(project_id, intervals)
    apart = [report for report in reports.values() if report.partner and report.partner not in reports]
    further = call_reports.around(project_id, (report.interval for report in apart))
    return reports | {key: further[key] for report in apart if (key := report.partner) and key in further}


def _choose(reports: dict[SpanKey, Report]) -> list[tuple[Report, Report | None]]:
    """Return each report with its partner, if it has one."""
    ranked = sorted(
        (rank, agent.key, gateway.key)
        for agent, gateway in _candidates(reports)
        if (rank := _rank(agent, gateway))
    )
    chosen: dict[SpanKey, Report] = {}
    for _, agent_key, gateway_key in ranked:
        if agent_key not in chosen and gateway_key not in chosen:
            chosen[agent_key], chosen[gateway_key] = reports[gateway_key], reports[agent_key]
    return [(report, chosen.get(key)) for key, report in reports.items()]


def _candidates(reports: dict[SpanKey, Report]) -> Iterator[tuple[Report, Report]]:
    """Yield each gateway's report with the agents' reports that are alike and ended nearest to it."""

    def groups(report: Report) -> list[tuple[str, object]]:
        name = call_reports.short_name(report.tool)
        return [(name, part) for part in {"", report.user_id, payloads.canonical(report.params or "")}]

    agents: dict[tuple[str, object], list[Report]] = defaultdict(list)
    if of_gateways := [report for report in reports.values() if report.is_gateways]:
        for report in sorted(reports.values(), key=attrgetter("end_us", "key")):
            for group in () if report.is_gateways else groups(report):
                agents[group].append(report)
    for gateway in of_gateways:
        nearest = {gateway.partner}
        for alike in (agents[group] for group in groups(gateway)):
            index = bisect_left(alike, gateway.end_us, key=_end_us)
            nearest.update(agent.key for agent in alike[max(0, index - MAX_TRIED) : index + MAX_TRIED])
        yield from ((reports[key], gateway) for key in nearest if key and key in reports)


def _rank(agent: Report, gateway: Report) -> tuple[bool, bool, int] | None:
    """Return how well two reports fit, lowest for the best, or None if they are not of one call."""
    has_params, has_user = bool(agent.params and gateway.params), bool(agent.user_id and gateway.user_id)
    skew_us = MAX_CLOCK_SKEW_US if has_params or has_user else MAX_BLIND_SKEW_US
    before_us, after_us = gateway.start_us - agent.start_us, agent.end_us - gateway.end_us
    environments = {environment_names.canonical(r.environment) for r in (agent, gateway) if r.environment}
    fits = (
        -skew_us <= before_us <= MAX_LEAD_US
        and -skew_us <= after_us
        # Skew moves a span but does not lengthen it. Only a call that its client gave up on outlasts it.
        and (before_us + after_us >= -CLOCK_SLACK_US or gateway.is_cancelled)
        and agent.key[0] != gateway.key[0]
        and gateways.is_name_of(agent.tool, gateway.tool)
        and len(environments) < 2
        and (not has_user or agent.user_id == gateway.user_id)
        and (not has_params or _same_params(agent.params or "", gateway.params or ""))
    )
    return (not has_params, not has_user, abs(before_us) + abs(after_us)) if fits else None


def _same_params(recorded: str, sent: str) -> bool:
    if recorded == sent or transcript.same_params(payloads.parse(recorded), payloads.parse(sent)):
        return True
    # A value that is masked elsewhere in the agent's trace is masked in its params too, but not in the
    # gateway's. Each such mask stands for any text.
    recorded, sent = payloads.canonical(recorded).decode(), payloads.canonical(sent).decode()
    if len(MASK.findall(recorded)) <= len(MASK.findall(sent)):
        return False
    first, *middle, last = MASK.split(recorded)
    position = len(first)
    for part in middle:
        if (position := sent.find(part, position)) < 0:
            return False
        position += len(part)
    return sent.startswith(first) and sent[position:].endswith(last)
