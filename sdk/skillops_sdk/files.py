"""Writing in the state folder, which several processes share."""

import hashlib
import os
import tempfile
from pathlib import Path


def hashed_name(*parts: str) -> str:
    """A file name that is safe whatever the parts hold."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def private_folder(path: Path) -> Path:
    """Private, since it holds unmasked events, whitelists and code that will be run."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
    return path


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees all of it or none, also after a power cut."""
    handle, draft = tempfile.mkstemp(dir=private_folder(path.parent), suffix=".draft")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
