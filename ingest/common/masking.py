"""Masking spans: first by the project's rules, then wherever the trace repeats a value that was masked.

For example, the rules find a name under the key `customer`, and the reply repeats it in plain text. Intake
does both steps before it queues a request. The consumer does the second across requests.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter

import msgspec

from ingest.common import notes
from ingest.common.notes import NoteWriter
from skillops.masking import fingerprints, policies
from skillops.masking.fingerprints import Fingerprint
from skillops.masking.masker import Masker
from skillops.masking.masks import Detection
from skillops.masking.repeated_values import RepeatDetector
from skillops.telemetry.spans import Span

TEXT_FIELDS = ("context", "next_text", "error_message", "error_code", "name")
JSON_FIELDS = ("params", "raw_params", "result", "candidates", "attributes")
FIELDS = (*TEXT_FIELDS, *JSON_FIELDS)
# Repeats are not masked in `candidates`: they are skill names, even if a masked value is spelled the same.
REPEAT_FIELDS = tuple(name for name in FIELDS if name != "candidates")

_field_values = attrgetter(*FIELDS)

FingerprintsByTrace = Mapping[str, Collection[Fingerprint]]


@dataclass(slots=True)
class _Edit:
    """The new text of a span's fields, and what was masked in each."""

    texts: dict[str, str] = field(default_factory=dict)
    found: dict[str, list[Detection]] = field(default_factory=dict)


def masked(project_id: int, spans: Sequence[Span]) -> Sequence[Span]:
    """Return the spans masked, unless the project has masking off."""
    masker = policies.current_masker(project_id)
    return mask_all(project_id, masker, spans) if masker else spans


def mask_all(project_id: int, masker: Masker, spans: Sequence[Span]) -> list[Span]:
    """Mask the spans of one request. The originals are not changed."""
    editor = _SpanEditor(project_id, masker, spans)
    editor.apply_rules()
    by_trace = editor.add_fingerprints()
    editor.mask_repeats(editor.repeat_detectors(by_trace))
    result = editor.edited(keep_notes=False)
    checksums = {trace_id: fingerprints.checksum(own) for trace_id, own in by_trace.items()}
    mask_resource = cache(masker.json)  # many spans share a resource
    for index, span in enumerate(result):
        resource, checksum = mask_resource(span.resource), checksums.get(span.trace_id, span.searched_for)
        if resource != span.resource or span.trace_id in checksums:
            result[index] = msgspec.structs.replace(span, resource=resource, searched_for=checksum)
    return result


def mask_repeats(
    project_id: int, masker: Masker, spans: Sequence[Span], by_trace: FingerprintsByTrace
) -> list[Span]:
    """Mask the fingerprinted values in spans that have been through `mask_all`.

    A span that changes is returned as a copy, which replaces the original in storage.
    """
    editor = _SpanEditor(project_id, masker, spans)
    detectors = {trace_id: RepeatDetector(masker, trace_id, own) for trace_id, own in by_trace.items()}
    editor.mask_repeats(detectors)
    result = editor.edited(keep_notes=True)
    for index, edit in editor.edits.items():
        # The copy with the lowest `stored_ns` wins. If two workers race, that is the one with more masks.
        result[index].stored_ns -= sum(map(len, edit.found.values()))
    return result


