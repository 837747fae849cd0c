"""Notes: facts about a call that masking would destroy, recorded so that its findings stay the same.

Intake writes the note while it still has the original text, and stores it as an attribute of the span.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import msgspec

from ingest.common import payloads, registry_cache, schemas, shapes
from skillops.accounts.models import Project
from skillops.masking.json_documents import NOTE_ATTRIBUTE
from skillops.masking.masker import Masker
from skillops.masking.masks import Detection
from skillops.telemetry.spans import Span

MAX_SCHEMAS = 4  # logged schemas checked for one skill in one request
NOTE_MEMBER = f'"{NOTE_ATTRIBUTE}":'


class Note(msgspec.Struct, omit_defaults=True, gc=False):
    """One call's note. Its field names are stored, so they must not change.

    Digests are keyed, because an unkeyed digest of a phone number could be reversed by trying all numbers.
    """

    # Digest of the original params. All spellings of a number get the same mask, so without this a call that
    # corrects the spelling would look like a repeat.
    params: str = ""
    effect: str = msgspec.field(default="", name="deed")  # digest of the call without its idempotency key
    key: str = ""  # digest of the idempotency key
    callers: dict[str, str] = {}  # digest of each param that holds the caller's id, by its name
    problems: dict[str, str] = {}  # validation error, or "", by the digest of each schema known then
    # The shape of each masked value, by its mask's digest, to validate against schemas that arrive later.
    shapes: dict[str, int | str] = {}

    result_bytes: int = 0
    error: bool | None = None  # whether the result reports an error; only set if masking changed that


EMPTY_NOTE = Note()
_decode = msgspec.json.Decoder(Note).decode


def attach(attributes: str, note: Note) -> str:
    """Append the note to `attributes`, the text of a JSON object."""
    opening = attributes[:-1] + "," if len(attributes) > 2 else "{"
    return f"{opening}{NOTE_MEMBER}{msgspec.json.encode(note).decode()}}}"


def detach(attributes: str) -> tuple[str, Note | None]:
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

    def describe_params(
        self, note: Note, span: Span, original: str, masked: str, found: list[Detection]
    ) -> None:
        digest = self._masker.digest
        note.params = digest(payloads.canonical(original))
        effect, key = payloads.split_idempotency_key(span.name, original, span.attributes)
        note.effect, note.key = digest(effect), digest(key) if key else ""
        if payloads.may_name_caller(original):
            callers = payloads.caller_params(payloads.parse(original))
            note.callers = {name: digest(value.casefold().encode()) for name, value in callers.items()}
        note.problems = {
            schema.digest: self._problem(schema, original, masked) for schema in self._schemas(span)
        }
        note.shapes = {
            self._masker.value_digest(detection.kind, detection.value): shapes.shape_of(detection)
            for detection in found[: shapes.MAX_SHAPES]
        }

    def describe_result(self, note: Note, original: str, masked: str) -> None:
        note.result_bytes = len(original.encode())
        if (error := bool(payloads.error_in(original))) != bool(payloads.error_in(masked)):
            note.error = error

    def _schemas(self, span: Span) -> list[schemas.Schema]:
        versions = self._registry.get(span.name, {})
        registered = versions.get(span.version)
        logged = list(self._logged_schemas.get(span.name, {}).values())[:MAX_SCHEMAS]
        return [*logged, registered.schema] if registered and registered.schema else logged

    def _problem(self, schema: schemas.Schema, original: str, masked: str) -> str:
        if (error := schemas.first_error(schema.redacting_validator, original)) is None:
            return ""
        # The path may lead through a key that is itself masked.
        path = [self._masker.text(step) if isinstance(step, str) else step for step in error.instance_path]
        value = msgspec.json.encode(schemas.value_at(payloads.parse(masked), path)).decode()
        return schemas.describe_error(error, value, self._masker.text)

    @cached_property
    def _registry(self) -> registry_cache.Registry:
        return registry_cache.load_registry(Project.objects.get(pk=self._project_id))

    @cached_property
    def _logged_schemas(self) -> dict[str, dict[str, schemas.Schema]]:
        by_skill: dict[str, dict[str, schemas.Schema]] = defaultdict(dict)
        for span in self._spans:
            if "tool." in span.attributes:
                for name, schema in schemas.tools_defined_by(span).items():
                    if schema:
                        by_skill[name][schema.digest] = schema
        return by_skill
