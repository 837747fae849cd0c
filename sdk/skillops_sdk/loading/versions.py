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
    """A version that is ready to run. A running call keeps its version, even if a newer one is loaded."""

    definition: Definition
    handle: InProcessHandler | IsolatedHandler
    copy: Path  # the snapshot of the skill's folder that it runs from
    overdue_calls: set[object] = field(default_factory=set)  # timed out, but their threads still run


class VersionStore:
    """On disk: copies of skills' folders, virtual environments, and pointers from versions to copies."""

    def __init__(self, state_dir: Path, source_name: str) -> None:
        self.copies, self._environments = state_dir / "copies", state_dir / "environments"
        self._pointers, self._sweep_at = state_dir / "versions" / source_name, 0.0

    def load(self, copy: Path, definition: Definition) -> LoadedSkill:
        is_isolated = (copy / isolation.REQUIREMENTS).is_file()
        handle = IsolatedHandler(copy, self._environments) if is_isolated else InProcessHandler(copy)
        return LoadedSkill(definition, handle, copy)

    def save_pointers(self, folder: str, skill: LoadedSkill, *, released: bool) -> None:
        """Point both the skill's version and the folder's "last good" pointer at the skill's copy.

        A released version keeps its first copy: people often save new code before changing the version.
        """
        for version in (skill.definition.version, None):
            saved = self.saved_copy(folder, version)
            if saved != skill.copy and not (saved and released and version is not None):
                files.write_atomically(self._pointer(folder, version), skill.copy.name.encode())

    def saved_copy(self, folder: str, version: str | None) -> Path | None:
        """Return the folder's copy for this version or, with None, the copy that loaded last."""
        with suppress(OSError):
            if (copy := self.copies / self._pointer(folder, version).read_text()).is_dir():
                return copy
        return None

    def forget(self, folder: str) -> None:
        shutil.rmtree(self._pointer(folder, None).parent, ignore_errors=True)

    def sweep(self, loaded: list[LoadedSkill]) -> None:  # removes long-unused copies and environments
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + SWEEP_EVERY_S
            folders.remove_unused(self.copies, {skill.copy for skill in loaded})
            environments = {path for skill in loaded if (path := skill.handle.environment)}
            folders.remove_unused(self._environments, environments)

    def _pointer(self, folder: str, version: str | None) -> Path:
        """Return the file that holds the name of a version's copy."""
        name = "last" if version is None else files.hashed_name(version)
        return self._pointers / files.hashed_name(folder) / name
