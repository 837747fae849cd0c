"""Masking spans on their way to the queue."""

import re
from collections.abc import Sequence
from operator import attrgetter

import msgspec

from ingest.settle.findings import notes
from ingest.settle.findings.noting import Noter
from skillops.masking import masks, policies
from skillops.masking.masker import Masker
from skillops.masking.masks import Found
from skillops.telemetry.spans import Span

TEXTS = ("context", "next_text", "error_message", "error_code", "name")
DOCUMENTS = ("params", "raw_params", "result", "candidates", "attributes")
# An error is often copied from the result, and a request or an exception from the attributes.
ECHOING = ("context", "next_text", "error_message", "result", "attributes")
MAX_ECHOES = 20

_fields = attrgetter(*TEXTS, *DOCUMENTS)
# A password that could not be a word of the sentence that repeats it.
_DISTINCT = re.compile(r"(?=.*[^A-Za-z\s]).{6,200}")


def masked(project_id: int, spans: Sequence[Span]) -> Sequence[Span]:
    masker = policies.current(project_id)
    return mask_all(project_id, masker, spans) if masker else spans


def mask_all(project_id: int, masker: Masker, spans: Sequence[Span]) -> list[Span]:
    """A span that changes is a copy."""
    result = list(spans)
    request = _Request(masker, Noter(project_id, masker, spans))
    for at in masker.finder.suspicious(list(map(str.encode, map("\0".join, map(_fields, spans))))):
        result[at] = request.mask(spans[at])
    # A request has few senders, each on many spans.
    for resource in {span.resource for span in spans}:
        if (clean := masker.json(resource)) != resource:
            request.resources[resource] = clean
    if request.resources:
        for at, span in enumerate(result):
            if clean := request.resources.get(span.resource, ""):
                result[at] = msgspec.structs.replace(span, resource=clean)
    return result


class _Request:
    def __init__(self, masker: Masker, noter: Noter) -> None:
        self.masker, self.noter = masker, noter
        self.resources: dict[str, str] = {}
        # The spans of a trace repeat its request and its reply.
        self.done: dict[tuple[str, bool], tuple[str, list[Found]]] = {}

    def mask(self, span: Span) -> Span:
        changes: dict[str, str] = {}
        found: dict[str, list[Found]] = {}
        for field, text in zip((*TEXTS, *DOCUMENTS), _fields(span), strict=True):
            if text and not (field == "name" and span.kind == "skill"):
                key = (text, field in DOCUMENTS)
                if (done := self.done.get(key)) is None:
                    done = self.done[key] = self.masker.apply(*key)
                if done[1]:
                    changes[field], found[field] = done
        if not changes:
            return span
        self._mask_echoes(span, changes, found)
        if span.kind == "skill":
            self._note(span, changes, found)
        return msgspec.structs.replace(span, **changes)

    def _mask_echoes(self, span: Span, changes: dict[str, str], found: dict[str, list[Found]]) -> None:
        """A secret that a key gave away is often in the request or the error too, where nothing marks it."""
        values = {one.value for each in found.values() for one in each if one.kind == masks.SECRET}
        if not (secrets := sorted(filter(_DISTINCT.fullmatch, values), key=len, reverse=True)[:MAX_ECHOES]):
            return
        for field in ECHOING:
            text = changes.get(field, getattr(span, field))
            if (clean := self.masker.echoes(text, secrets, field in DOCUMENTS)) != text:
                changes[field] = clean

    def _note(self, span: Span, changes: dict[str, str], found: dict[str, list[Found]]) -> None:
        checked = "params" if span.params else "raw_params"
        if checked in changes or "result" in changes:
            attributes, earlier = notes.detach(changes.get("attributes", span.attributes))
            note = earlier or notes.Note()
            if checked in changes:
                self.noter.params(note, span, getattr(span, checked), changes[checked], found[checked])
            if "result" in changes:
                self.noter.result(note, span.result, changes["result"])
            changes["attributes"] = notes.attach(attributes, note)
