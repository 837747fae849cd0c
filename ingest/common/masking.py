"""Masking spans: first by the project's rules, then wherever the trace repeats a value that was masked.

For example, the rules find a name under the key `customer`, and the reply repeats it in plain text. Intake
does both steps before it queues a request. The consumer then masks repeats across requests.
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
JSON_FIELDS = (
    "params",
    "raw_params",
    "result",
    "candidates",
    "attributes",
    "requested_params",
    "tool_results",
)
FIELDS = (*TEXT_FIELDS, *JSON_FIELDS)
# Repeats are not masked in `candidates`: they are skill names, even if a masked value is spelled the same.
REPEAT_FIELDS = tuple(name for name in FIELDS if name != "candidates")

_field_values = attrgetter(*FIELDS)

FingerprintsByTrace = Mapping[str, Collection[Fingerprint]]


@dataclass(slots=True)
class _SpanEdit:
    """The new text of a span's fields, and what was masked in each field. Both are by field name."""

    texts: dict[str, str] = field(default_factory=dict)
    detections: dict[str, list[Detection]] = field(default_factory=dict)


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
    masked_spans = editor.edited_spans(keep_notes=False)
    checksums = {trace_id: fingerprints.checksum(by_trace[trace_id]) for trace_id in by_trace}
    mask_resource = cache(masker.json)  # many spans share an OpenTelemetry resource
    for index, span in enumerate(masked_spans):
        resource, checksum = mask_resource(span.resource), checksums.get(span.trace_id, span.searched_for)
        if resource != span.resource or span.trace_id in checksums:
            masked_spans[index] = msgspec.structs.replace(span, resource=resource, searched_for=checksum)
    return masked_spans


def mask_repeats(
    project_id: int, masker: Masker, spans: Sequence[Span], by_trace: FingerprintsByTrace
) -> list[Span]:
    """Mask the fingerprinted values in spans that have been through `mask_all`.

    A span that changes is returned as a copy, which replaces the original in storage.
    """
    editor = _SpanEditor(project_id, masker, spans)
    detectors = {trace_id: RepeatDetector(masker, trace_id, by_trace[trace_id]) for trace_id in by_trace}
    editor.mask_repeats(detectors)
    masked_spans = editor.edited_spans(keep_notes=True)
    for index, edit in editor.edits.items():
        # ClickHouse keeps the lowest `stored_ns`, so if two workers race, the copy with more masks wins.
        masked_spans[index].stored_ns -= sum(map(len, edit.detections.values()))
    return masked_spans


class _SpanEditor:
    """Collects the edits to spans that are masked together. Texts often recur, so results are cached."""

    def __init__(self, project_id: int, masker: Masker, spans: Sequence[Span]) -> None:
        self.masker, self.spans = masker, spans
        self.note_writer = NoteWriter(project_id, masker, spans)
        self.edits: dict[int, _SpanEdit] = defaultdict(_SpanEdit)  # by the span's index
        # By trace, the kind and text of each value that the rules found here.
        self.values: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self.detectors: Mapping[str, RepeatDetector] = {}

    def apply_rules(self) -> None:
        apply = cache(self.masker.apply)
        span_texts = ["\0".join(_field_values(span)).encode() for span in self.spans]
        for index in self.masker.detector.indexes_to_check(span_texts):
            span = self.spans[index]
            for name, text in zip(FIELDS, _field_values(span), strict=True):
                if text and not (name == "name" and span.kind == "skill"):
                    masked_text, detections = apply(text, name in JSON_FIELDS)
                    if detections:
                        edit = self.edits[index]
                        edit.texts[name], edit.detections[name] = masked_text, detections

    def add_fingerprints(self) -> FingerprintsByTrace:
        """Give each span the fingerprints of the values that the rules masked in it, and return them all."""
        spellings = cache(partial(fingerprints.searchable_spellings, self.masker))
        fingerprint = cache(partial(fingerprints.create, self.masker))
        by_trace: dict[str, set[Fingerprint]] = defaultdict(set)
        for index, edit in self.edits.items():
            trace_id = self.spans[index].trace_id
            if values := {
                (kind, spelling)
                for detections in edit.detections.values()
                for kind, value in fingerprints.repeatable_values(detections)
                for spelling in spellings(kind, value)
            }:
                span_fingerprints = {fingerprint(trace_id, kind, value) for kind, value in values}
                edit.texts["fingerprints"] = fingerprints.encode(span_fingerprints)
                self.values[trace_id] |= values
                by_trace[trace_id] |= span_fingerprints
        return by_trace

    def repeat_detectors(self, by_trace: FingerprintsByTrace) -> dict[str, RepeatDetector]:
        """Return a detector for each trace. A session's traces share one, as names recur across turns."""
        if not by_trace:
            return {}
        session_of = {span.trace_id: span.session_id for span in self.spans if span.session_id}
        sessions = defaultdict(list)
        for trace_id, session_id in session_of.items():
            sessions[session_id].append(trace_id)
        without_session = [[trace_id] for trace_id in by_trace if trace_id not in session_of]
        detectors: dict[str, RepeatDetector] = {}
        for first_id, *other_ids in (*sessions.values(), *without_session):
            from_other_turns = {value for trace_id in other_ids for value in self.values[trace_id]}
            if values := {text for _, text in self.values[first_id] | from_other_turns}:
                all_fingerprints = {
                    *by_trace.get(first_id, ()),
                    *(fingerprints.create(self.masker, first_id, *value) for value in from_other_turns),
                }
                detector = RepeatDetector(self.masker, first_id, all_fingerprints, values)
                detectors |= dict.fromkeys((first_id, *other_ids), detector)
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
                    masked_text, detections = apply(detector, text, name in JSON_FIELDS)
                    if detections:
                        edit = self.edits[index]
                        edit.texts[name] = masked_text
                        edit.detections[name] = [*edit.detections.get(name, ()), *detections]

    def edited_spans(self, *, keep_notes: bool) -> list[Span]:  # see `_write_note`
        result = list(self.spans)
        for index, edit in self.edits.items():
            if result[index].kind == "skill":
                self._write_note(result[index], edit, keep_notes)
            result[index] = msgspec.structs.replace(result[index], **edit.texts)
        return result

    def _write_note(self, span: Span, edit: _SpanEdit, keep_notes: bool) -> None:
        """Attach a MaskingNote to a call whose params or result were masked, for the finding checks.

        With `keep_notes`, an existing note keeps its entries, because they describe the original text.
        """
        params_field, texts = "params" if span.params else "raw_params", edit.texts
        if params_field not in texts and "result" not in texts:
            return
        attributes, earlier_note = notes.detach(texts.get("attributes", span.attributes))
        note = earlier_note or notes.MaskingNote()
        if params_field in texts and keep_notes and note.params:
            for detection in edit.detections[params_field][: notes.MAX_SHAPES]:
                digest = self.masker.value_digest(detection.kind, detection.value)
                note.shapes.setdefault(digest, notes.shape_of(detection))
            mask_text = partial(self.masker.replace, self.detectors[span.trace_id])
            note.problems = {schema: mask_text(problem)[0] for schema, problem in note.problems.items()}
        elif params_field in texts:
            self.note_writer.describe_params(note, span, texts[params_field], edit.detections[params_field])
        if "result" in texts and not (keep_notes and note.result_bytes):
            self.note_writer.describe_result(note, span.result, texts["result"])
        texts["attributes"] = notes.attach(attributes, note)
