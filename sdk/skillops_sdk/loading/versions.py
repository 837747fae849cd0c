"""Loading a version from its folder's copy, and remembering that copy for processes that start later."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from skillops_sdk import files
from skillops_sdk.loading import folders, isolation
from skillops_sdk.loading.definitions import Definition
from skillops_sdk.loading.in_process import InProcessHandler
from skillops_sdk.loading.isolation import IsolatedHandler

SWEEP_EVERY_S = 3600


@dataclass(frozen=True, eq=False)
class LoadedSkill:
    """A version that is ready to run. A call keeps using it, even if a newer one is loaded meanwhile."""

    definition: Definition
    handle: InProcessHandler | IsolatedHandler
    copy: Path
    overdue: set[object] = field(default_factory=set)  # calls that timed out, and whose threads still run


class VersionStore:
    """The copies, environments and version pointers of one source, in the state folder."""

    def __init__(self, state_dir: Path, source_name: str) -> None:
        self.copies, self._environments = state_dir / "copies", state_dir / "environments"
        self._pointers, self._sweep_at = state_dir / "versions" / source_name, 0.0

    def load(self, copy: Path, definition: Definition) -> LoadedSkill:
        is_isolated = (copy / isolation.REQUIREMENTS).is_file()
        handle = IsolatedHandler(copy, self._environments) if is_isolated else InProcessHandler(copy)
        return LoadedSkill(definition, handle, copy)

    def remember(self, folder: str, skill: LoadedSkill, *, released: bool) -> None:
        """Point the skill's version, and "last", at its copy.

        A released version keeps its first copy, because people often save new code before they change the
        number.
        """
        for version in (skill.definition.version, None):
            known = self.recall(folder, version)
            if known != skill.copy and not (known and released and version is not None):
                files.write_atomically(self._pointer(folder, version), skill.copy.name.encode())

    def recall(self, folder: str, version: str | None) -> Path | None:
        """Return the folder's copy for this version or, with None, the copy that loaded last."""
        with suppress(OSError):
            if (copy := self.copies / self._pointer(folder, version).read_text()).is_dir():
                return copy
        return None

    def forget(self, folder: str) -> None:
        shutil.rmtree(self._pointer(folder, None).parent, ignore_errors=True)

    def sweep(self, loaded: list[LoadedSkill]) -> None:
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + SWEEP_EVERY_S
            folders.remove_unused(self.copies, {skill.copy for skill in loaded})
            environments = {path for skill in loaded if (path := skill.handle.environment)}
            folders.remove_unused(self._environments, environments)

    def _pointer(self, folder: str, version: str | None) -> Path:
        """Return the file that holds the name of a version's copy."""
        name = "last" if version is None else files.hashed_name(version)
        return self._pointers / files.hashed_name(folder) / name
