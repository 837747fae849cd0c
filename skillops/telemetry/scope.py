"""One value that says which calls a question is about."""

import dataclasses
from typing import Any

from skillops.core.times import DAY

DEFAULT_PERIOD = 7 * DAY
DIMENSIONS = ("skill", "version", "environment", "channel")


@dataclasses.dataclass(frozen=True)
class Scope:
    """The calls that start in [start_us, end_us). None matches anything; "" matches calls that lack it."""

    project_id: int
    start_us: int
    end_us: int
    skill: str | None = None
    version: str | None = None
    environment: str | None = None
    channel: str | None = None
    # Leaves out staging, dev and the like. Only figures that are read through `Rollup.cells` obey it.
    production_only: bool = False

    def replace(self, **changes: Any) -> "Scope":
        return dataclasses.replace(self, **changes)

    @property
    def monitored(self) -> "Scope":
        """The calls that may raise an alarm: those of the named environment, or else of production."""
        return self.replace(production_only=self.environment is None)

    @property
    def previous(self) -> "Scope":
        return self.replace(start_us=2 * self.start_us - self.end_us, end_us=self.start_us)

    @property
    def filters(self) -> dict[str, str]:
        return {name: value for name in DIMENSIONS if (value := getattr(self, name)) is not None}
