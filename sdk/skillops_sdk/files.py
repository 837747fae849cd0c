"""Writing in the state folder, which several processes share."""

import hashlib
import os
import tempfile
from pathlib import Path


def name_for(*parts: str) -> str:
    """A file name that is safe whatever the parts hold."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def folder(path: Path) -> Path:
    """Private, since it holds unmasked events, whitelists and code that will be run."""
    if not path.is_dir():
        folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
    return path


def write(path: Path, content: bytes) -> None:
    """A reader sees all of it or none, also after a power cut."""
    handle, draft = tempfile.mkstemp(dir=folder(path.parent), suffix=".draft")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