class _SpanEditor:
    """Collects the edits to spans that are masked together. Texts often recur, so results are cached."""

    def __init__(self, project_id: int, masker: Masker, spans: Sequence[Span]) -> None:
        self.masker, self.spans = masker, spans
        self.note_writer = NoteWriter(project_id, masker, spans)
        self.edits: dict[int, _Edit] = defaultdict(_Edit)  # by the span's index
        # By trace, the kind and text of each value that the rules found here.
        self.values: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self.detectors: Mapping[str, RepeatDetector] = {}

    def apply_rules(self) -> None:
        apply = cache(self.masker.apply)
        joined = ["\0".join(_field_values(span)).encode() for span in self.spans]
        for index in self.masker.detector.indexes_to_check(joined):
            span = self.spans[index]
            for name, text in zip(FIELDS, _field_values(span), strict=True):
                if text and not (name == "name" and span.kind == "skill"):
                    clean, found = apply(text, name in JSON_FIELDS)
                    if found:
                        edit = self.edits[index]
                        edit.texts[name], edit.found[name] = clean, found

    def add_fingerprints(self) -> FingerprintsByTrace:
        """Give each span the fingerprints of the values that the rules masked in it, and return them all."""
        spellings = cache(partial(fingerprints.searchable_spellings, self.masker))
        fingerprint = cache(partial(fingerprints.create, self.masker))
        by_trace: dict[str, set[Fingerprint]] = defaultdict(set)
        for index, edit in self.edits.items():
            trace_id = self.spans[index].trace_id
            if values := {
                (kind, spelling)
                for found in edit.found.values()
                for kind, value in fingerprints.repeatable_values(found)
                for spelling in spellings(kind, value)
            }:
                own = {fingerprint(trace_id, kind, value) for kind, value in values}
                edit.texts["fingerprints"] = fingerprints.encode(own)
                self.values[trace_id] |= values
                by_trace[trace_id] |= own
        return by_trace

    def repeat_detectors(self, by_trace: FingerprintsByTrace) -> dict[str, RepeatDetector]:
        """Return a detector for each trace. A session's traces share one, as a name recurs across turns."""
        if not by_trace:
            return {}
        session_of = {span.trace_id: span.session_id for span in self.spans if span.session_id}
        sessions = defaultdict(list)
        for trace_id, session_id in session_of.items():
            sessions[session_id].append(trace_id)
        without_session = [[trace_id] for trace_id in by_trace if trace_id not in session_of]
        detectors: dict[str, RepeatDetector] = {}
        for first, *others in (*sessions.values(), *without_session):
            from_other_turns = {value for trace_id in others for value in self.values[trace_id]}
            if values := {text for _, text in self.values[first] | from_other_turns}:
                wanted = {
                    *by_trace.get(first, ()),
                    *(fingerprints.create(self.masker, first, *value) for value in from_other_turns),
                }
                detector = RepeatDetector(self.masker, first, wanted, values)
                detectors |= dict.fromkeys((first, *others), detector)
        return detectors

    def mask_repeats(self, detectors: Mapping[str, RepeatDetector]) -> None:
        self.detectors = detectors
        apply = cache(self.masker.replace)
        for index, span in enumerate(self.spans):
            if not (detector := self.detectors.get(span.trace_id)):
                continue
            texts = self.edits[index].texts if index in self.edits else {}
            for name in REPEAT_FIELDS:
                if (text := texts.get(name, getattr(span, name))) and (name, span.kind) != ("name", "skill"):
                    clean, found = apply(detector, text, name in JSON_FIELDS)
                    if found:
                        edit = self.edits[index]
                        edit.texts[name], edit.found[name] = clean, [*edit.found.get(name, ()), *found]

    def edited(self, *, keep_notes: bool) -> list[Span]:
        result = list(self.spans)
        for index, edit in self.edits.items():
            if result[index].kind == "skill":
                self._write_note(result[index], edit, keep_notes)
            result[index] = msgspec.structs.replace(result[index], **edit.texts)
        return result

    def _write_note(self, span: Span, edit: _Edit, keep_earlier: bool) -> None:
        """Attach a MaskingNote to a call whose params or result were masked, for the checks of findings.

        With `keep_earlier`, an existing note is only added to, because it was made from the original text.
        """
        params_field, texts = "params" if span.params else "raw_params", edit.texts
        if params_field not in texts and "result" not in texts:
            return
        attributes, earlier = notes.detach(texts.get("attributes", span.attributes))
        note = earlier or notes.MaskingNote()
        if params_field in texts and keep_earlier and note.params:
            for found in edit.found[params_field][: notes.MAX_SHAPES]:
                digest = self.masker.value_digest(found.kind, found.value)
                note.shapes.setdefault(digest, notes.shape_of(found))
            mask_text = partial(self.masker.replace, self.detectors[span.trace_id])
            note.problems = {schema: mask_text(problem)[0] for schema, problem in note.problems.items()}
        elif params_field in texts:
            self.note_writer.describe_params(note, span, texts[params_field], edit.found[params_field])
        if "result" in texts and not (keep_earlier and note.result_bytes):
            self.note_writer.describe_result(note, span.result, texts["result"])
        texts["attributes"] = notes.attach(attributes, note)
