"""Checking masked params against a schema that was not known when they arrived."""

import re
from typing import Any

import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from ingest.common import payloads, schemas
from skillops.masking import masks
from skillops.masking.masker import Masker
from skillops.masking.masks import MASK, Detection

MAX_SHAPES = 200
MAX_LENGTH = 10_000
# For each kind, how many leading digits stay, and the digits of a number that is nobody's.
_SPECIMENS = {masks.ID: (0, "110101199001011237"), masks.CARD: (2, "1" * 40), masks.PHONE: (3, "5" * 40)}
_DIGIT = re.compile(r"\d")
_WRITTEN = re.compile(r"[0-9 ().+-]{5,40}[Xx]?")
# What a stand-in of the right type and length decides.
_DECIDED = {"type", "minLength", "maxLength", "required", "additionalProperties", "minItems", "maxItems"}
_DECIDED |= {"minProperties", "maxProperties", "falseSchema"}


def shape_of(found: Detection) -> int | str:
    """A JSON number's shape starts with "="."""
    value = found.value
    if found.quote:
        return "=" + (_specimen(found) if found.kind in _SPECIMENS else re.sub(r"\d", "1", value[:40]))
    return _specimen(found) if found.kind in _SPECIMENS and _WRITTEN.fullmatch(value) else len(value)


def _specimen(found: Detection) -> str:
    kept, digits = _SPECIMENS[found.kind]
    value, places = found.value[:41], iter(range(41))
    if found.kind == masks.PHONE:
        kept = min(5, sum(map(str.isdigit, value)) - 8)  # a country's code and a carrier's
    return _DIGIT.sub(
        lambda digit: digit[0] if (at := next(places)) < kept else digits[at % len(digits)], value
    )


def first_problem(schema: schemas.Schema, params: str, shapes: dict[str, int | str], masker: Masker) -> str:
    """Like `schemas.problem`. What only the value itself could decide counts as valid."""
    if len(MASK.findall(params)) > MAX_SHAPES or schemas.is_truncated(params):
        return ""

    def restored(mask: re.Match[str]) -> str:
        shape = shapes.get(masks.digest_in(mask[0].strip('"')), mask[0].strip('"'))
        if isinstance(shape, int):
            text = "x" * min(shape, MAX_LENGTH)
        elif shape.startswith("=") and mask[0][0] == mask[0][-1] == '"':
            return shape[1:]
        else:
            text = shape.lstrip("=")
        return MASK.sub(lambda _: text, mask[0])

    masked = payloads.parse(params)
    try:
        for error in schema.discreet.iter_errors(
            re.sub(rf'(?:(?<!\\)")?{masks.PATTERN}"?', restored, params)
        ):
            value = schemas.value_at(masked, error.instance_path)
            if _is_sure(error, value, shapes, masker):
                return schemas.describe_error(error, msgspec.json.encode(value).decode())
    except ValueError:
        pass
    return ""


def _is_sure(error: ValidationError, value: Any, shapes: dict[str, int | str], masker: Masker) -> bool:
    rule, inside = error.kind.name, MASK.findall(str(value))
    if isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded):
        return False
    if not inside or rule in _DECIDED:
        return True
    if rule == "pattern":
        return all(isinstance(shapes.get(masks.digest_in(mask)), str) for mask in inside)
    if rule in ("enum", "const") and isinstance(value, str):
        told = error.kind.as_dict()
        options = [str(one) for one in told.get("options") or [told.get("expected_value")]]
        digest = masks.digest_in(value)
        return not any(digest in masker.possible_digests(one) or masker.text(one) == value for one in options)
    return False
