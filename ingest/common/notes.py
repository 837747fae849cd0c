"""What the checks would have seen in a call before it was masked, kept among its span's attributes."""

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

NOTE_MEMBER = f'"{NOTE_ATTRIBUTE}":'


class Note(msgspec.Struct, omit_defaults=True, gc=False):
    """Digests are keyed: a plain one of params would give a phone number away to whoever tries them all."""

    # Of the params. One mask stands for every spelling of a number, and a corrected spelling is another call.
    params: str = ""
    deed: str = ""  # the same without the idempotency key
    key: str = ""  # of that key
    callers: dict[str, str] = {}  # by the name of a param that names the caller
    problems: dict[str, str] = {}  # by the digest of each schema that was known
    # For a schema that was not. By a mask's digest: its value's length, or a number of the same form.
    shapes: dict[str, int | str] = {}

    result_bytes: int = 0
    error: bool | None = None  # whether the result held one, if the masked result says otherwise


EMPTY_NOTE = Note()
_decode = msgspec.json.Decoder(Note).decode


def attach(attributes: str, note: Note) -> str:
    opening = attributes[:-1] + "," if len(attributes) > 2 else "{"
    return f"{opening}{NOTE_MEMBER}{msgspec.json.encode(note).decode()}}}"


def detach(attributes: str) -> tuple[str, Note | None]:
    before, member, written = attributes.rpartition(NOTE_MEMBER)
    if not member or before[-1:] not in ("{", ","):
        return attributes, None
    try:
        note = _decode(written[:-1])
    except (msgspec.DecodeError, RecursionError):
        return attributes, None
    return "" if before == "{" else before[:-1] + "}", note


MAX_SCHEMAS = 4  # of one skill in one request


class NoteWriter:
    """For one request."""

    def __init__(self, project_id: int, masker: Masker, spans: Sequence[Span]) -> None:
        self._project_id, self._masker, self._spans = project_id, masker, spans

    def params(self, note: Note, span: Span, sent: str, masked: str, found: list[Detection]) -> None:
        digest = self._masker.digest
        note.params = digest(payloads.canonical(sent))
        deed, key = payloads.split_idempotency_key(span.name, sent, span.attributes)
        note.deed, note.key = digest(deed), digest(key) if key else ""
        if payloads.may_name_caller(sent):
            claims = payloads.caller_params(payloads.parse(sent))
            note.callers = {name: digest(value.casefold().encode()) for name, value in claims.items()}
        note.problems = {one.digest: self._problem(one, sent, masked) for one in self._schemas(span)}
        note.shapes = {
            self._masker.value_digest(one.kind, one.value): shapes.shape_of(one)
            for one in found[: shapes.MAX_SHAPES]
        }

    def result(self, note: Note, sent: str, masked: str) -> None:
        note.result_bytes = len(sent.encode())
        if (error := bool(payloads.error_in(sent))) != bool(payloads.error_in(masked)):
            note.error = error

    def _schemas(self, span: Span) -> list[schemas.Schema]:
        versions = self._registry.get(span.name, {})
        registered = versions.get(span.version)
        logged = list(self._logged.get(span.name, {}).values())[:MAX_SCHEMAS]
        return [*logged, registered.schema] if registered and registered.schema else logged

    def _problem(self, schema: schemas.Schema, sent: str, masked: str) -> str:
        if (error := schemas.first_error(schema.discreet, sent)) is None:
            return ""
        # The path may lead through a key that is itself masked.
        path = [self._masker.text(step) if isinstance(step, str) else step for step in error.instance_path]
        value = msgspec.json.encode(schemas.value_at(payloads.parse(masked), path)).decode()
        return schemas.describe_error(error, value, self._masker.text)

    @cached_property
    def _registry(self) -> registry_cache.Registry:
        return registry_cache.load_registry(Project.objects.get(pk=self._project_id))

    @cached_property
    def _logged(self) -> dict[str, dict[str, schemas.Schema]]:
        by_skill: dict[str, dict[str, schemas.Schema]] = defaultdict(dict)
        for span in self._spans:
            if "tool." in span.attributes:
                for name, schema in schemas.tools_defined_by(span).items():
                    if schema:
                        by_skill[name][schema.digest] = schema
        return by_skill
