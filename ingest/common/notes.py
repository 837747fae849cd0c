"""Masking notes: facts about a call that masking would destroy, kept so that its findings stay the same.

Intake writes the note before the original text is lost, and stores the note as an attribute of the span.

A note also holds the shape of each masked value: its length or, for a number, a dummy number in the same
format. To validate params against a schema that arrives later, a dummy of that shape stands in for each mask.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from ingest.common import payloads, registry_cache, schemas, tools
from skillops.accounts.models import Project
from skillops.masking import masks
from skillops.masking.json_documents import NOTE_ATTRIBUTE
from skillops.masking.masker import Masker
from skillops.masking.masks import MASK, Detection
from skillops.telemetry.spans import Span

Shapes = dict[str, int | str]  # the shape of each masked value, by its mask's digest

MAX_SHAPES = 200
MAX_DUMMY_LENGTH = 10_000
# For each kind of mask: how many leading digits are kept, and the dummy digits for the rest.
_DUMMY_NUMBERS = {masks.ID: (0, "110101199001011237"), masks.CARD: (2, "1" * 40), masks.PHONE: (3, "5" * 40)}
_DIGIT = re.compile(r"\d")
_FORMATTED_NUMBER = re.compile(r"[0-9 ().+-]{5,40}[Xx]?")
# Schema keywords that give the same result for any value of the same type and length.
_SHAPE_KEYWORDS = {"type", "minLength", "maxLength", "required", "additionalProperties", "minItems"}
_SHAPE_KEYWORDS |= {"maxItems", "minProperties", "maxProperties", "falseSchema"}
MAX_SCHEMAS = 4  # for one skill: how many of the schemas that a request's spans carry are checked
NOTE_MEMBER = f'"{NOTE_ATTRIBUTE}":'  # how the note starts in the JSON text of a span's attributes


class MaskingNote(msgspec.Struct, omit_defaults=True, gc=False):
    """One call's note. Its field names are stored, so they must not change.

    Digests are keyed, because an unkeyed digest of a phone number could be reversed by trying all numbers.
    """

    # Digest of the original params. All spellings of a number get the same mask, so without this a call that
    # corrects the spelling would look like a repeat.
    params: str = ""
    # Digest of the skill and its params, without the idempotency key. "deed" is only its name in storage.
    effect: str = msgspec.field(default="", name="deed")
    key: str = ""  # digest of the idempotency key
    callers: dict[str, str] = {}  # digest of each param that holds the caller's id, by its name
    problems: dict[str, str] = {}  # validation error, or "", by the digest of each schema that intake knew
    shapes: Shapes = {}
    result_bytes: int = 0  # size of the result before masking
    error: bool | None = None  # whether the original result reports an error; set only if masking changed it


EMPTY_NOTE = MaskingNote()
_decode = msgspec.json.Decoder(MaskingNote).decode


def attach(attributes: str, note: MaskingNote) -> str:
    """Append the note to `attributes`, the text of a JSON object."""
    opening = attributes[:-1] + "," if len(attributes) > 2 else "{"
    return f"{opening}{NOTE_MEMBER}{msgspec.json.encode(note).decode()}}}"


def detach(attributes: str) -> tuple[str, MaskingNote | None]:
    """Split `attributes` into the other attributes and the note, if there is one."""
    before, member, encoded = attributes.rpartition(NOTE_MEMBER)
    if not member or before[-1:] not in ("{", ","):
        return attributes, None
    try:
        note = _decode(encoded[:-1])
    except (msgspec.DecodeError, RecursionError):
        return attributes, None
    return "" if before == "{" else before[:-1] + "}", note


class NoteWriter:
    """Fills in the notes for the spans of one request."""

    def __init__(self, project_id: int, masker: Masker, spans: Sequence[Span]) -> None:
        self._project_id, self._masker, self._spans = project_id, masker, spans

    def describe_params(self, note: MaskingNote, span: Span, masked: str, found: list[Detection]) -> None:
        digest, original = self._masker.digest, span.params or span.raw_params
        note.params = digest(payloads.canonical(original))
        effect, key = payloads.split_idempotency_key(span.name, original, span.attributes)
        note.effect, note.key = digest(effect), digest(key) if key else ""
        if payloads.may_name_caller(original):
            callers = payloads.caller_params(payloads.parse(original))
            note.callers = {name: digest(value.casefold().encode()) for name, value in callers.items()}
        note.problems = {each.digest: self._problem(each, original, masked) for each in self._schemas(span)}
        note.shapes = {
            self._masker.value_digest(detection.kind, detection.value): shape_of(detection)
            for detection in found[:MAX_SHAPES]
        }

    def describe_result(self, note: MaskingNote, original: str, masked: str) -> None:
        note.result_bytes = len(original.encode())
        if (error := bool(payloads.error_in(original))) != bool(payloads.error_in(masked)):
            note.error = error

    def _schemas(self, span: Span) -> list[schemas.Schema]:
        version = self._registry.get(span.name, {}).get(span.version)
        from_spans = list(self._schemas_in_spans.get(span.name, {}).values())[:MAX_SCHEMAS]
        return [*from_spans, version.schema] if version and version.schema else from_spans

    def _problem(self, schema: schemas.Schema, original: str, masked: str) -> str:
        if (error := schemas.first_error(schema.redacting_validator, original)) is None:
            return ""
        # The path may lead through a key that is itself masked.
        path = [self._masker.text(key) if isinstance(key, str) else key for key in error.instance_path]
        value = msgspec.json.encode(schemas.value_at(payloads.parse(masked), path)).decode()
        return schemas.describe_error(error, value, self._masker.text)

    @cached_property
    def _registry(self) -> registry_cache.Registry:
        return registry_cache.load_registry(Project.objects.get(pk=self._project_id))

    @cached_property
    def _schemas_in_spans(self) -> dict[str, dict[str, schemas.Schema]]:
        by_skill: dict[str, dict[str, schemas.Schema]] = defaultdict(dict)
        called = {span.name for span in self._spans if span.kind == "skill"}
        for defined in {id(each): each for each in map(tools.defined_by, self._spans)}.values():
            for name in called.intersection(defined):
                if schema := defined[name].schema:
                    by_skill[name][schema.digest] = schema
        return by_skill


def shape_of(detection: Detection) -> int | str:
    """Return a masked value's shape. The shape of an unquoted JSON number starts with an equals sign."""
    value, has_dummy = detection.value, detection.kind in _DUMMY_NUMBERS
    if detection.quote:  # an unquoted JSON number, whose mask needs quotes
        return "=" + (_dummy_number(detection) if has_dummy else _DIGIT.sub("1", value[:40]))
    return _dummy_number(detection) if has_dummy and _FORMATTED_NUMBER.fullmatch(value) else len(value)


