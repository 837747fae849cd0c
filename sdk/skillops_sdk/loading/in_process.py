"""Importing a skill's folder as its own package, so that `import helper` finds the skill's helper.py."""

import builtins
import importlib
import itertools
import sys
import traceback
import weakref
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from skillops_sdk.loading import LoadError

_package_numbers = itertools.count(1)
_builtins: dict[str, dict[str, Any]] = {}  # by a skill's package name; each has its own `__import__`


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _builtins[self.name.partition(".")[0]]
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _builtins:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _Finder)


class InProcessHandler:
    """A handler that runs in this process. Its modules are unloaded when nothing refers to it any more."""

    environment = None  # only an IsolatedHandler has a virtual environment

    def __init__(self, folder: Path) -> None:
        package = f"skillops_skill_{next(_package_numbers)}"
        weakref.finalize(self, _unload, package, str(folder)).atexit = False
        sources = list(folder.rglob("*.py"))
        own_modules = {path.relative_to(folder).parts[0].removesuffix(".py") for path in sources}
        if not (folder / "handler.py").is_file():
            raise LoadError("the folder has no handler.py")
        _builtins[package] = vars(builtins) | {"__import__": _importer(package, own_modules)}
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = module_from_spec(spec)
        try:
            for path in sources:  # find syntax errors now, even in modules that are imported later
                compile(path.read_bytes(), path, "exec", dont_inherit=True)
            self._handle = getattr(importlib.import_module(f"{package}.handler"), "handle", None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise LoadError(describe_exception(error, folder).replace(f"{package}.", "")) from None
        if not callable(self._handle):
            raise LoadError("handler.py has no function `handle(params)`")

    def __call__(self, params: dict[str, Any]) -> Any:
        assert self._handle
        return self._handle(params)


def describe_exception(error: BaseException, folder: Path) -> str:
    """Describe an exception, with the last line of the skill's own code in its traceback."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    summary = traceback.format_exception_only(error)[-1].strip()
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno))
    for name, line in reversed(frames):
        if Path(name).is_relative_to(folder):
            return f"{summary} ({Path(name).relative_to(folder)}, line {line})"
    return summary


def _importer(package: str, own_modules: set[str]) -> Any:
    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or (top := name.partition(".")[0]) not in own_modules:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist, 0)
        return module if fromlist else sys.modules[f"{package}.{top}"]

    return import_


def _unload(package: str, folder: str) -> None:
    _builtins.pop(package, None)
    sys.path_importer_cache.pop(folder, None)
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
        sys.modules.pop(name, None)
