"""Writing a call's note at intake, in the one moment when both its text and its masked text are at hand."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import msgspec

from ingest.common import payloads, registry_cache, schemas, shapes
from ingest.common.notes import Note
from skillops.accounts.models import Project
from skillops.masking.masker import Masker
from skillops.masking.masks import Detection
from skillops.telemetry.spans import Span

MAX_SCHEMAS = 4  # of one skill in one request


class NoteWriter:
    """For one request."""

    def __init__(self, project_id: int, masker: Masker, spans: Sequence[Span]) -> None:
        self._project_id, self._masker, self._spans = project_id, masker, spans

    def params(self, note: Note, span: Span, sent: str, masked: str, found: list[Detection]) -> None:
        digest = self._masker.digest
        note.params = digest(payloads.canonical(sent))
        deed, key = payloads.effect_of(span.name, sent, span.attributes)
        note.deed, note.key = digest(deed), digest(key) if key else ""
        if payloads.may_name_caller(sent):
            claims = payloads.claims(payloads.parsed(sent))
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
        value = msgspec.json.encode(schemas.part(payloads.parsed(masked), path)).decode()
        return schemas.worded(error, value, self._masker.text)

    @cached_property
    def _registry(self) -> registry_cache.Registry:
        return registry_cache.load_registry(Project.objects.get(pk=self._project_id))

    @cached_property
    def _logged(self) -> dict[str, dict[str, schemas.Schema]]:
        by_skill: dict[str, dict[str, schemas.Schema]] = defaultdict(dict)
        for span in self._spans:
            if "tool." in span.attributes:
                for name, schema in schemas.defined_by(span).items():
                    if schema:
                        by_skill[name][schema.digest] = schema
        return by_skill
