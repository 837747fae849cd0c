"""Loading one version from its copy, and remembering the copy for processes that start later."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from skillops_sdk import files
from skillops_sdk.loading import definitions, environments, folders
from skillops_sdk.loading.definitions import Definition
from skillops_sdk.loading.errors import Broken
from skillops_sdk.loading.isolation import Isolated
from skillops_sdk.loading.modules import Imported

SWEEP_EVERY_S = 3600


@dataclass(frozen=True, eq=False)
class Skill:
    """A version that is ready to run. A call holds it to the end, whatever is loaded meanwhile."""

    definition: Definition
    handle: Imported | Isolated
    copy: Path
    overdue: set[object] = field(default_factory=set)  # calls that timed out, and whose threads still run


class Shelf:
    """What the state folder holds of one source."""

    def __init__(self, state_dir: Path, source_name: str) -> None:
        self.copies, self._environments = state_dir / "copies", state_dir / "environments"
        self._notes, self._sweep_at = state_dir / "versions" / source_name, 0.0

    @staticmethod
    def define(copy: Path, folder_name: str) -> Definition:
        for name in folders.DEFINITIONS:
            if (copy / name).is_file():
                return definitions.read((copy / name).read_bytes(), folder_name)
        raise Broken("the folder has no skill.yaml")

    def load(self, copy: Path, definition: Definition) -> Skill:
        alone = (copy / environments.REQUIREMENTS).is_file()
        handle = Isolated(copy, self._environments) if alone else Imported(copy)
        return Skill(definition, handle, copy)

    def remember(self, folder: str, skill: Skill, *, released: bool) -> None:
        """A released version keeps its first copy: new code is often saved before the new number is."""
        for version in (skill.definition.version, None):
            known = self.recall(folder, version)
            if known != skill.copy and not (known and released and version is not None):
                files.write(self._note(folder, version), skill.copy.name.encode())

    def recall(self, folder: str, version: str | None) -> Path | None:
        """The last copy of the folder that loaded as this version, or with None as any."""
        with suppress(OSError):
            if (copy := self.copies / self._note(folder, version).read_text()).is_dir():
                return copy
        return None

    def forget(self, folder: str) -> None:
        shutil.rmtree(self._note(folder, None).parent, ignore_errors=True)

    def sweep(self, loaded: list[Skill]) -> None:
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + SWEEP_EVERY_S
            folders.sweep(self.copies, {skill.copy for skill in loaded})
            folders.sweep(self._environments, {one for skill in loaded if (one := skill.handle.environment)})

    def _note(self, folder: str, version: str | None) -> Path:
        return self._notes / files.name_for(folder) / ("last" if version is None else files.name_for(version))
