"""The schemas that models were shown, for calls whose own trace has none."""

from functools import cached_property

from ingest.common import tools
from ingest.common.schemas import Schema
from skillops.core.times import DAY
from skillops.registry.models import Sighting
from skillops.telemetry.rows import Call

IN_USE_FOR_US = DAY  # after a definition was last seen


class ObservedSchemas:
    """Reads a skill's sightings on first use, since few calls need them. Make one for each round."""

    def __init__(self, project_id: int | None = None) -> None:
        rows = Sighting.objects.filter(project=project_id) if project_id else Sighting.objects.none()
        self._rows = rows.exclude(parameters=None)
        self._by_skill: dict[str, list[Sighting]] = {}

    @cached_property
    def _skills(self) -> set[str]:
        return set(self._rows.values_list("skill", flat=True).distinct())

    def in_use_for(self, call: Call) -> list[Schema | None]:
        """Return the schemas in use when and where the call ran, latest first. None is an unusable one."""
        if call.skill not in self._skills:
            return []
        if call.skill not in self._by_skill:
            self._by_skill[call.skill] = list(self._rows.filter(skill=call.skill).order_by("-last_us"))
        return [
            tools.shared_tool(None, row.parameters).schema
            for row in self._by_skill[call.skill]
            if row.environment == call.environment
            and row.first_us <= call.start_us <= row.last_us + IN_USE_FOR_US
        ]
