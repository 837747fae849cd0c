"""Completing a trace's calls from the model's own messages: what it asked for, and what it was told.

A tool's span may have lost the shape of its params or missed its failure. A call that the framework rejected
has no span at all, and gets a stand-in.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from ingest.common import notes, payloads, schemas, tools
from skillops.core.times import MINUTE
from skillops.masking.masks import MASK
from skillops.telemetry.failures import ErrorClassifier
from skillops.telemetry.spans import (
    STAND_IN_SOURCE,
    AnsweredCall,
    Span,
    SpanTree,
    decode_requested,
    is_handoff,
    is_transfer,
    plain_name,
)

# Only this many requests, ancestors and agents are compared with a call, so that assembly takes linear time.
MAX_REQUESTS_TRIED = 32
MAX_ANCESTORS_TRIED = 33
MAX_AGENT_NAMES = 200
OUTPUT_TOOLS = ("final_result", "set_model_response")  # by which pydantic-ai and ADK take a structured reply

_BUILT_IN_RULES = ErrorClassifier()
_decode_params = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_answered = msgspec.json.Decoder(list[AnsweredCall]).decode


@dataclass(eq=False)
class Request:
    """One call that a model asked for."""

    call_id: str
    name: str
    params: str
    # The model call that asked, and the one that was given the result, each with the id for a stand-in.
    asked_by: Span | None = None
    answered_in: Span | None = None
    stand_in_id: str = ""
    answer: AnsweredCall | None = None
    span: Span | None = None  # the tool's own


def complete(tree: SpanTree, is_traced: Callable[[Span], bool]) -> Iterator[Span]:
    """Yield each call that the messages correct, and a stand-in for each call that only they show.

    `is_traced` says whether the calls of a stand-in's skill have spans of their own, in any trace.
    """
    if not _may_add_anything(tree):
        return
    requests, unmatched_calls = _match(tree)
    has_tool_spans = any(span.kind == "skill" for span in tree.top_down)
    # A call of another name may be the same call, since frameworks rewrite names for the model.
    unmatched_errors = [span.error_message for span in unmatched_calls if span.status == "failed"][:8]
    agents = agent_names(tree)
    for request in requests:
        if request.span:
            if request.span.kind == "skill" and (corrected := _corrected(request.span, request)):
                yield corrected
            continue
        if request.name in OUTPUT_TOOLS or not (call := _stand_in(tree, request)):
            continue
        if is_handoff(call.name, call.params, call.result) or is_transfer(call.name, agents):
            continue
        if _offer_rules_out(request, checks_params=has_tool_spans or call.status == "failed"):
            text = payloads.parse(call.result)
            call.status, call.error_class = "failed", "param"
            call.error_message = call.error_message or (text if isinstance(text, str) else call.result)
        if "param" in (call.error_class, _BUILT_IN_RULES.classify(call.error_code, call.error_message)):
            # It was rejected, and so never ran.
            if not any(error and error in call.error_message for error in unmatched_errors):
                yield call
        elif not unmatched_calls and not is_traced(call):  # or its span is in an unlinked trace
            yield call


def _offer_rules_out(request: Request, *, checks_params: bool) -> bool:
    """Whether a framework must have rejected the call, in words that `formats.results` does not know."""
    if not request.asked_by or not (offer := tools.defined_by(request.asked_by)) or not offer.is_complete:
        return False
    if (tool := offer.get(request.name)) is None:
        return True
    can_check = checks_params and not MASK.search(request.params)
    return bool(can_check and tool.schema and schemas.first_problem(tool.schema, request.params))


def stand_in_keys(span: Span) -> Iterator[tuple[str, int]]:
    """Yield the span id and start of every stand-in that any assembly could have made for this model call."""
    for index in range(len(_answers(span))):
        yield _answer_id(span, index), span.start_us
    for index in range(len(decode_requested(span.requested)) if span.requested_params else 0):
        yield _request_id(span, index), _just_after(span)


def agent_names(tree: SpanTree) -> list[str]:
    """Return the names that an agent of the trace may have. In a graph, an agent is only a named node."""
    names = {name: 0 for span in tree.top_down if span.kind != "skill" for name in (span.agent, span.name)}
    return list(names)[:MAX_AGENT_NAMES]


def _may_add_anything(tree: SpanTree) -> bool:
    """A cheap test that is false for the usual trace, in which every call has a complete span."""
    has_messages = has_gap = False
    calls = requests = 0
    for span in tree.top_down:
        if span.kind == "skill":
            calls += 1
            has_gap = has_gap or span.source != "genai" or span.params[:1] != "{"
            has_gap = has_gap or ":null" in span.params or not (span.result or span.error_message)
        else:
            requests += span.requested.count('["')
            has_messages = has_messages or bool(span.requested_params or span.tool_results)
            has_gap = has_gap or "[true," in span.tool_results  # a failed `AnsweredCall`
    return has_messages and (has_gap or calls != requests or not calls)


def _match(tree: SpanTree) -> tuple[list[Request], list[Span]]:
    """Follow the trace in time. Return its requests, and the calls that no request explains."""
    requests: list[Request] = []
    by_id: dict[str, Request] = {}  # the latest, since some models reuse ids
    by_name: dict[str, list[Request]] = defaultdict(list)
    unmatched_calls = []

    def add(request: Request) -> Request:
        requests.append(request)
        by_name[plain_name(request.name)].append(request)
        by_id[request.call_id] = request
        return request

    for span in tree.in_start_order:
        if span.kind == "skill" or span.role == "not_a_call":
            request = by_id.get(span.call_id) if span.call_id else None
            request = request or _request_by_params(by_name[plain_name(span.name)], span)
            if request is None and span.call_id:  # a run that resumes: it was asked for in an earlier trace
                request = add(Request(span.call_id, span.name, ""))
            if request is None:
                unmatched_calls.append(span)
            elif request.span is None:
                request.span = span
        elif span.kind == "llm" and (span.tool_results or span.requested_params):
            for index, answer in enumerate(_answers(span)):
                params = _text(answer.params)
                request = by_id.get(answer.call_id) if answer.call_id else None
                request = request or _request_by_order(by_name[plain_name(answer.name)], params)
                request = request or add(Request(answer.call_id, answer.name, params))
                if request.answer is None:
                    request.answer, request.answered_in = answer, span
                    request.stand_in_id = _answer_id(span, index)
            for index, (call_id, name, params) in enumerate(_requests(span)):
                earlier = by_id.get(call_id) if call_id else None
                # Two instrumentations of one model call ask for the same calls.
                if not (earlier and earlier.name == name and earlier.answer is None and earlier.span is None):
                    add(Request(call_id, name, params, span, stand_in_id=_request_id(span, index)))
    return requests, unmatched_calls


def _request_by_params(same_name: list[Request], call: Span) -> Request | None:
    """Find the request of a call that has no id, or an id of the framework's own."""
    pending = [r for r in same_name[-MAX_REQUESTS_TRIED:] if r.span is None and r.answer is None]
    if len(pending) > 1 and call.params:
        params = payloads.parse(call.params)
        for request in pending:
            if same_params(params, payloads.parse(request.params)):
                return request
    return pending[0] if pending else None


