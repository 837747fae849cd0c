"""Masking spans on their way to the queue."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter

import msgspec

from ingest.common import notes, shapes
from ingest.common.notes import NoteWriter
from skillops.masking import fingerprints, policies
from skillops.masking.fingerprints import Fingerprint
from skillops.masking.masker import Masker
from skillops.masking.masks import Detection
from skillops.masking.repeated_values import RepeatDetector
from skillops.telemetry.spans import Span

TEXTS = ("context", "next_text", "error_message", "error_code", "name")
DOCUMENTS = ("params", "raw_params", "result", "candidates", "attributes")
FIELDS = (*TEXTS, *DOCUMENTS)
# The candidates are names of skills, whatever else has the same spelling.
ECHOING = tuple(name for name in FIELDS if name != "candidates")

_fields = attrgetter(*FIELDS)

Wanted = Mapping[str, Collection[Fingerprint]]  # by trace


@dataclass(slots=True)
class _Edit:
    """The new text of a span's fields, and what was masked in each."""

    texts: dict[str, str] = field(default_factory=dict)
    found: dict[str, list[Detection]] = field(default_factory=dict)


def masked(project_id: int, spans: Sequence[Span]) -> Sequence[Span]:
    masker = policies.current_masker(project_id)
    return mask_all(project_id, masker, spans) if masker else spans


def mask_all(project_id: int, masker: Masker, spans: Sequence[Span]) -> list[Span]:
    """A span that changes is a copy."""
    request = _Request(project_id, masker, spans)
    request.apply_rules()
    wanted = request.take_fingerprints()
    request.mask_echoes(request.echoes_by_session(wanted))
    result = request.edited(keep_notes=False)
    if checksums := {trace_id: fingerprints.checksum(each) for trace_id, each in wanted.items()}:
        for at, span in enumerate(result):
            if span.trace_id in checksums:
                result[at] = msgspec.structs.replace(span, searched_for=checksums[span.trace_id])
    # A request has few senders, each on many spans.
    resources = {
        one: clean for one in {span.resource for span in spans} if (clean := masker.json(one)) != one
    }
    if resources:
        for at, span in enumerate(result):
            if clean := resources.get(span.resource, ""):
                result[at] = msgspec.structs.replace(span, resource=clean)
    return result


def mask_echoes(project_id: int, masker: Masker, spans: Sequence[Span], wanted: Wanted) -> list[Span]:
    """For spans that `mask_all` has seen already. A span that changes is a copy, which outranks it."""
    request = _Request(project_id, masker, spans)
    request.mask_echoes(
        {trace_id: RepeatDetector(masker, trace_id, each) for trace_id, each in wanted.items()}
    )
    result = request.edited(keep_notes=True)
    for at, edit in request.edits.items():
        # Of a span's copies the lowest wins, which makes it the one with most masks if two workers race.
        result[at].stored_ns -= sum(map(len, edit.found.values()))
    return result


