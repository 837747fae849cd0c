"""One skill by itself, with those beside it that it depends on."""

import os
from pathlib import Path

from skillops_sdk.loading import folders
from skillops_sdk.loading.errors import Broken
from skillops_sdk.loading.sources import Local
from skillops_sdk.loading.versions import Shelf
from skillops_sdk.results import Result
from skillops_sdk.runtime.runtime import Runtime
from skillops_sdk.spans import Caller


def call(path: Path, params: str, caller: Caller, key: str) -> Result:
    """Raises ValueError if it cannot be loaded."""
    path = Path(os.path.normpath(path.absolute()))
    folder = path.parent if path.name in (*folders.DEFINITIONS, "handler.py") else path
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    needed = [folder.name]
    try:
        name = Shelf.define(folder, folder.name).name
        for one in needed:
            wanted = Shelf.define(folder.parent / one, one).depends_on
            needed += [other for other in wanted if other not in needed and (folder.parent / other).is_dir()]
    except Broken as error:
        raise ValueError(f"{folder.parent / needed[-1]}: {error}") from error
    with Runtime(Local(folder.parent, only=needed)) as runtime:
        if problems := runtime.library.problems:
            raise ValueError("\n".join(text.partition("; version ")[0] for text in problems.values()))
        return runtime.call(name, params, caller=caller, key=key)
