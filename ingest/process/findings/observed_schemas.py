"""The schemas that models were shown, for calls whose own trace has none."""

from ingest.common import tools
from ingest.common.schemas import Schema
from skillops.core.times import DAY
from skillops.registry import observed
from skillops.registry.models import Sighting
from skillops.registry.owners import Owners
from skillops.telemetry.rows import Call

IN_USE_FOR_US = DAY  # after a definition was last seen


class ObservedSchemas:
    """Reads a skill's sightings on first use, since few calls need them. Make one for each round."""

    def __init__(self, project_id: int | None = None) -> None:
        self._project_id, self._owners = project_id, Owners(project_id or 0)
        self._by_skill: dict[str, list[Sighting]] = {}

    def in_use_for(self, call: Call) -> list[Schema | None]:
        """Return the schemas in use when and where the call ran, latest first. None is an unusable one."""
        if not self._project_id:
            return []
        if call.skill not in self._by_skill:
            rows = observed.sightings_of(self._project_id, [call.skill], self._owners).get(call.skill, [])
            self._by_skill[call.skill] = sorted(rows, key=lambda row: -row.last_us)
        return [
            tools.shared_tool(None, row.parameters).schema
            for row in self._by_skill[call.skill]
            if row.parameters is not None
            and row.environment == call.environment
            and row.first_us <= call.start_us <= row.last_us + IN_USE_FOR_US
        ]