def _request_by_order(same_name: list[Request], params: str) -> Request | None:
    """Find the request that a result without an id answers. A retried model call gets its results twice."""
    latest = same_name[-MAX_REQUESTS_TRIED:]
    unanswered = next((request for request in latest if request.answer is None), None)
    return unanswered or next((r for r in reversed(latest) if not r.call_id and r.params == params), None)


def same_params(recorded: Any, asked: Any) -> bool:
    """Whether a tool's span has what the model asked for, but wrapped, unwrapped or with nulls added."""
    if not isinstance(asked, dict):
        return False
    if isinstance(recorded, dict):
        without_nulls = {key: value for key, value in recorded.items() if value is not None or key in asked}
        if asked == without_nulls or (asked and asked in recorded.values()):
            return True
    return len(asked) == 1 and str(*asked.values()) == str(recorded)


def _corrected(call: Span, request: Request) -> Span | None:
    changes: dict[str, Any] = {}
    differs = request.params[:1] == "{" and request.params != call.params
    if differs and (
        call.params[:1] != "{" or same_params(*map(payloads.parse, (call.params, request.params)))
    ):
        changes |= {"params": request.params, "attributes": _without_params_note(call.attributes)}
    if " " in call.name and plain_name(call.name) == plain_name(request.name):
        changes["name"] = request.name  # the name that its definition has, and its rejected calls
    if request.call_id and not call.call_id:
        changes["call_id"] = request.call_id
    if answer := request.answer:
        if not call.result and not answer.failed and call.status == "success":
            changes["result"] = _text(answer.result)
        # An event's status is the sender's own word.
        if answer.failed and call.status == "success" and call.source != "event":
            changes["status"] = "failed"
        if answer.failed and changes.get("status", call.status) == "failed":
            for name in ("error_code", "error_message", "error_class"):
                changes[name] = getattr(call, name) or getattr(answer, name)
    return replace(call, **changes) if changes else None