class _Request:
    """Spans that are masked together. Those of a trace repeat its texts, so each text is read once."""

    def __init__(self, project_id: int, masker: Masker, spans: Sequence[Span]) -> None:
        self.masker, self.spans = masker, spans
        self.noter = NoteWriter(project_id, masker, spans)
        self.edits: dict[int, _Edit] = defaultdict(_Edit)  # by the span's index
        # By trace, the kind and text of each value that the rules found here.
        self.values: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self.echoes: Mapping[str, RepeatDetector] = {}

    def apply_rules(self) -> None:
        apply = cache(self.masker.apply)
        for at in self.masker.finder.suspicious(
            list(map(str.encode, map("\0".join, map(_fields, self.spans))))
        ):
            span = self.spans[at]
            for name, text in zip(FIELDS, _fields(span), strict=True):
                if text and not (name == "name" and span.kind == "skill"):
                    clean, found = apply(text, name in DOCUMENTS)
                    if found:
                        edit = self.edits[at]
                        edit.texts[name], edit.found[name] = clean, found

    def take_fingerprints(self) -> Wanted:
        """Give each span those of the values that the rules found in it."""
        spellings = cache(partial(fingerprints.searchable_spellings, self.masker))
        fingerprint = cache(partial(fingerprints.create, self.masker))
        wanted: dict[str, set[Fingerprint]] = defaultdict(set)
        for at, edit in self.edits.items():
            trace_id = self.spans[at].trace_id
            if values := {
                (kind, spelling)
                for found in edit.found.values()
                for kind, value in fingerprints.repeatable_values(found)
                for spelling in spellings(kind, value)
            }:
                own = {fingerprint(trace_id, kind, value) for kind, value in values}
                edit.texts["fingerprints"] = fingerprints.encode(own)
                self.values[trace_id] |= values
                wanted[trace_id] |= own
        return wanted

    def echoes_by_session(self, wanted: Wanted) -> dict[str, RepeatDetector]:
        """A finder for each trace. Those of one session share it: a name recurs in other turns."""
        if not wanted:
            return {}
        session_of = {span.trace_id: span.session_id for span in self.spans if span.session_id}
        sessions = defaultdict(list)
        for trace_id, session_id in session_of.items():
            sessions[session_id].append(trace_id)
        alone = [[trace_id] for trace_id in wanted if trace_id not in session_of]
        echoes: dict[str, RepeatDetector] = {}
        for first, *others in (*sessions.values(), *alone):
            borrowed = {value for trace_id in others for value in self.values[trace_id]}
            if values := {text for _, text in self.values[first] | borrowed}:
                each = {
                    *wanted.get(first, ()),
                    *(fingerprints.create(self.masker, first, *one) for one in borrowed),
                }
                echoes |= dict.fromkeys((first, *others), RepeatDetector(self.masker, first, each, values))
        return echoes

    def mask_echoes(self, echoes_by_trace: Mapping[str, RepeatDetector]) -> None:
        self.echoes = echoes_by_trace
        apply = cache(self.masker.replace)
        for at, span in enumerate(self.spans if self.echoes else ()):
            if not (echoes := self.echoes.get(span.trace_id)):
                continue
            texts = self.edits[at].texts if at in self.edits else {}
            for name in ECHOING:
                if (text := texts.get(name, getattr(span, name))) and (name, span.kind) != ("name", "skill"):
                    clean, found = apply(echoes, text, name in DOCUMENTS)
                    if found:
                        edit = self.edits[at]
                        edit.texts[name], edit.found[name] = clean, [*edit.found.get(name, ()), *found]

    def edited(self, *, keep_notes: bool) -> list[Span]:
        result = list(self.spans)
        for at, edit in self.edits.items():
            if result[at].kind == "skill":
                self._note(result[at], edit, keep_notes)
            result[at] = msgspec.structs.replace(result[at], **edit.texts)
        return result

    def _note(self, span: Span, edit: _Edit, keep: bool) -> None:
        """With `keep`, an earlier note stands: it was made from the text as it was sent."""
        checked, texts = "params" if span.params else "raw_params", edit.texts
        if checked not in texts and "result" not in texts:
            return
        attributes, earlier = notes.detach(texts.get("attributes", span.attributes))
        note = earlier or notes.Note()
        if checked in texts and keep and note.params:
            for one in edit.found[checked][: shapes.MAX_SHAPES]:
                note.shapes.setdefault(self.masker.value_digest(one.kind, one.value), shapes.shape_of(one))
            hide = partial(self.masker.replace, self.echoes[span.trace_id])
            note.problems = {schema: hide(problem)[0] for schema, problem in note.problems.items()}
        elif checked in texts:
            self.noter.params(note, span, getattr(span, checked), texts[checked], edit.found[checked])
        if "result" in texts and not (keep and note.result_bytes):
            self.noter.result(note, span.result, texts["result"])
        texts["attributes"] = notes.attach(attributes, note)
