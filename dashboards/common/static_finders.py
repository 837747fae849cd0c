"""A static files finder for plotly.js."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.contrib.staticfiles.finders import BaseFinder
from django.core.files.storage import FileSystemStorage

PLOTLY_FILE = "plotly.min.js"


class PlotlyFinder(BaseFinder):
    """Serves plotly.js from the Python package that ships it, and nothing else from there."""

    def __init__(self) -> None:
        spec = find_spec("plotly")
        assert spec and spec.origin
        self.storage = FileSystemStorage(Path(spec.origin).with_name("package_data"))

    def check(self, **options: Any) -> Any:
        return []

    def find(self, path: str, find_all: bool = False, **options: Any) -> Any:
        paths = [self.storage.path(PLOTLY_FILE)] if path == PLOTLY_FILE else []
        return paths[0] if paths and not find_all else paths

    def list(self, ignore_patterns: Iterable[str] | None) -> Iterator[tuple[str, FileSystemStorage]]:
        yield PLOTLY_FILE, self.storage
