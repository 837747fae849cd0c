"""Validating masked params against a schema that was not known when they arrived.

The shape of a masked value is its length or, for a number, a dummy number in the same format. Each mask is
replaced with a dummy of that shape, and the result is validated.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from ingest.common import payloads, schemas
from skillops.masking import masks
from skillops.masking.masker import Masker
from skillops.masking.masks import MASK, Detection

MAX_SHAPES = 200
MAX_LENGTH = 10_000
# For each kind of mask: how many leading digits are kept, and the dummy digits for the rest.
_DUMMY_NUMBERS = {masks.ID: (0, "110101199001011237"), masks.CARD: (2, "1" * 40), masks.PHONE: (3, "5" * 40)}
_DIGIT = re.compile(r"\d")
_FORMATTED_NUMBER = re.compile(r"[0-9 ().+-]{5,40}[Xx]?")
# Schema keywords that give the same result for any value of the same type and length.
_SHAPE_KEYWORDS = {"type", "minLength", "maxLength", "required", "additionalProperties", "minItems"}
_SHAPE_KEYWORDS |= {"maxItems", "minProperties", "maxProperties", "falseSchema"}


def shape_of(detection: Detection) -> int | str:
    """Return a masked value's shape. That of an unquoted JSON number starts with "="."""
    value, has_dummy = detection.value, detection.kind in _DUMMY_NUMBERS
    if detection.quote:
        return "=" + (_dummy_number(detection) if has_dummy else _DIGIT.sub("1", value[:40]))
    return _dummy_number(detection) if has_dummy and _FORMATTED_NUMBER.fullmatch(value) else len(value)


def _dummy_number(detection: Detection) -> str:
    kept, digits = _DUMMY_NUMBERS[detection.kind]
    value, positions = detection.value[:41], iter(range(41))
    if detection.kind == masks.PHONE:
        kept = min(5, sum(map(str.isdigit, value)) - 8)  # the country code and the carrier's prefix
    return _DIGIT.sub(
        lambda digit: digit[0] if (position := next(positions)) < kept else digits[position % len(digits)],
        value,
    )


def first_problem(schema: schemas.Schema, params: str, shapes: dict[str, int | str], masker: Masker) -> str:
    """Like `schemas.first_problem`. A rule that only the original value could decide counts as met."""
    if len(MASK.findall(params)) > MAX_SHAPES or schemas.is_truncated(params):
        return ""

    def dummy_for(mask: re.Match[str]) -> str:
        shape = shapes.get(masks.digest_in(mask[0].strip('"')), mask[0].strip('"'))
        if isinstance(shape, int):
            text = "x" * min(shape, MAX_LENGTH)
        elif shape.startswith("=") and mask[0][0] == mask[0][-1] == '"':
            return shape[1:]
        else:
            text = shape.lstrip("=")
        return MASK.sub(lambda _: text, mask[0])

    masked = payloads.parse(params)
    with suppress(ValueError):  # JSON that the validator cannot read
        with_dummies = re.sub(rf'(?:(?<!\\)")?{masks.PATTERN}"?', dummy_for, params)
        for error in schema.redacting_validator.iter_errors(with_dummies):
            value = schemas.value_at(masked, error.instance_path)
            if _is_certain(error, value, shapes, masker):
                return schemas.describe_error(error, msgspec.json.encode(value).decode())
    return ""


def _is_certain(error: ValidationError, value: Any, shapes: dict[str, int | str], masker: Masker) -> bool:
    """Whether the original value would have had this error too."""
    keyword, masks_in_value = error.kind.name, MASK.findall(str(value))
    if isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded):
        return False
    if not masks_in_value or keyword in _SHAPE_KEYWORDS:
        return True
    if keyword == "pattern":
        return all(isinstance(shapes.get(masks.digest_in(mask)), str) for mask in masks_in_value)
    if keyword in ("enum", "const") and isinstance(value, str):
        details = error.kind.as_dict()
        options = [str(option) for option in details.get("options") or [details.get("expected_value")]]
        digest = masks.digest_in(value)
        return not any(
            digest in masker.possible_digests(option) or masker.text(option) == value for option in options
        )
    return False
