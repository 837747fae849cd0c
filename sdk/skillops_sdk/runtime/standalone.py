"""Running one skill without a server, for `skillops-sdk run`. Sibling folders supply its dependencies."""

import os
from pathlib import Path

from skillops_sdk.loading import folders
from skillops_sdk.loading.errors import LoadError
from skillops_sdk.loading.sources import FolderSource
from skillops_sdk.loading.versions import VersionStore
from skillops_sdk.results import Result
from skillops_sdk.runtime.runtime import Runtime
from skillops_sdk.spans import Caller


def call(path: Path, params: str, caller: Caller, key: str) -> Result:
    """Call the skill in a folder. Raises ValueError if it cannot be loaded."""
    path = Path(os.path.normpath(path.absolute()))
    folder = path.parent if path.name in (*folders.DEFINITION_FILES, "handler.py") else path
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    needed = [folder.name]
    try:
        name = VersionStore.read_definition(folder, folder.name).name
        for dependency in needed:
            wanted = VersionStore.read_definition(folder.parent / dependency, dependency).depends_on
            needed += [other for other in wanted if other not in needed and (folder.parent / other).is_dir()]
    except LoadError as error:
        raise ValueError(f"{folder.parent / needed[-1]}: {error}") from error
    with Runtime(FolderSource(folder.parent, only=needed)) as runtime:
        if problems := runtime.library.problems:
            raise ValueError("\n".join(text.partition("; version ")[0] for text in problems.values()))
        return runtime.call(name, params, caller=caller, key=key)