def _without_params_note(attributes: str) -> str:
    """Remove what masking noted about params that have been replaced."""
    others, note = notes.detach(attributes)
    if note is None:
        return attributes
    return notes.attach(others, notes.MaskingNote(result_bytes=note.result_bytes, error=note.error))


def _stand_in(tree: SpanTree, request: Request) -> Span | None:
    """Return a span for a call that has none, if the trace shows how the call ended."""
    if not (model_call := request.answered_in or request.asked_by) or not request.name:
        return None
    span = Span(model_call.trace_id, request.stand_in_id, model_call.start_us, model_call.parent_span_id)
    span.name, span.call_id, span.params = request.name, request.call_id, request.params
    span.source, span.context = STAND_IN_SOURCE, model_call.context
    span.agent, span.service = model_call.agent, model_call.service
    if '"skillops.version"' in model_call.resource:  # the default that a span of the call would have had
        span.version = model_call.version
    if answer := request.answer:
        if model_call.status == "failed" and request.asked_by is None:
            return None  # the agent will send the same result again, in a trace of its own
        span.result = _text(answer.result)
        span.error_code, span.error_class = answer.error_code, answer.error_class
        # With no span to say otherwise, a result that looks like an error is one.
        span.error_message = answer.error_message or (span.result and payloads.error_in(span.result))
        span.status = "failed" if answer.failed or span.error_message else "success"
        return span
    if not (ancestor := _failed_over(tree, model_call, request.name)):
        return None
    span.start_us, span.status, span.error_class = _just_after(model_call), "failed", "param"
    span.error_code, span.error_message = ancestor.error_code, ancestor.error_message
    return span


def _failed_over(tree: SpanTree, model_call: Span, tool: str) -> Span | None:
    """Find the span around a model call whose error names the tool. Some frameworks end the run that way."""
    span: Span | None = model_call
    for _ in range(MAX_ANCESTORS_TRIED):
        if span is None or (span.status == "failed" and tool in span.error_message):
            return span
        span = tree.parents.get(span.span_id)
    return None


def _just_after(span: Span) -> int:
    """Return the span's end, but within the minute of its start, since only that minute is rolled up."""
    return min(span.end_us + 1, (span.start_us // MINUTE + 1) * MINUTE - 1)


def _answer_id(span: Span, index: int) -> str:
    return f"{span.span_id}:answered-{index}"


def _request_id(span: Span, index: int) -> str:
    return f"{span.span_id}:asked-{index}"


def _answers(span: Span) -> list[AnsweredCall]:
    with suppress(msgspec.DecodeError):  # a project's own masking pattern may have changed the list's shape
        return _decode_answered(span.tool_results) if span.tool_results else []
    return []


def _requests(span: Span) -> list[tuple[str, str, str]]:
    with suppress(msgspec.DecodeError):
        pairs = zip(decode_requested(span.requested), _decode_params(span.requested_params), strict=False)
        return [(call_id, name, _text(params)) for (call_id, name), params in pairs]
    return []


def _text(value: msgspec.Raw) -> str:
    return "" if (text := bytes(value).decode()) == "null" else text