def _dummy_number(detection: Detection) -> str:
    prefix_length, digits = _DUMMY_NUMBERS[detection.kind]
    value, positions = detection.value[:41], iter(range(41))
    if detection.kind == masks.PHONE:
        prefix_length = min(5, sum(map(str.isdigit, value)) - 8)  # the country code and the carrier's prefix
    return _DIGIT.sub(
        lambda digit: digit[0] if (index := next(positions)) < prefix_length else digits[index % len(digits)],
        value,
    )


def first_problem_by_shapes(schema: schemas.Schema, params: str, shapes: Shapes, masker: Masker) -> str:
    """Validate masked params by their shapes. A rule that needs the original value counts as met."""
    if len(MASK.findall(params)) > MAX_SHAPES or schemas.is_truncated(params):
        return ""

    def dummy_for(mask: re.Match[str]) -> str:
        shape = shapes.get(masks.digest_in(mask[0].strip('"')), mask[0].strip('"'))
        if isinstance(shape, int):
            text = "x" * min(shape, MAX_DUMMY_LENGTH)
        elif shape.startswith("=") and mask[0][0] == mask[0][-1] == '"':
            return shape[1:]
        else:
            text = shape.lstrip("=")
        return MASK.sub(lambda _: text, mask[0])

    masked_params = payloads.parse(params)
    with suppress(ValueError):  # JSON that the validator cannot read
        with_dummies = re.sub(rf'(?:(?<!\\)")?{masks.PATTERN}"?', dummy_for, params)
        for error in schema.redacting_validator.iter_errors(with_dummies):
            value = schemas.value_at(masked_params, error.instance_path)
            if _original_fails_too(error, value, shapes, masker):
                return schemas.describe_error(error, msgspec.json.encode(value).decode())
    return ""


def _original_fails_too(error: ValidationError, value: Any, shapes: Shapes, masker: Masker) -> bool:
    """Whether the value before masking would certainly have had the same error as its dummy."""
    keyword, masks_in_value = error.kind.name, MASK.findall(str(value))
    if isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded):
        return False
    # Without its shape, a mask may have been a number or text of any length, and a masked key any key.
    own_text = " ".join(value) if isinstance(value, dict) else value if isinstance(value, str) else ""
    if any(masks.digest_in(mask) not in shapes for mask in MASK.findall(own_text)):
        return False
    if not masks_in_value or keyword in _SHAPE_KEYWORDS:
        return True
    if keyword == "pattern":  # only a dummy number (a str shape) keeps the original's format
        return all(isinstance(shapes.get(masks.digest_in(mask)), str) for mask in masks_in_value)
    if keyword in ("enum", "const") and isinstance(value, str):
        details = error.kind.as_dict()
        options = [str(option) for option in details.get("options") or [details.get("expected_value")]]
        digest = masks.digest_in(value)
        return not any(
            digest in masker.possible_digests(option) or masker.text(option) == value for option in options
        )
    return False
